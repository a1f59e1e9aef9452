"""Moving arrays between libraries and devices."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any
"""An array of any library that follows the array API standard."""

_NUMPY_TYPES = np.ndarray, np.generic
_DLPACK_HOST_DEVICES = (1, 3)  # kDLCPU, kDLCUDAHost
_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged


class ColumnRows:
    """Rows whose columns lie apart in host memory and may differ in dtype, as in a DataFrame.

    The CPU's kernels read them in place. For all else they become one array.
    """

    def __init__(self, columns: list[np.ndarray]) -> None:
        self.columns = columns
        self.shape, self.dtype = (len(columns[0]), len(columns)), np.result_type(*columns)
        self.nbytes = sum(column.nbytes for column in columns)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.stack(self.columns, dtype=dtype).T


def is_foreign(value: object) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return not isinstance(value, _NUMPY_TYPES) and hasattr(value, "__dlpack_device__")


def on_gpu(value: Any) -> bool:
    return is_foreign(value) and value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def on_host(array: Array) -> bool:
    """Whether it is a PyTorch or JAX array whose memory NumPy can share."""
    known = array_api_compat.is_torch_array(array) or array_api_compat.is_jax_array(array)
    return known and array.__dlpack_device__()[0] in _DLPACK_HOST_DEVICES


def gpu_index(array: Array) -> int:
    return int(array.__dlpack_device__()[1])


def foreign_stream(array: Array) -> Any:
    """PyTorch's current stream on the array's device, for the CUDA stream protocol; else None.

    JAX has no current stream, and orders its work through DLPack alone.
    """
    if not (array_api_compat.is_torch_array(array) and on_gpu(array)):
        return None
    handle = sys.modules["torch"].cuda.current_stream(array.device).cuda_stream
    return SimpleNamespace(__cuda_stream__=lambda: (0, handle))


def namespace(array: Array) -> Any:
    """NumPy follows the standard by itself, and its wrapper takes 40 ms to import."""
    return array_api_compat.array_namespace(array) if is_foreign(array) else np


def dtype_name(array: Array) -> str:
    """Such as "float32", whatever the library."""
    return _name(array.dtype)


@lru_cache(typed=True)  # NumPy takes longer to name a dtype than a kernel takes to label a row
def _name(dtype: Any) -> str:
    return getattr(dtype, "name", None) or str(dtype).rpartition(".")[2]


def fits_float32(array: Array) -> bool:
    """Whether it holds floats of at most 32 bits. Centres and distances are then float32."""
    return dtype_name(array) in ("float32", "float16", "bfloat16")


def rounded(centres: np.ndarray, is_float32: bool) -> np.ndarray:
    """A float64 copy, with the values that the caller will get back."""
    return centres.astype(np.float32 if is_float32 else np.float64).astype(np.float64, copy=False)


def detached(array: Array) -> Array:
    """The same memory, without the gradient tape that makes PyTorch refuse to share it."""
    return array.detach() if array_api_compat.is_torch_array(array) else array


def as_bits(array: Array) -> Array:
    """A 16-bit array as int16 with the same bits."""
    if array_api_compat.is_torch_array(array):
        return array.detach().view(array_api_compat.array_namespace(array).int16)
    return array.view(np.int16)


def to_host(array: Array) -> np.ndarray:
    """`array` as a NumPy array, copied only if it lives on another device.

    NumPy has no bfloat16, so that becomes float32.
    """
    if type(array) is np.ndarray:
        return array
    if not is_foreign(array):
        return np.asarray(array)
    if dtype_name(array) == "bfloat16":
        return np.left_shift(to_host(as_bits(array)), 16, dtype=np.int32).view(np.float32)
    if array_api_compat.is_torch_array(array):
        return array.numpy(force=True)
    if array_api_compat.is_cupy_array(array):
        return array.get()
    if array_api_compat.is_jax_array(array):
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")


def like(array: Array, model: Any) -> Array:
    """`array` in the library and on the device of `model`.

    It is in NumPy if `model` is no array, or if its library would round float64 away.
    """
    if not is_foreign(model) or (_lacks_float64(model) and dtype_name(array) == "float64"):
        return to_host(array)
    xp = array_api_compat.array_namespace(model)
    if type(array) is not type(model):
        shared = on_gpu(array) and on_gpu(model)
        array = xp.from_dlpack(detached(array)) if shared else to_host(array)
    return xp.asarray(array, device=array_api_compat.device(model))


def _lacks_float64(array: Array) -> bool:
    return array_api_compat.is_jax_array(array) and not sys.modules["jax"].config.jax_enable_x64


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would compile for writable and read-only arrays separately."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_empty(size: int, dtype: type, make: Any = np.empty) -> np.ndarray:
    """An array that starts on a cache line."""
    memory: np.ndarray = make(size + 16, dtype)
    start = -memory.__array_interface__["data"][0] % 64 // memory.itemsize
    return memory[start : start + size]


def order_by(labels: np.ndarray, count: int) -> np.ndarray:
    """The stable order of labels below `count`. In a narrow type, NumPy uses a radix sort."""
    return labels.astype(np.min_scalar_type(count)).argsort(kind="stable")


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def least(xp: Any, table: Array, count: int) -> tuple[Array, Array]:
    """The int32 columns of each row's `count` least values, and those. The first wins a tie."""
    columns = xp.argsort(table, axis=1, stable=True)[:, :count]
    return xp.astype(columns, xp.int32), xp.take_along_axis(table, columns, axis=1)


def slabs(n_rows: int, rows_each: int) -> Iterator[slice]:
    """Consecutive slices that cover `n_rows` rows."""
    rows_each = max(1, rows_each)
    for start in range(0, n_rows, rows_each):
        yield slice(start, min(start + rows_each, n_rows))
