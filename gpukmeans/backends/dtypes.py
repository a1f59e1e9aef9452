"""Which rows are read as they are, and which are first copied to another type."""

import numpy as np

CONVERT_CELLS = 1 << 22
"""Up to this size an unusual array is copied to a usual one, which spares compiling for it."""


def kernel_dtype(dtype: np.dtype, cells: int) -> np.dtype:
    """The type in which the kernels get that many values. Another type means a copy."""
    is_readable = dtype.isnative and dtype.itemsize <= 8
    if dtype in (np.uint8, np.float32, np.float64) or (is_readable and cells > CONVERT_CELLS):
        return dtype
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)
