"""Totals, and rows' masses in an importance sample."""

import numpy as np

from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, Reducer, blocks_for
from gpukmeans.backends.protocol import MassRule

TOTAL = Kernel("sampling.cu", "total")
MASSES = Kernel("sampling.cu", "masses")
LOCATE = Kernel("sampling.cu", "locate")

_CHUNK = 4 * THREADS
_WARPS_BYTES = 8 * THREADS // 32


def total(gpu: Gpu, reducer: Reducer, values: Array, weights: Array | None) -> float:
    out, arrays = gpu.empty(1, np.float64), _dense(gpu, values, weights)
    reducer.launch(TOTAL, (1, max(blocks_for(len(values), _CHUNK), 1)), *arrays, len(values), out)
    return float(to_host(out)[0])


class CudaMasses:
    def __init__(
        self, gpu: Gpu, distances: Array | None, weights: Array | None, rule: MassRule
    ) -> None:
        arrays = _dense(gpu, distances, weights)
        self.n_rows = n = next(len(array) for array in arrays if array is not None)
        self._gpu, self._masses = gpu, gpu.empty(n, np.int32)
        totals = gpu.empty(blocks_for(n, _CHUNK), np.int64)
        args = *arrays, n, rule, self._masses, totals
        gpu.launch(MASSES, (1, len(totals)), *args, shared=_WARPS_BYTES)
        self._starts = np.append(0, to_host(totals).cumsum())
        self.total = int(self._starts[-1])

    def locate(self, points: np.ndarray) -> np.ndarray:
        gpu, firsts = self._gpu, points.searchsorted(self._starts)
        within = points - self._starts[:-1].repeat(np.diff(firsts))
        found = gpu.empty((2, len(points)), np.int64)
        args = self._masses, self.n_rows, gpu.adopt(firsts), gpu.adopt(within), len(points), found
        gpu.launch(LOCATE, (1, len(firsts) - 1), *args, shared=_WARPS_BYTES + 8 * _CHUNK)
        return to_host(found)


def _dense(gpu: Gpu, *arrays: Array | None) -> list[Array | None]:
    return [None if array is None else gpu.dense(array, np.float64) for array in arrays]
