"""What the processor that Numba compiles for can do."""

import math

from llvmlite import binding
from numba import config


def _features() -> frozenset[str]:
    """LLVM's names for them, within NUMBA_CPU_FEATURES and NUMBA_ENABLE_AVX."""
    if (chosen := getattr(config, "CPU_FEATURES", None)) is not None:
        return frozenset(name[1:] for name in chosen.split(",") if name.startswith("+"))
    try:
        found = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot tell on every system
        return frozenset()
    has_avx = getattr(config, "ENABLE_AVX", True)
    return frozenset(name for name in found if found[name] and (has_avx or "avx" not in name))


FEATURES = _features()

HAS_AVX512 = "avx512bw" in FEATURES
HAS_INT8_DOT = "avx512vnni" in FEATURES if HAS_AVX512 else "avxvnni" in FEATURES
HAS_INT16_DOT = "avx2" in FEATURES
SMALLEST_MASKED_LOAD = 1 if HAS_AVX512 else 4 if "avx2" in FEATURES else math.inf
"""The bytes of the smallest elements that one instruction loads under a mask."""

TILE_ROWS = 64 if HAS_AVX512 else 16
"""Rows scored together. Against four centres they fill half of the vector registers."""
