"""What the processor that Numba compiles for can do."""

import math

from llvmlite import binding
from numba import config

_BYTE_DOT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}"""


def _features() -> frozenset[str]:
    """LLVM's names for them, within NUMBA_CPU_NAME, NUMBA_CPU_FEATURES and NUMBA_ENABLE_AVX."""
    listed = getattr(config, "CPU_FEATURES", None)
    if listed is None:
        try:
            listed = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every system
            listed = ""
    names = {name[1:] for name in listed.split(",") if name.startswith("+")}
    if not getattr(config, "ENABLE_AVX", True):
        names = {name for name in names if "avx" not in name}
    return frozenset(names | {"dotprod"} if _has_arm_dot(listed) else names)


def _has_arm_dot(features: str) -> bool:
    """On Arm the processor's name implies most features, so see what LLVM makes of a product."""
    triple = binding.get_process_triple()
    if not triple.startswith(("aarch64", "arm64")):
        return False
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name = getattr(config, "CPU_NAME", None) or binding.get_host_cpu_name()
    machine = binding.Target.from_triple(triple).create_target_machine(name, features)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_BYTE_DOT))


FEATURES = _features()

HAS_AVX512 = "avx512bw" in FEATURES
HAS_ARM_DOT = "dotprod" in FEATURES
HAS_INT8_DOT = HAS_ARM_DOT or ("avx512vnni" if HAS_AVX512 else "avxvnni") in FEATURES
HAS_INT16_DOT = "avx2" in FEATURES
HAS_INTEGER_DOT = HAS_INT8_DOT or HAS_INT16_DOT
SMALLEST_MASKED_LOAD = 1 if HAS_AVX512 else 4 if "avx2" in FEATURES else math.inf
"""The bytes of the smallest elements that one instruction loads under a mask."""

TILE_ROWS = 64 if HAS_AVX512 else 16
"""Rows scored together. Against four centres they fill half of the vector registers."""
