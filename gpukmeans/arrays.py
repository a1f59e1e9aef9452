"""Moving arrays between libraries and devices."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any
"""An array of any library that follows the array API standard."""

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged


def is_foreign(value: object) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return not isinstance(value, np.ndarray | np.generic) and hasattr(value, "__dlpack_device__")


def on_gpu(value: Any) -> bool:
    return is_foreign(value) and value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array, copied only if it lives on another device."""
    if not is_foreign(array):
        return np.asarray(array)
    if array_api_compat.is_torch_array(array):
        array = array.detach()
    return np.from_dlpack(array, device="cpu")


def like(array: Array, model: Any) -> Array:
    """`array` in the library and on the device of `model`; in NumPy if that is no array."""
    if not is_foreign(model):
        return to_host(array)
    xp = array_api_compat.array_namespace(model)
    if on_gpu(array) and on_gpu(model):
        array = xp.from_dlpack(array)
    elif type(array) is not type(model):
        array = to_host(array)
    return xp.asarray(array, device=array_api_compat.device(model))


def slabs(n_rows: int, rows_each: int) -> Iterator[slice]:
    """Consecutive slices that cover `n_rows` rows."""
    rows_each = max(1, rows_each)
    for start in range(0, n_rows, rows_each):
        yield slice(start, min(start + rows_each, n_rows))
