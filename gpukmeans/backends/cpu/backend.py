"""The CPU backend's side of the seam."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.color.protocol import HostColorKernels
from gpukmeans.backends.cpu.ahead import watch_for_a_first_fit
from gpukmeans.backends.cpu.block import CpuBlock, open_block, usual
from gpukmeans.backends.cpu.color.kernels import CpuColorKernels
from gpukmeans.backends.cpu.cuts import best_cuts
from gpukmeans.backends.cpu.jit import kernel
from gpukmeans.backends.cpu.manhattan.block import CpuManhattanBlock
from gpukmeans.backends.cpu.masses import CpuMasses
from gpukmeans.backends.cpu.serving import clear_labels
from gpukmeans.backends.cpu.sparse.block import CpuSparseBlock
from gpukmeans.backends.cpu.sums import fill_means
from gpukmeans.backends.cpu.ward import ward
from gpukmeans.backends.first_run import use_kernels_from_now_on
from gpukmeans.backends.protocol import Block, Means, SparseBlock
from gpukmeans.backends.transport import balance

_balance = kernel(balance)
watch_for_a_first_fit()


class CpuBackend(ArrayApiBackend):
    name = "cpu"

    def __init__(self) -> None:
        super().__init__(np, "cpu")

    @property
    def color(self) -> HostColorKernels:
        return CpuColorKernels()

    def activate(self) -> AbstractContextManager[Any]:
        use_kernels_from_now_on()
        return nullcontext()

    def asarray(self, array: Any, dtype: Any = None) -> ndarray:
        return np.asarray(to_host(array), dtype)

    def open(self, X: Array, weights: Array | None) -> CpuBlock:
        return open_block(X, weights)

    def open_sparse(self, X: Any, weights: ndarray | None) -> SparseBlock:
        return CpuSparseBlock(self, X, weights)

    def open_manhattan(self, X: Array, weights: ndarray | None) -> Block:
        return CpuManhattanBlock(self, self.open(X, weights))

    def balance(
        self, candidates: Array, costs: Array, others: Array, prices: Array, least: int, most: int
    ) -> Array:
        return _balance(candidates, costs, others, prices, least, most)

    def clear_labels(self, X: Array, centres: Array, by_cosine: bool) -> ndarray | None:
        return clear_labels(X, to_host(centres), by_cosine)

    ward = staticmethod(ward)
    best_cuts = staticmethod(best_cuts)
    masses = staticmethod(CpuMasses)

    def means(self, sums: ndarray, centres: ndarray, is_float32: bool) -> Means:
        runs, k, d = centres.shape
        result = Means(
            np.empty((runs, k, d)),
            np.empty((runs, k)),
            np.empty(runs, np.bool_),
            np.empty(runs),
            np.empty(runs),
        )
        fill_means(sums.reshape(-1, d + 1), usual(centres).reshape(-1, d), is_float32, *result)
        return result
