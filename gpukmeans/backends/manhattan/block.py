"""A block whose every distance is the sum of absolute differences, added in feature order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.array_api import ArrayApiBlock
from gpukmeans.backends.exact import Extent

_CACHED_CELLS = 1 << 16


class ManhattanBlock(ArrayApiBlock):
    """The backend's own block holds the rows. Sums mean nothing here, so it has no tracker."""

    def __init__(self, backend: Any, X: Array, weights: Array | None) -> None:
        super().__init__(backend, X, weights)
        self._stored = backend.open(X, weights)

    def extent(self) -> Extent:
        return self._stored.extent()

    def take(self, indices: Array) -> Array:
        return self._stored.take(indices)

    def read(self, rows: slice) -> Array:
        indices = self.xp.arange(rows.start, rows.stop, device=self.backend.device)
        return self.xp.astype(self.take(indices), self.xp.float64, copy=False)

    def moments(self, anchor: Array, reach: float) -> Array:
        return self._stored.moments(anchor, reach)

    def assign(self, centres: Array) -> Array:
        xp, labels = self.xp, self.empty((self.n_rows,), self.xp.int32)
        self._fill(labels, centres, lambda table: xp.astype(xp.argmin(table, axis=1), xp.int32))
        return labels

    def pairwise(self, centres: Array, dtype: Any) -> Array:
        result = self.empty((self.n_rows, centres.shape[0]), dtype)
        self._fill(result, centres, lambda table: self.xp.astype(table, dtype, copy=False))
        return result

    def to_points(self, points: Array, rows: slice) -> Array:
        return self._measurer(points)(self.read(rows)).T

    def distances(self, centres: Array, labels: Array, rows: slice) -> Array:
        xp, result = self.xp, self.empty(labels.shape, self.xp.float64)
        for part in slabs(labels.shape[0], self.backend.slab_cells // self.n_features):
            x = self.read(slice(rows.start + part.start, rows.start + part.stop))
            result[part] = xp.sum(xp.abs(x - xp.take(centres, labels[part], axis=0)), axis=1)
        return result

    def _fill(self, result: Array, centres: Array, reduce: Callable[[Array], Array]) -> None:
        k, measure = centres.shape[0], self._measurer(centres)

        def task(_: int, start: int, stop: int) -> None:
            result[start:stop, ...] = reduce(measure(self.read(slice(start, stop))))

        width = max(k, self.n_features)
        if self.backend.name == "cpu":
            from gpukmeans.backends.cpu.threads import Plan

            plan = Plan.of(self.n_rows, 40 + self.n_features * (2 + k / 4))
            plan._replace(items_per_task=max(_CACHED_CELLS // width, 16)).run(task)
        else:
            for rows in self.slabs(width):
                task(0, rows.start, rows.stop)

    def _measurer(self, centres: Array) -> Callable[[Array], Array]:
        """A function from float64 rows to their (rows, k) distances."""
        if self.backend.name != "cpu":
            features = range(self.n_features)
            return lambda x: sum(self.xp.abs(x[:, f, None] - centres[:, f]) for f in features)
        from gpukmeans.backends.cpu.cross import PANEL, as_panels
        from gpukmeans.backends.manhattan.kernels import fill_table

        panels = as_panels(centres, PANEL)

        def measure(x: np.ndarray) -> np.ndarray:
            table = np.empty((len(x), len(centres)))
            fill_table(np.ascontiguousarray(x), panels, table)
            return table

        return measure
