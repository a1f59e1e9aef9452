"""Sparse rows behind the seam."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import aligned_empty, least, order_by, padded, slabs
from gpukmeans.backends.array_api import ArrayApiPotentials
from gpukmeans.backends.array_api.sparse import ArrayApiSparseBlock
from gpukmeans.backends.cpu.sparse import hartigan, kernels
from gpukmeans.backends.cpu.sparse.kernels import NARROW, UNSURE, WIDE
from gpukmeans.backends.cpu.sparse.pairs import Pairs, distance_sums, fill_lengths
from gpukmeans.backends.cpu.sparse.rows import Csr, checked
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import Memberships, Neighbours, Shortlists, Step
from gpukmeans.lazy import cached_property
from gpukmeans.parallel import Plan

_SLAB_ROWS, _TABLE_CELLS = 1 << 16, 1 << 21
_NO_LISTS = Csr.of(np.empty(0), np.empty(0, np.int64), np.zeros(1))


class _Centres:
    """Centres in the forms that the kernels read."""

    def __init__(self, centres: ndarray) -> None:
        self.rows = np.require(centres, np.float64, ["C", "W"])
        self.norms = np.empty(len(centres))
        Plan.of(len(centres), centres.shape[1] / 2).run(
            lambda _, start, stop: kernels.fill_norms(self.rows[start:stop], self.norms[start:stop])
        )

    def across(self, width: int, dtype: type) -> ndarray:
        """The transpose, padded to `width` columns, and starting on a cache line."""
        height = padded(self.rows.shape[1], 8)
        across = aligned_empty(height * width, dtype).reshape(height, width)
        Plan.of(height, width, 8).run(
            lambda _, start, stop: kernels.lay_across(self.rows, start, stop, across)
        )
        return across

    @cached_property
    def lists(self) -> Csr:
        k, d = self.rows.shape
        places = np.flatnonzero(self.rows != 0)
        return Csr.of(self.rows.take(places), places % d, places.searchsorted(np.arange(k + 1) * d))


class CpuSparseBlock(ArrayApiSparseBlock):
    def _checked(self, X: Any) -> Any:
        X, self.csr, self._is_sorted = checked(X)
        self.row_cells = 1 + X.nnz // X.shape[0]
        return X

    def take(self, indices: ndarray) -> ndarray:
        values, columns, starts, stops = self.csr.pick(indices)
        rows = np.zeros((len(indices), self.n_features), values.dtype)
        for row, start, stop in zip(rows, starts, stops, strict=True):
            row[columns[start:stop]] = values[start:stop]
        return rows

    def moments(self, anchor: ndarray, reach: float) -> ndarray:
        rows = slice(0, self.n_rows)
        distances = self.distances(anchor[None, :], np.zeros(self.n_rows, np.int32), rows)
        weights = self.weigh((distances <= reach).astype(np.float64), rows)
        offsets = self.X.T @ weights - weights.sum() * anchor
        return np.append(offsets, [np.sum(weights * distances), weights.sum()])

    def squared_lengths(self) -> ndarray:
        lengths = np.empty(self.n_rows)
        Plan.of(self.n_rows, self.row_cells).run(
            lambda _, start, stop: fill_lengths(
                self.csr.pick(slice(start, stop)), lengths[start:stop]
            )
        )
        return lengths

    def assign(self, centres: ndarray) -> ndarray:
        return self.label(_Centres(centres))

    def label(self, centres: _Centres) -> ndarray:
        k = len(centres.rows)
        across = centres.across(padded(k, NARROW if k <= 16 else WIDE), np.float32)

        def fill(rows: Csr, _: Any, lists: Csr, out: ndarray) -> bool:
            return kernels.fill_labels(rows, centres.rows, centres.norms, across, lists, out)

        return self._settled(fill, centres, slice(None), k / 16, np.empty(self.n_rows, np.int32))

    def pairwise(self, centres: ndarray, dtype: Any) -> ndarray:
        return self._table(_Centres(centres), slice(None), dtype)

    def _table(self, prepared: _Centres, some: slice | ndarray, dtype: Any) -> ndarray:
        n, k = len(self.csr.starts[some]), len(prepared.rows)
        across = prepared.across(padded(k, NARROW), np.float64)
        norms = np.append(prepared.norms, np.zeros(NARROW))

        def fill(rows: Csr, _: Any, lists: Csr, out: ndarray) -> bool:
            return kernels.fill_table(rows, across, norms, lists, out)

        return self._settled(fill, prepared, some, k / 4, np.empty((n, k), dtype))

    def nearest_centres(
        self, centres: ndarray, count: int, shortlists: Shortlists | None = None
    ) -> Neighbours:
        """From slabs of the table, in which near ties are replaced by deciding distances."""
        if shortlists and shortlists.centres.shape != (1, len(centres)):
            return super().nearest_centres(centres, count, shortlists)
        indices = shortlists.rows if shortlists else np.arange(self.n_rows)
        prepared, found = _Centres(centres), []
        margin = 1 + 16 * (self.n_features + 4) * 2.0**-53 / kernels.TRUSTED
        for some in slabs(len(indices), _TABLE_CELLS // len(centres)):
            squares = self._table(prepared, indices[some], np.float64) ** 2
            nearest = np.sort(squares)[:, : count + 1]
            tied = np.flatnonzero((nearest[:, 1:] <= nearest[:, :-1] * margin).any(axis=1))
            if len(tied):
                rows, lines = (
                    self.csr.pick(indices[some][tied]).sorted(self.n_features),
                    squares[tied],
                )
                kernels.decide_below(rows, prepared.lists, nearest[tied, count - 1] * margin, lines)
                squares[tied] = lines
            found.append(least(np, squares, count))
        return Neighbours(*map(np.concatenate, zip(*found, strict=True)))

    def distances(self, centres: ndarray, labels: ndarray, rows: slice) -> ndarray:
        return self.measure(_Centres(centres), labels, rows)

    def measure(self, centres: _Centres, labels: ndarray, some: slice | ndarray) -> ndarray:
        labels = np.require(labels, np.int32, ["C", "W"])

        def fill(rows: Csr, at: Any, lists: Csr, out: ndarray) -> bool:
            return kernels.fill_distances(rows, centres.rows, centres.norms, labels[at], lists, out)

        return self._settled(fill, centres, some, 0.5, np.empty(len(labels)))

    def _settled(
        self,
        fill: Callable[[Csr, Any, Csr, ndarray], bool],
        centres: _Centres,
        some: slice | ndarray,
        passes: float,
        result: ndarray,
    ) -> ndarray:
        """Fill `result` for `some` rows without the centres' lists, then its unsure rows with them.

        `fill` also gets the rows' positions in the result.
        """
        rows, doubts = self.csr.pick(some), []
        cycles = 4 * (1 + passes) * (self.row_cells + 8)

        def attempt(_: int, start: int, stop: int) -> None:
            at = slice(start, stop)
            doubts.append(fill(rows.pick(at), at, _NO_LISTS, result[at]))

        Plan.of(len(result), cycles).run(attempt)
        if not any(doubts):
            return result
        unsure = np.flatnonzero(result.reshape(len(result), -1)[:, 0] == UNSURE)
        lists = centres.lists

        def decide(_: int, start: int, stop: int) -> None:
            at = unsure[start:stop]
            again, redone = rows.pick(at), result[at]
            fill(again if self._is_sorted else again.sorted(self.n_features), at, lists, redone)
            result[at] = redone

        Plan.of(len(unsure), 10 * cycles).run(decide)
        return result

    def labels_and_distances(self, centres: ndarray) -> tuple[ndarray, ndarray]:
        prepared = _Centres(centres)
        labels = self.label(prepared)
        return labels, self.measure(prepared, labels, slice(None))

    def add_to(self, centres: ndarray, labels: ndarray, factors: ndarray) -> None:
        kernels.add_scaled(self.csr, factors, labels, centres)

    def distance_sums(self, members: Memberships, rows: slice) -> ndarray:
        return distance_sums(self.X, members, rows)

    hartigan = hartigan.hartigan

    def start_lloyd(self, limb_split: LimbSplit, centres: ndarray) -> "SparseBlockState":
        return SparseBlockState(self, limb_split, centres)

    def potentials(self, first: ndarray) -> "SparsePotentials":
        return SparsePotentials(self, first)


class SparsePotentials(ArrayApiPotentials):
    def __init__(self, block: CpuSparseBlock, first: ndarray) -> None:
        self._pairs = Pairs(block.X)
        super().__init__(block, first)

    def _to_rows(self, indices: ndarray) -> ndarray:
        squares = self._pairs.squares(indices.flatten())
        return self._block.weigh(squares, slice(None)).reshape(*indices.shape, -1)


class SparseBlockState:
    """Assigns every row at every step, and moves only the rows that changed between the sums."""

    def __init__(self, block: CpuSparseBlock, limb_split: LimbSplit, centres: ndarray) -> None:
        runs, k, d = centres.shape
        self._block = block
        self._rounders = np.array(limb_split.rounders)
        self._sums = np.zeros((runs, len(limb_split.rounders), k, d + 1))
        self.labels = np.full((runs, block.n_rows), -1, np.int32)

    def step(self, centres: ndarray, active: ndarray) -> Step:
        gain = np.zeros(len(centres))
        for run in np.flatnonzero(active).tolist():
            prepared = _Centres(centres[run])
            labels = self._block.label(prepared)
            for rows in slabs(len(labels), _SLAB_ROWS):
                changed = np.flatnonzero(labels[rows] != self.labels[run, rows]) + rows.start
                if len(changed):
                    gain[run] += self._move(run, prepared, changed, labels[changed])
            self.labels[run] = labels
        return Step(self._sums, gain)

    def _move(self, run: int, centres: _Centres, rows: ndarray, new: ndarray) -> float:
        """Returns the inertia saved."""
        block, old = self._block, self.labels[run, rows]
        weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
        if old[0] < 0:
            self._add(run, rows, weights, new)
            return 0.0
        twice, signed, both = np.tile(rows, 2), np.append(-weights, weights), np.append(old, new)
        self._add(run, twice, signed, both)
        return -float(np.sum(signed * block.measure(centres, both, twice)))

    def _add(self, run: int, rows: ndarray, weights: ndarray, labels: ndarray) -> None:
        """Each cluster is one worker's, and its sums stay in that worker's cache."""
        k = self._sums.shape[2]
        order = order_by(labels, k)
        edges = labels[order].searchsorted(np.arange(k + 1))

        def task(_: int, start: int, stop: int) -> None:
            part = order[edges[start] : edges[stop]]
            terms = self._block.csr.pick(rows[part]), weights[part], labels[part]
            kernels.add_rows(*terms, self._rounders, self._sums[run])

        Plan.of(k, 12 * len(rows) * self._block.row_cells / k).run(task)
