"""The potentials of k-means++: one launch for each call, and no wait for the device."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.cuda.frame import FramedRows
from gpukmeans.backends.cuda.gpu import THREADS, Kernel, blocks_for, lanes_for

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.backend import CudaBackend

TRY_ROWS = Kernel("seeding.cu", "try_rows")
DRAW = Kernel("seeding.cu", "draw")
CHOOSE = Kernel("seeding.cu", "choose")

_DRAW_SHARED = 32 * 8


class CudaPotentials:
    def __init__(
        self, backend: "CudaBackend", rows: FramedRows, weights: Array | None, first: Array
    ) -> None:
        self._gpu, self._reducer = backend.gpu, backend.reducer
        self._rows = rows
        self._weights = weights
        self._current = None
        self.try_rows(first[:, None])
        self._current = self._tried

    def draw(self, uniforms: Array) -> Array:
        gpu = self._gpu
        drawn = gpu.empty(uniforms.shape, np.int64)
        args = self._current, self._rows.n, gpu.dense(uniforms, np.float64), drawn.shape[1], drawn
        gpu.launch(DRAW, (drawn.size, 1), *args, shared=_DRAW_SHARED)
        return drawn

    def try_rows(self, candidates: Array) -> Array:
        gpu, rows = self._gpu, self._rows
        self._candidates = gpu.dense(candidates, np.int64)
        self._tried = gpu.empty((*candidates.shape, rows.n), np.float64)
        totals = gpu.empty(candidates.shape, np.float64)
        lanes = lanes_for(rows.d)
        grid = totals.size, blocks_for(rows.n * lanes, 4 * THREADS)
        arrays = self._weights, self._candidates, self._current, self._tried, totals
        self._reducer.launch(TRY_ROWS, grid, rows, *arrays, totals.shape[1], lanes)
        return totals

    def choose(self, trial: Array) -> Array:
        gpu, (runs, trials, n) = self._gpu, self._tried.shape
        chosen = gpu.empty(runs, np.int64)
        args = self._tried, self._candidates, gpu.dense(trial, np.int64), trials, n
        gpu.launch(CHOOSE, (runs, blocks_for(n, 4 * THREADS)), *args, self._current, chosen)
        return chosen
