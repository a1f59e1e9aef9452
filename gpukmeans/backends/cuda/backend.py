"""The CUDA backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakSet

import numpy as np
from array_api_compat import is_torch_array

from gpukmeans.arrays import Array, on_gpu
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.array_api.manhattan import ArrayApiManhattanBlock
from gpukmeans.backends.color.protocol import ColorKernels
from gpukmeans.backends.cuda import GPU_SLAB_CELLS, sampling, updates
from gpukmeans.backends.cuda.block import CudaBlock
from gpukmeans.backends.cuda.color import CudaColorKernels
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, Reducer, blocks_for
from gpukmeans.backends.cuda.manhattan import CudaManhattanBlock
from gpukmeans.backends.cuda.out_of_memory import retry_on_out_of_memory
from gpukmeans.backends.cuda.search import MOST_FEATURES
from gpukmeans.backends.cuda.ward import ward
from gpukmeans.backends.protocol import Block, Masses, MassRule, Means, UpdateRule, Updates

CASTS = {
    (np.dtype(np.float32), np.dtype(np.float64)): Kernel("update.cu", "widen_all"),
    (np.dtype(np.float64), np.dtype(np.float32)): Kernel("update.cu", "narrow_all"),
}


class Namespace:
    """CuPy's array API, with an `astype` that does not flush subnormal float32 values to zero."""

    def __init__(self, xp: Any, astype: Callable[..., Array]) -> None:
        self._xp = xp
        self.astype = astype

    def __getattr__(self, name: str) -> Any:
        found = self.__dict__[name] = getattr(self._xp, name)
        return found


class CudaBackend(ArrayApiBackend):
    """One job's use of a GPU.

    `trusts` says whether a family of kernels may be used (see selfcheck.py). The job runs on
    `stream`, or else on CuPy's current one.
    """

    name = "cuda"
    looks_ahead = True
    batch_rows = 1 << 24
    slab_cells = GPU_SLAB_CELLS
    tensor_work = 1 << 30
    """Below this many multiply-adds a step, the tensor cores save less than their extra launches
    cost."""

    def __init__(self, gpu: Gpu, trusts: Callable[[str], bool], stream: Any = None) -> None:
        super().__init__(Namespace(gpu.xp, self._cast), gpu.device)
        self.gpu = gpu
        self.trusts = trusts
        self.reducer = Reducer(gpu)
        self.blocks: WeakSet[CudaBlock] = WeakSet()
        self._stream = stream
        self._lent: list[object] = []

    @property
    def color(self) -> ColorKernels:
        return CudaColorKernels(self, self.gpu) if self.trusts("color") else super().color

    @contextmanager
    def activate(self) -> Iterator[None]:
        cuda = self.gpu.cupy.cuda
        # A Device object of its own: CuPy's are not to be entered by two threads at once.
        with (
            cuda.Device(self.device.id),
            cuda.Stream.from_external(self._stream) if self._stream else nullcontext(),
        ):
            try:
                yield
            finally:
                if self._lent:
                    cuda.get_current_stream().synchronize()
                    self._lent.clear()

    def _borrow(self, given: Any, view: object) -> None:
        """Keep `view` until the device has read it, if its library cannot know when that is."""
        shares_stream = self._stream and is_torch_array(given)
        if on_gpu(given) and not (isinstance(given, self.gpu.cupy.ndarray) or shares_stream):
            self._lent.append(view)

    @retry_on_out_of_memory
    def asarray(self, array: Any, dtype: Any = None) -> Array:
        adopted = self.gpu.adopt(array)
        self._borrow(array, adopted)
        return adopted if dtype is None else self._cast(adopted, dtype, copy=False)

    def _cast(self, array: Array, dtype: Any, copy: bool = True) -> Array:
        gpu, cast = self.gpu, CASTS.get((array.dtype, np.dtype(dtype)))
        if cast is None or not array.size or not self.trusts("update"):
            return array.astype(dtype, copy=copy)
        result = gpu.empty(array.shape, dtype)
        grid = 1, blocks_for(array.size, THREADS)
        gpu.launch(cast, grid, gpu.dense(array, array.dtype), result, array.size)
        return result

    def free_bytes(self) -> float:
        return self.gpu.free_bytes()

    def open(self, X: Array, weights: Array | None) -> CudaBlock:
        block = CudaBlock(self, X, weights)
        self._borrow(X, block.store)
        return block

    def open_manhattan(self, X: Array, weights: Array | None) -> Block:
        stored = self.open(X, weights)
        if self.trusts("manhattan"):
            return CudaManhattanBlock(stored)
        return ArrayApiManhattanBlock(self, stored, X.shape)

    @retry_on_out_of_memory
    def ward(self, centres: Array, weights: Array, k: int) -> tuple[Array, Array, Array]:
        if not self.trusts("ward"):
            return super().ward(centres, weights, k)
        return ward(self.gpu, centres, weights, k)

    def balance(
        self, candidates: Array, costs: Array, others: Array, prices: Array, least: int, most: int
    ) -> Array:
        return _host().balance(candidates, costs, others, prices, least, most)

    def best_cuts(self, running: Array, lows: Array, highs: Array) -> Array:
        return _host().best_cuts(running, lows, highs)

    @retry_on_out_of_memory
    def means(self, sums: Array, centres: Array, is_float32: bool) -> Means:
        if not self.trusts("update"):
            return super().means(sums, centres, is_float32)
        return updates.means(self.gpu, self.reducer, sums, centres, is_float32)

    @retry_on_out_of_memory
    def total(self, values: Array, weights: Array | None = None) -> float:
        if not self.trusts("sampling"):
            return super().total(values, weights)
        return sampling.total(self.gpu, self.reducer, values, weights)

    @retry_on_out_of_memory
    def masses(self, distances: Array | None, weights: Array | None, rule: MassRule) -> Masses:
        if not self.trusts("sampling"):
            return super().masses(distances, weights, rule)
        return sampling.CudaMasses(self.gpu, distances, weights, rule)

    @retry_on_out_of_memory
    def start_updates(self, centres: Array, rule: UpdateRule) -> Updates:
        if rule.adjust or centres.shape[2] > MOST_FEATURES or not self.trusts("update"):
            return super().start_updates(centres, rule)
        return updates.CudaUpdates(self.gpu, self.reducer, centres, rule)


def _host() -> ArrayApiBackend:
    """For operations in which each step follows from the last. It is imported late, with Numba."""
    from gpukmeans.backends.cpu.backend import CpuBackend

    return CpuBackend()
