"""A block whose every distance is the sum of absolute differences."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded, slabs
from gpukmeans.backends.array_api.manhattan import ArrayApiManhattanBlock
from gpukmeans.backends.cpu.block import CpuBlock, usual
from gpukmeans.backends.cpu.cross import PANEL, as_panels
from gpukmeans.backends.cpu.manhattan import kernels
from gpukmeans.backends.cpu.manhattan.state import CpuMedianState
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.parallel import Plan, parallel_map

_CACHED_CELLS = 1 << 16


class CpuManhattanBlock(ArrayApiManhattanBlock):
    def __init__(self, backend: Any, stored: CpuBlock) -> None:
        super().__init__(backend, stored, stored.values.shape)
        self.values = stored.values

    def to_points(self, points: ndarray, rows: slice) -> ndarray:
        table = np.empty((len(points), rows.stop - rows.start))
        kernels.fill_table(as_panels(self.read(rows), PANEL), usual(points), table)
        return table

    def two_nearest(self, centres: ndarray, indices: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """Those rows' labels, and their distances to the nearest centre and to the next."""
        found = np.empty(len(indices), np.int32), np.empty(len(indices)), np.empty(len(indices))
        for some in slabs(len(indices), padded(_CACHED_CELLS // self.n_features + 1, PANEL)):
            panels = as_panels(self.take(indices[some]).astype(np.float64, copy=False), PANEL)
            kernels.fill_two_nearest(panels, usual(centres), *(part[some] for part in found))
        return found

    def assign(self, centres: ndarray) -> ndarray:
        labels = np.empty(self.n_rows, np.int32)

        def fill(rows: slice) -> None:
            labels[rows] = self.two_nearest(centres, np.arange(rows.start, rows.stop))[0]

        self._in_slabs(fill, len(centres))
        return labels

    def pairwise(self, centres: ndarray, dtype: Any) -> ndarray:
        result = np.empty((self.n_rows, len(centres)), dtype)

        def fill(rows: slice) -> None:
            result[rows] = self.to_points(centres, rows).T

        self._in_slabs(fill, len(centres))
        return result

    def distances(self, centres: ndarray, labels: ndarray, rows: slice) -> ndarray:
        centres, labels, result = usual(centres), usual(labels), np.empty(len(labels))
        Plan.of(len(labels), 4 + self.n_features / 3).run(
            lambda _, start, stop: kernels.fill_distances(
                self.values, rows.start + start, centres, labels[start:stop], result[start:stop]
            )
        )
        return result

    def start_lloyd(self, limb_split: LimbSplit, centres: ndarray) -> CpuMedianState:
        return CpuMedianState(self, centres)

    def _in_slabs(self, fill: Callable[[slice], None], k: int) -> None:
        size = padded(_CACHED_CELLS // max(k, self.n_features) + 1, PANEL)
        cycles = min(size, self.n_rows) * self.n_features * (4 + k / 8)
        parallel_map(fill, list(slabs(self.n_rows, size)), cycles)
