"""The CUDA backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from weakref import WeakSet

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.cuda import GPU_SLAB_CELLS
from gpukmeans.backends.cuda.block import CudaBlock
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, Tallies, blocks_for
from gpukmeans.backends.cuda.room import making_room
from gpukmeans.backends.protocol import MEAN_NOISE, Means

MEANS = Kernel("update.cu", "means")
CASTS = {
    (np.dtype(np.float32), np.dtype(np.float64)): Kernel("update.cu", "widen_all"),
    (np.dtype(np.float64), np.dtype(np.float32)): Kernel("update.cu", "narrow_all"),
}


class CudaBackend(ArrayApiBackend):
    """One job's use of a GPU.

    `trusts` says whether a family of kernels may be used (see selfcheck.py). The job runs on
    `stream`, or else on CuPy's current one.
    """

    name = "cuda"
    poll_interval = 4
    batch_rows = 1 << 24
    slab_cells = GPU_SLAB_CELLS
    tensor_work = 1 << 30
    """Below this many multiply-adds a step, the tensor cores save less than their extra launches
    cost."""

    def __init__(self, gpu: Gpu, trusts: Callable[[str], bool], stream: Any = None) -> None:
        super().__init__(gpu.xp, gpu.device)
        self.gpu = gpu
        self.trusts = trusts
        self.tallies = Tallies(gpu)
        self.blocks: WeakSet[CudaBlock] = WeakSet()
        self._stream = stream

    @contextmanager
    def activate(self) -> Iterator[None]:
        cuda = self.gpu.cupy.cuda
        # A Device object of its own: CuPy's are not to be entered by two threads at once.
        with (
            cuda.Device(self.device.id),
            cuda.Stream.from_external(self._stream) if self._stream else nullcontext(),
        ):
            yield

    @making_room
    def asarray(self, array: Any, dtype: Any = None) -> Array:
        gpu = self.gpu
        array = gpu.adopt(array)
        if dtype is None or array.dtype == dtype:
            return array
        cast = CASTS.get((array.dtype, np.dtype(dtype)))
        if cast is None or not array.size or not self.trusts("update"):
            return array.astype(dtype)
        result = gpu.empty(array.shape, dtype)
        grid = 1, blocks_for(array.size, THREADS)
        gpu.launch(cast, grid, gpu.dense(array, array.dtype), result, array.size)
        return result

    def open(self, X: Array, weights: Array | None) -> CudaBlock:
        return CudaBlock(self, X, weights)

    @making_room
    def means(self, sums: Array, centres: Array, is_float32: bool) -> Means:
        if not self.trusts("update"):
            return super().means(sums, centres, is_float32)
        gpu, (runs, k, d) = self.gpu, centres.shape
        means = Means(
            centres=gpu.empty(centres.shape, np.float64),
            weights=gpu.empty((runs, k), np.float64),
            has_empty=gpu.empty(runs, np.bool_),
            shift=gpu.empty(runs, np.float64),
            gain=gpu.empty(runs, np.float64),
        )
        inputs = gpu.dense(sums, np.float64), gpu.dense(centres, np.float64)
        sizes = sums.shape[1], k, d, is_float32, MEAN_NOISE
        grid = runs, blocks_for(k * d, 4 * THREADS)
        self.tallies.launch(MEANS, grid, *inputs, means, *sizes, totals=3)
        return means
