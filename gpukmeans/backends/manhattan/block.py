"""A block whose every distance is the sum of absolute differences, added in feature order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, padded, slabs
from gpukmeans.backends.array_api import ArrayApiBlock
from gpukmeans.backends.exact import ValueRange
from gpukmeans.backends.tasks import for_each

_CACHED_CELLS = 1 << 16


class _Generic:
    """Distances from float64 rows `x`, in any namespace. `kernels` has the same for the CPU."""

    def __init__(self, backend: Any) -> None:
        self._xp, self._device = backend.xp, backend.device

    def table(self, x: Array, centres: Array) -> Array:
        return sum(self._xp.abs(x[:, at, None] - centres[:, at]) for at in range(x.shape[1]))

    def two_nearest(self, x: Array, centres: Array) -> tuple[Array, Array, Array]:
        xp, table = self._xp, self.table(x, centres)
        labels = xp.argmin(table, axis=1)
        is_own = labels[:, None] == xp.arange(centres.shape[0], device=self._device)
        second = xp.min(xp.where(is_own, np.inf, table), axis=1)
        return xp.astype(labels, xp.int32), xp.min(table, axis=1), second

    def to_own(self, x: Array, centres: Array, labels: Array) -> Array:
        return self._xp.sum(self._xp.abs(x - self._xp.take(centres, labels, axis=0)), axis=1)


class ManhattanBlock(ArrayApiBlock):
    """The backend's own block holds the rows. Sums mean nothing here, so it has no state."""

    def __init__(self, backend: Any, X: Array, weights: Array | None) -> None:
        super().__init__(backend, X, weights)
        self._stored = backend.open(X, weights)
        self._measure: Any = _Generic(backend)
        if backend.name == "cpu":
            from gpukmeans.backends.manhattan import kernels  # imports Numba

            self._measure = kernels

    def value_range(self) -> ValueRange:
        return self._stored.value_range()

    def take(self, indices: Array) -> Array:
        return self._stored.take(indices)

    def read(self, rows: slice) -> Array:
        return self._floats(self.xp.arange(rows.start, rows.stop, device=self.backend.device))

    def _floats(self, indices: Array) -> Array:
        return self.xp.astype(self.take(indices), self.xp.float64, copy=False)

    def moments(self, anchor: Array, reach: float) -> Array:
        return self._stored.moments(anchor, reach)

    def assign(self, centres: Array) -> Array:
        labels = self.empty((self.n_rows,), self.xp.int32)

        def fill(rows: slice) -> None:
            labels[rows] = self._measure.two_nearest(self.read(rows), centres)[0]

        self._in_slabs(fill, self.n_rows, centres.shape[0])
        return labels

    def leads(self, centres: Array, indices: Array, doubt: float) -> tuple[Array, Array]:
        """Those rows' labels, and how much farther their next centre is, less a share `doubt`."""
        labels, leads = (
            self.empty(indices.shape, kind) for kind in (self.xp.int32, self.xp.float64)
        )

        def fill(rows: slice) -> None:
            labels[rows], first, second = self._measure.two_nearest(
                self._floats(indices[rows]), centres
            )
            leads[rows] = second * (1 - doubt) - first

        self._in_slabs(fill, indices.shape[0], centres.shape[0])
        return labels, leads

    def pairwise(self, centres: Array, dtype: Any) -> Array:
        result = self.empty((self.n_rows, centres.shape[0]), dtype)

        def fill(rows: slice) -> None:
            table = self._measure.table(self.read(rows), centres)
            result[rows, :] = self.xp.astype(table, dtype, copy=False)

        self._in_slabs(fill, self.n_rows, centres.shape[0])
        return result

    def to_points(self, points: Array, rows: slice) -> Array:
        return self._measure.table(self.read(rows), points).T

    def distances(self, centres: Array, labels: Array, rows: slice) -> Array:
        result = self.empty(labels.shape, self.xp.float64)

        def fill(part: slice) -> None:
            x = self.read(slice(rows.start + part.start, rows.start + part.stop))
            result[part] = self._measure.to_own(x, centres, labels[part])

        self._in_slabs(fill, labels.shape[0], 1)
        return result

    def _in_slabs(self, fill: Callable[[slice], None], count: int, k: int) -> None:
        width = max(k, self.n_features)
        is_cpu = self.backend.name == "cpu"
        size = (
            padded(_CACHED_CELLS // width + 1, 16) if is_cpu else self.backend.slab_cells // width
        )
        for_each(self.backend, fill, slabs(count, size), count * self.n_features * (4 + k / 8))
