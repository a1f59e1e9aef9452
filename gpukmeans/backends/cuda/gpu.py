"""One CUDA device, and the only place where a kernel is compiled or launched."""

import hashlib
import re
import struct
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib import NumpyVersion

from gpukmeans import arrays
from gpukmeans.arrays import Array
from gpukmeans.backends.cuda.availability import CUBINS, note_use

THREADS = 256
"""In a block, as in base.cuh."""

PHASES_BYTES = 16
"""The shared memory of phases.cuh."""

LAUNCH_WORK = 1 << 34
"""Multiply-adds. A card that also drives a screen stops a kernel that runs for seconds."""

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


Launch: TypeAlias = Callable[[], object]
"""Queues work on the current stream, each time it is called. It keeps its arrays alive."""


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


def cubin_path(code: str, options: tuple[str, ...], capability: int) -> Path:
    digest = hashlib.sha256(repr((code, options)).encode()).hexdigest()[:24]
    return CUBINS / f"{digest}.sm_{capability}.cubin"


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
        # CuPy passes a scalar several times faster than an array, but took no wide ones at first.
        self._by_value = np.void if NumpyVersion(cupy.__version__) >= "14.2.0" else _one_element
        self._modules: dict[Any, Any] = {}
        self._functions: dict[Kernel, Any] = {}

    def launch(self, kernel: Kernel, grid: tuple[int, int], *args: Any, **block: int) -> None:
        """Run a kernel once. The parameters are those of `bind`."""
        self.bind(kernel, grid, *args, **block)()

    def bind(
        self,
        kernel: Kernel,
        grid: tuple[int, int],
        *args: Any,
        threads: int = THREADS,
        shared: int = 0,
    ) -> Launch:
        """A kernel with its arguments packed, on (runs, blocks) blocks; it must cope with fewer.

        An int is passed as i64, a float as double, a np.float32 as Single, a C-ordered device
        array or None as a pointer, and a tuple of these as a struct.
        """
        function = self._functions.get(kernel) or self._compile(kernel)
        if shared > _SHARED_WITHOUT_ASKING:
            function.max_dynamic_shared_size_bytes = self.shared_limit
        blocks = max(1, min(grid[1], self.most_blocks))
        values = tuple([self._by_value(_packed(arg)) for arg in args])
        launch = partial(function, (grid[0], blocks), (threads,), values, shared_mem=shared)
        vars(launch)["arrays"] = args
        return launch

    def bind_fill(self, array: Array, byte: int) -> Launch:
        """Sets every byte of a C-ordered array. Unlike `fill`, it compiles nothing."""
        return partial(array.data.memset_async, byte, array.nbytes)

    def _compile(self, kernel: Kernel) -> Any:
        key = kernel.file, kernel.macros
        if key not in self._modules:
            code = source_text(kernel.file)
            path = cubin_path(code, kernel.options, self.capability)
            given = (
                {"path": str(path)} if path.exists() else {"code": code, "options": kernel.options}
            )
            self._modules[key] = self.cupy.RawModule(**given)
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
    """Scratch memory for kernels whose blocks combine their results. Use one for each stream."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._partials = gpu.empty(0, np.float64)
        self._tickets = gpu.empty(0, np.int32)

    def scratch(self, partials: int, tickets: int) -> Reduction:
        if self._partials.size < partials:
            self._partials = self._gpu.empty(partials, np.float64)
        if self._tickets.size < tickets:
            self._tickets = self._gpu.zeros(max(tickets, 1024), np.int32)
        return Reduction(self._partials, self._tickets)

    def counters(self) -> Array:
        """For a kernel that uses phases.cuh."""
        return self.scratch(0, 4).tickets

    def bind(self, kernel: Kernel, grid: tuple[int, int], *args: Any, totals: int = 1) -> Launch:
        """For a kernel that ends in `run_totals` (reduce.cuh), and takes a Reduction last."""
        gpu, runs = self._gpu, grid[0]
        blocks = min(grid[1], blocks_for(8 * gpu.processors, runs))
        reduction = self.scratch(runs * blocks * totals * _PARTIAL_BYTES // 8, runs)
        shared = THREADS * totals * _PARTIAL_BYTES + 4
        return gpu.bind(kernel, (runs, blocks), *args, reduction, shared=shared)

    def launch(self, kernel: Kernel, grid: tuple[int, int], *args: Any, totals: int = 1) -> None:
        self.bind(kernel, grid, *args, totals=totals)()


def open_gpu(index: int | None = None) -> Gpu:
    """That device, or CuPy's current one."""
    return _open(import_module("cupy").cuda.Device(index).id)


@cache
def _open(index: int) -> Gpu:
    note_use()
    return Gpu(import_module("cupy"), import_module("array_api_compat.cupy"), index)


def _packed(arg: Any) -> bytes:
    words = list(arg) if isinstance(arg, tuple) else [arg]
    pack, pointers = _struct_format(tuple(map(type, words)))
    for at in pointers:
        array = words[at]
        if array is not None and not array.flags.c_contiguous:
            raise ValueError("A kernel was given an array that is not C-ordered.")
        words[at] = 0 if array is None else array.data.ptr
    return pack(*words)


def _one_element(data: bytes) -> np.ndarray:
    return np.frombuffer(data, f"V{len(data)}")


@cache
def _struct_format(types: tuple[type, ...]) -> tuple[Callable[..., bytes], list[int]]:
    """For a struct of these fields: its packer, and which fields are pointers."""
    codes = [
        next((code for kinds, code in _CODES if issubclass(kind, kinds)), "Q") for kind in types
    ]
    pointers = [at for at, code in enumerate(codes) if code == "Q"]
    return struct.Struct("=" + "".join(codes)).pack, pointers
