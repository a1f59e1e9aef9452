"""What the processor that Numba compiles for can do."""

import math

from numba.core import codegen, config

_text = getattr(config, "CPU_FEATURES", None)
_text = codegen.get_host_cpu_features() if _text is None else _text
FEATURES = frozenset(name[1:] for name in _text.split(",") if name.startswith("+"))

HAS_AVX512 = "avx512bw" in FEATURES
HAS_INT8_DOT = "avx512vnni" in FEATURES if HAS_AVX512 else "avxvnni" in FEATURES
HAS_INT16_DOT = "avx2" in FEATURES
SMALLEST_MASKED_LOAD = 1 if HAS_AVX512 else 4 if "avx2" in FEATURES else math.inf
"""The bytes of the smallest elements that one instruction loads under a mask."""

TILE_ROWS = 64 if HAS_AVX512 else 16
"""Rows scored together. Against four centres they fill half of the vector registers."""
