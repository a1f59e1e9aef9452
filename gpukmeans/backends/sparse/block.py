"""Sparse rows behind the seam."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import read_only, slabs
from gpukmeans.backends.array_api import ArrayApiBlock
from gpukmeans.backends.cpu.threads import Plan
from gpukmeans.backends.exact import Extent, Grid
from gpukmeans.backends.protocol import Step
from gpukmeans.backends.sparse import kernels
from gpukmeans.backends.sparse.kernels import LANES, UNSURE, Csr

_NO_LISTS = Csr(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))
_MOST_DOTS = 1 << 17
"""For each worker at a time."""


class _Centres:
    """Centres in the forms that the kernels read, each made when first needed."""

    def __init__(self, centres: ndarray) -> None:
        self.rows = np.require(centres, np.float64, ["C", "W"])

    @cached_property
    def panels(self) -> tuple[ndarray, ndarray]:
        """(panels, d, LANES), and the squared norms in the order of the deciding distance."""
        k, d = self.rows.shape
        count = -(-k // LANES)
        memory, norms = np.empty((count * d + 1) * LANES), np.empty(count * LANES)
        skip = -memory.ctypes.data % 64 // 8  # a feature's lanes then fill one cache line
        across = memory[skip:][: count * d * LANES].reshape(count, d, LANES)
        Plan.of(count, 3 * d * LANES).run(
            lambda _, start, stop: kernels.lay_across(self.rows, start, stop, across, norms)
        )
        return across, norms[:k]

    @cached_property
    def norms(self) -> ndarray:
        """Added in any order."""
        return np.einsum("kd,kd->k", self.rows, self.rows)

    @cached_property
    def lists(self) -> Csr:
        k, d = self.rows.shape
        places = np.flatnonzero(self.rows != 0)
        return Csr(self.rows.take(places), places % d, places.searchsorted(np.arange(k + 1) * d))


class SparseBlock(ArrayApiBlock):
    """`take` gives dense rows, and is meant for a few; `X[indices]` keeps them sparse."""

    def __init__(self, backend: Any, X: Any, weights: ndarray | None) -> None:
        X = _canonical(X)
        super().__init__(backend, X, weights)
        stored = X.indptr[-1]
        arrays = X.data[:stored], X.indices[:stored], X.indptr.astype(np.int64)
        self.csr = Csr(*(read_only(np.ascontiguousarray(part)) for part in arrays))
        self.row_cells = 1 + int(stored) // self.n_rows
        self.everyone = np.arange(self.n_rows)
        self._lengths = np.empty(self.n_rows)
        kernels.find_squared_lengths(self.csr, self._lengths)

    def slabs(self, cells_per_row: int) -> Any:
        return [slice(0, self.n_rows)]

    def extent(self) -> Extent:
        values = self.csr.values
        if not len(values):
            return Extent(0.0, 1.0)
        # Eight to a row suits the dense kernel; the overlap at the end does no harm.
        width = min(len(values), 8)
        parts = values[: len(values) // width * width].reshape(-1, width), values[None, -width:]
        found = np.array([self.backend.open(part, None).extent() for part in parts])
        return Extent(float(found[:, 0].max()), float(found[:, 1].min()))

    def take(self, indices: ndarray) -> ndarray:
        values, columns, starts = self.csr
        rows = np.zeros((len(indices), self.n_features), values.dtype)
        for row, start, stop in zip(rows, starts[indices], starts[indices + 1], strict=True):
            row[columns[start:stop]] = values[start:stop]
        return rows

    def moments(self, anchor: ndarray, reach: float) -> ndarray:
        rows = slice(0, self.n_rows)
        distances = self.distances(anchor[None, :], np.zeros(self.n_rows, np.int32), rows)
        weights = self.weigh((distances <= reach).astype(np.float64), rows)
        offsets = self.X.T @ weights - weights.sum() * anchor
        return np.append(offsets, [np.sum(weights * distances), weights.sum()])

    def assign(self, centres: ndarray) -> ndarray:
        return self.label(_Centres(centres))

    def label(self, centres: _Centres) -> ndarray:
        norms, error = centres.panels[1], 8 * (self.n_features + 4) * 2.0**-53

        def fill(which: ndarray, dots: ndarray, lists: Csr, out: ndarray) -> None:
            kernels.fill_labels(self.csr, which, self._lengths, dots, norms, error, lists, out)

        return self._from_dots(fill, centres, self.everyone, np.empty(self.n_rows, np.int32))

    def to_points(self, points: ndarray, rows: slice) -> ndarray:
        return self._table(_Centres(points), rows).T

    def pairwise(self, centres: ndarray, dtype: Any) -> ndarray:
        prepared, result = _Centres(centres), np.empty((self.n_rows, len(centres)), dtype)
        for rows in slabs(self.n_rows, 8 * _MOST_DOTS // len(centres)):
            np.sqrt(self._table(prepared, rows), out=result[rows], casting="same_kind")
        return result

    def _table(self, centres: _Centres, rows: slice) -> ndarray:
        norms, some = centres.panels[1], self.everyone[rows]

        def fill(which: ndarray, dots: ndarray, lists: Csr, out: ndarray) -> None:
            kernels.fill_table(self.csr, which, self._lengths, dots, norms, lists, out)

        return self._from_dots(fill, centres, some, np.empty((len(some), len(norms))))

    def _from_dots(
        self, fill: Callable[..., None], centres: _Centres, some: ndarray, result: ndarray
    ) -> ndarray:
        across = centres.panels[0]

        def work(positions: Any, lists: Csr, out: ndarray) -> None:
            which = some[positions]
            dots = np.empty((len(which), len(across) * LANES))
            for panel in range(len(across)):
                kernels.fill_dots(self.csr, which, across[panel], dots, panel * LANES)
            fill(which, dots, lists, out)

        return self._settled(work, centres, len(across), result)

    def distances(self, centres: ndarray, labels: ndarray, rows: slice) -> ndarray:
        return self.measure(_Centres(centres), labels, self.everyone[rows])

    def measure(self, centres: _Centres, labels: ndarray, some: ndarray) -> ndarray:
        labels, norms = np.require(labels, np.int32, ["C", "W"]), centres.norms

        def work(positions: Any, lists: Csr, out: ndarray) -> None:
            which, own = some[positions], labels[positions]
            kernels.fill_distances(
                self.csr, which, self._lengths, centres.rows, own, norms, lists, out
            )

        return self._settled(work, centres, 1, np.empty(len(some)))

    def _settled(
        self, work: Callable[..., None], centres: _Centres, panels: int, result: ndarray
    ) -> ndarray:
        """Fill `result` without the centres' lists, then its unsure rows with them."""

        def plan(count: int, cycles: int) -> Plan:
            whole = Plan.of(count, cycles * panels * (self.row_cells + 8))
            most = max(_MOST_DOTS // (panels * LANES), 1)
            return whole._replace(items_per_task=min(whole.items_per_task, most))

        plan(len(result), 5).run(lambda _, a, b: work(slice(a, b), _NO_LISTS, result[a:b]))
        if result.min() == UNSURE:
            unsure = np.flatnonzero((result == UNSURE).reshape(len(result), -1).any(axis=1))
            redone, lists = result[unsure], centres.lists
            plan(len(unsure), 50).run(lambda _, a, b: work(unsure[a:b], lists, redone[a:b]))
            result[unsure] = redone
        return result

    def nearest(self, centres: ndarray) -> tuple[ndarray, ndarray]:
        """`assign` and `distances` from one reading of the centres."""
        prepared = _Centres(centres)
        labels, prepared.norms = self.label(prepared), prepared.panels[1]
        return labels, self.measure(prepared, labels, self.everyone)

    def add_to(self, centres: ndarray, labels: ndarray, factors: ndarray) -> None:
        kernels.add_scaled(self.csr, factors, labels, centres)

    def track(self, grid: Grid, centres: ndarray) -> "SparseTracker":
        return SparseTracker(self, grid, centres)


class SparseTracker:
    """Assigns every row at every step, and moves only the rows that changed between the sums."""

    def __init__(self, block: SparseBlock, grid: Grid, centres: ndarray) -> None:
        runs, k, d = centres.shape
        self._block = block
        self._rounders = np.array(grid.rounders)
        self._weights = np.ones(block.n_rows) if block.weights is None else block.weights
        self._sums = np.zeros((runs, len(grid.rounders), k, d + 1))
        self.labels = np.full((runs, block.n_rows), -1, np.int32)

    def step(self, centres: ndarray, active: ndarray) -> Step:
        block, gain = self._block, np.zeros(len(centres))
        for run in np.flatnonzero(active).tolist():
            prepared = _Centres(centres[run])
            labels, is_first = block.label(prepared), self.labels[run, 0] < 0
            changed = np.flatnonzero(labels != self.labels[run])
            old, new, weights = self.labels[run, changed], labels[changed], self._weights[changed]
            if is_first:
                self._add(run, changed, weights, new)
            elif len(changed):
                twice, both = np.tile(changed, 2), np.append(old, new)
                signed = np.append(-weights, weights)
                self._add(run, twice, signed, both)
                prepared.norms = prepared.panels[1]
                gain[run] = -np.sum(signed * block.measure(prepared, both, twice))
            self.labels[run] = labels
        return Step(self._sums, gain)

    def _add(self, run: int, rows: ndarray, weights: ndarray, labels: ndarray) -> None:
        """Each cluster is one worker's, and its sums stay in that worker's cache."""
        order, k = np.argsort(labels), self._sums.shape[2]
        edges = labels[order].searchsorted(np.arange(k + 1))

        def task(_: int, start: int, stop: int) -> None:
            part = order[edges[start] : edges[stop]]
            terms = rows[part], weights[part], labels[part]
            kernels.add_rows(self._block.csr, *terms, self._rounders, self._sums[run])

        Plan.of(k, 12 * len(rows) * self._block.row_cells / k).run(task)


def _canonical(X: Any) -> Any:
    """Floats in CSR form, in column order and without repeats. The caller's matrix is kept."""
    X = X.tocsr()
    # Kernels do not check bounds, and SciPy does not look at the indices it is given.
    columns = X.indices[: X.indptr[-1]]
    is_inside = not len(columns) or (columns.min() >= 0 and columns.max() < X.shape[1])
    if not is_inside or (np.diff(X.indptr) < 0).any():
        raise ValueError(f"The sparse matrix has indices outside its shape {X.shape}.")
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if X.dtype != dtype or not X.has_canonical_format:
        X = type(X)((X.data.astype(dtype), X.indices.copy(), X.indptr.copy()), shape=X.shape)
        X.sum_duplicates()
    return X
