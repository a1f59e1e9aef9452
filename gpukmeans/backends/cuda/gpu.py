"""One CUDA device, and the only place where a kernel is compiled or launched."""

import re
import struct
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukmeans import arrays
from gpukmeans.arrays import Array

THREADS = 256
"""In a block, as in base.cuh."""

SOURCES = Path(__file__).parent
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_SHARED_WITHOUT_ASKING = 48 * 1024
_CODES = ((float, "d"), (np.float32, "f4x"), ((int, np.integer), "q"))
_PARTIAL_BYTES = 16  # a DoubleDouble in reduce.cuh


class Kernel(NamedTuple):
    """An `extern "C"` kernel."""

    file: str | Path
    """A name in this folder, or a full path."""
    name: str
    macros: tuple[str, ...] = ()
    """Definitions such as "D=3"."""

    @property
    def options(self) -> tuple[str, ...]:
        return tuple(f"-D{macro}" for macro in self.macros)


class Reduction(NamedTuple):
    partials: Array
    tickets: Array


def source_text(file: str | Path) -> str:
    """A file with each header of this folder pasted in once, so that CuPy's cache sees edits."""
    seen: set[str] = set()

    def paste(include: re.Match[str]) -> str:
        name = include[1]
        if name in seen:
            return ""
        seen.add(name)
        return _INCLUDE.sub(paste, (SOURCES / name).read_text())

    return _INCLUDE.sub(paste, (SOURCES / file).read_text())


def blocks_for(items: int, each: int) -> int:
    return -(-items // each)


def lanes_for(n_features: int) -> int:
    """How many lanes share a row, at about four features each."""
    return min(32, 1 << (blocks_for(n_features, 4) - 1).bit_length())


class Gpu:
    """A device, through CuPy. Its methods work on the current stream, inside `with gpu.device`."""

    def __init__(self, cupy: Any, xp: Any, index: int) -> None:
        self.cupy = cupy
        self.xp = xp
        self.device = cupy.cuda.Device(index)
        self.capability = int(self.device.compute_capability)
        self.processors = self.device.attributes["MultiProcessorCount"]
        self.shared_limit = self.device.attributes["MaxSharedMemoryPerBlockOptin"]
        self.most_blocks = 32 * self.processors
        """For one run. Enough to even out the load, and few enough to return at once if idle."""
        self._modules: dict[Any, Any] = {}
        self._functions: dict[Kernel, Any] = {}

    def launch(
        self,
        kernel: Kernel,
        grid: tuple[int, int],
        *args: Any,
        threads: int = THREADS,
        shared: int = 0,
    ) -> None:
        """Run a kernel on (runs, blocks) blocks; it must cope with fewer blocks than it asks for.

        An int is passed as i64, a float as double, a np.float32 as Single, a C-ordered device
        array or None as a pointer, and a tuple of these as a struct.
        """
        function = self._functions.get(kernel) or self._compile(kernel)
        if shared > _SHARED_WITHOUT_ASKING:
            function.max_dynamic_shared_size_bytes = self.shared_limit
        blocks = max(1, min(grid[1], self.most_blocks))
        values = tuple([_by_value(arg if isinstance(arg, tuple) else (arg,)) for arg in args])
        function((grid[0], blocks), (threads,), values, shared_mem=shared)

    def _compile(self, kernel: Kernel) -> Any:
        key = kernel.file, kernel.macros
        if key not in self._modules:
            code = source_text(kernel.file)
            self._modules[key] = self.cupy.RawModule(code=code, options=kernel.options)
        self._functions[kernel] = self._modules[key].get_function(kernel.name)
        return self._functions[kernel]

    def adopt(self, array: Any) -> Array:
        """An array of any library on this device; the same memory if it is there already."""
        # CuPy imports only from the current device, and copies from another without waiting for it.
        if not (arrays.on_gpu(array) and arrays.gpu_index(array) == self.device.id):
            return self.cupy.asarray(arrays.to_host(array))
        if isinstance(array, self.cupy.ndarray):
            return array
        return self.cupy.from_dlpack(arrays.detached(array))

    def dense(self, array: Array, dtype: Any) -> Array:
        """A device array as a kernel needs it; itself if it is so already."""
        return self.cupy.ascontiguousarray(array, dtype=dtype)

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.cupy.empty(shape, dtype=dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.cupy.zeros(shape, dtype=dtype)

    def free_bytes(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


class Reducer:
    """Launches kernels that end in `run_totals` (reduce.cuh). Use one for each stream."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._reduction: Reduction | None = None

    def launch(self, kernel: Kernel, grid: tuple[int, int], *args: Any, totals: int = 1) -> None:
        """The kernel's last parameter, which is not in `args`, is the Reduction."""
        gpu, runs = self._gpu, grid[0]
        blocks = min(grid[1], blocks_for(8 * gpu.processors, runs))
        size = runs * blocks * totals * _PARTIAL_BYTES // 8
        reduction = self._reduction
        if reduction is None or reduction.partials.size < size or reduction.tickets.size < runs:
            # Twice the need, since kernels of several sizes take turns.
            reduction = Reduction(gpu.empty(2 * size, np.float64), gpu.zeros(2 * size, np.int32))
            self._reduction = reduction
        shared = THREADS * totals * _PARTIAL_BYTES + 4
        gpu.launch(kernel, (runs, blocks), *args, reduction, shared=shared)


def open_gpu(index: int | None = None) -> Gpu:
    """That device, or CuPy's current one."""
    return _open(import_module("cupy").cuda.Device(index).id)


@cache
def _open(index: int) -> Gpu:
    return Gpu(import_module("cupy"), import_module("array_api_compat.cupy"), index)


def _by_value(fields: tuple[Any, ...]) -> np.ndarray:
    """CuPy passes the bytes of a NumPy array of one element as they are."""
    pack, dtype, pointers = _struct_format(tuple(map(type, fields)))
    words = list(fields)
    for at in pointers:
        array = fields[at]
        if array is not None and not array.flags.c_contiguous:
            raise ValueError("A kernel was given an array that is not C-ordered.")
        words[at] = 0 if array is None else array.data.ptr
    return np.frombuffer(pack(*words), dtype)


@cache
def _struct_format(types: tuple[type, ...]) -> tuple[Callable[..., bytes], np.dtype, list[int]]:
    """For a struct of these fields: its packer, its dtype, and which fields are pointers."""
    codes = [
        next((code for kinds, code in _CODES if issubclass(kind, kinds)), "Q") for kind in types
    ]
    pointers = [at for at, code in enumerate(codes) if code == "Q"]
    dtype = np.dtype([("words", np.int64, (len(types),))])
    return struct.Struct("=" + "".join(codes)).pack, dtype, pointers
