"""Manhattan distances and medians, on top of any backend's block."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, least, slabs
from gpukmeans.backends.array_api.block import ArrayApiBlock
from gpukmeans.backends.exact import LimbSplit, ValueRange
from gpukmeans.backends.protocol import Block, BlockState, Neighbours, Shortlists, Step


class ArrayApiManhattanBlock(ArrayApiBlock):
    def __init__(self, backend: Any, stored: Block, shape: tuple[int, int]) -> None:
        self.backend, self.xp, self.weights = backend, backend.xp, stored.weights
        self._stored, (self.n_rows, self.n_features) = stored, shape

    def value_range(self) -> ValueRange:
        return self._stored.value_range()

    def take(self, indices: Array) -> Array:
        return self._stored.take(indices)

    def read(self, rows: slice) -> Array:
        indices = self.xp.arange(rows.start, rows.stop, device=self.backend.device)
        return self.xp.astype(self.take(indices), self.xp.float64, copy=False)

    def moments(self, anchor: Array, reach: float) -> Array:
        return self._stored.moments(anchor, reach)

    def to_points(self, points: Array, rows: slice) -> Array:
        x = self.read(rows)
        return sum(self.xp.abs(x[:, at] - points[:, at, None]) for at in range(self.n_features))

    def assign(self, centres: Array) -> Array:
        xp, parts = self.xp, self.slabs(max(centres.shape))
        labels = [xp.argmin(self.to_points(centres, rows), axis=0) for rows in parts]
        return xp.astype(xp.concat(labels), xp.int32)

    def nearest_centres(
        self, centres: Array, count: int, shortlists: Shortlists | None = None
    ) -> Neighbours:
        assert shortlists is None
        tables = (self.to_points(centres, rows).T for rows in self.slabs(max(centres.shape)))
        found = zip(*(least(self.xp, table, count) for table in tables), strict=True)
        return Neighbours(*map(self.xp.concat, found))

    def pairwise(self, centres: Array, dtype: Any) -> Array:
        result = self.empty((self.n_rows, centres.shape[0]), dtype)
        for rows in self.slabs(max(centres.shape)):
            result[rows, :] = self.xp.astype(self.to_points(centres, rows), dtype).T
        return result

    def distances(self, centres: Array, labels: Array, rows: slice) -> Array:
        xp, result = self.xp, self.empty(labels.shape, self.xp.float64)
        for part in slabs(labels.shape[0], self.backend.slab_cells // self.n_features):
            x = self.read(slice(rows.start + part.start, rows.start + part.stop))
            result[part] = xp.sum(xp.abs(x - xp.take(centres, labels[part], axis=0)), axis=1)
        return result

    def between(self, some: Array, others: Array) -> Array:
        return self.backend.open_manhattan(others, None).pairwise(some, self.xp.float64)

    def start_lloyd(self, limb_split: LimbSplit, centres: Array) -> BlockState:
        return ArrayApiMedianState(self, centres)


class ArrayApiMedianState:
    """Assigns every row at every step, and sorts the clusters whose rows changed."""

    def __init__(self, block: ArrayApiManhattanBlock, centres: Array) -> None:
        xp, shape = block.xp, (centres.shape[0], block.n_rows)
        self._block, self._medians = block, xp.zeros_like(centres)
        self._weights = xp.zeros_like(centres[:, None, :, :1])
        self.labels = xp.full(shape, -1, dtype=xp.int32, device=block.backend.device)

    def step(self, centres: Array, active: Array) -> Step:
        for run in np.flatnonzero(self._block.backend.to_host(active)).tolist():
            self._advance(run, centres[run, ...])
        return Step(self._weights, self._block.xp.zeros_like(centres[:, 0, 0]), self._medians)

    def _advance(self, run: int, centres: Array) -> None:
        block, xp = self._block, self._block.xp
        old, new = self.labels[run, :], block.assign(centres)
        stale = np.unique(block.backend.to_host(xp.concat([old[old != new], new[old != new]])))
        self.labels[run, :] = new
        for cluster in stale[stale >= 0].tolist():
            self._sort(run, cluster, xp.nonzero(new == cluster)[0])

    def _sort(self, run: int, cluster: int, indices: Array) -> None:
        block, xp, weights = self._block, self._block.xp, None
        if block.weights is not None:
            weights = xp.take(block.weights, indices)
            indices, weights = indices[weights > 0], weights[weights > 0]
        count = indices.shape[0]
        self._weights[run, 0, cluster, 0] = float(count) if weights is None else xp.sum(weights)
        for some, lines in self._lines(indices) if count else ():
            self._medians[run, cluster, some] = _medians(xp, lines, weights)

    def _lines(self, indices: Array) -> Iterator[tuple[slice, Array]]:
        """Those rows' values as (features, rows), a few features at a time."""
        block, rows = self._block, self._block.take(indices)
        for some in slabs(block.n_features, block.backend.slab_cells // indices.shape[0]):
            yield some, rows[:, some].T


def _medians(xp: Any, lines: Array, weights: Array | None) -> Array:
    """Each line's median: midway between two values if they split the weight evenly."""
    n = lines.shape[1]
    if weights is None:
        ordered = xp.sort(lines, axis=1, stable=False)
        middles = xp.stack([ordered[:, (n - 1) // 2], ordered[:, n // 2]], axis=1)
    else:
        order = xp.argsort(lines, axis=1, stable=False)
        in_order = xp.reshape(xp.take(weights, xp.reshape(order, (-1,))), order.shape)
        running = xp.cumulative_sum(in_order, axis=1)
        half = running[:, -1:] / 2
        # Rounding in the running sum, which differs between libraries, must not break a tie.
        places = [
            xp.argmax(xp.astype(running >= half * (1 + m), xp.int8), axis=1)
            for m in (-1e-12, 1e-12)
        ]
        picks = xp.take_along_axis(order, xp.stack(places, axis=1), axis=1)
        middles = xp.take_along_axis(lines, picks, axis=1)
    middles = xp.astype(middles, xp.float64)
    return (middles[:, 0] + middles[:, 1]) / 2
