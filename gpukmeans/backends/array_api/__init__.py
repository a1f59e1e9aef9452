"""The generic backend: the same blocked code on NumPy, CuPy or any array API library.

It is the oracle for the tuned backends, and their base class for what they do not specialise.
"""

from gpukmeans.backends.array_api.backend import ArrayApiBackend
from gpukmeans.backends.array_api.block import (
    ArrayApiBlock,
    ArrayApiBlockState,
    ArrayApiPotentials,
)

__all__ = ["ArrayApiBackend", "ArrayApiBlock", "ArrayApiBlockState", "ArrayApiPotentials"]
