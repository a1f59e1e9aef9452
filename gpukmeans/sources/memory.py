"""Rows that are one array, in host or device memory."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from gpukmeans.arrays import Array, fits_float32, slabs
from gpukmeans.backends.exact import LimbSplit, coarsen
from gpukmeans.backends.protocol import Backend, Block, Masses, Step
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources import importance
from gpukmeans.sources.checks import as_weights, check_shape, check_values, check_weights
from gpukmeans.sources.protocol import Picked, RoughFit, Score, Whole

SLAB_ROWS = 1 << 20
"""Temporary float64 values exist for this many rows at a time."""


class MemorySource:
    """Checked rows and weights on a backend. Use it inside `backend.activate()`.

    Sparse rows need a backend that computes with NumPy. Rows that start at `first_row` of a
    `whole` were checked with it, and are summed and sampled on its terms.
    """

    def __init__(
        self,
        backend: Backend,
        X: Array,
        weights: Any = None,
        whole: Whole | None = None,
        first_row: int = 0,
    ) -> None:
        check_shape(X)
        self.backend = backend
        self.n_rows, self.n_features = X.shape
        self.is_float32 = fits_float32(X)
        self.dtype = backend.xp.float32 if self.is_float32 else backend.xp.float64
        """Of the centres and distances that go back to the caller."""
        self._whole, self.first_row = whole, first_row
        if whole:
            self.weights = None if weights is None else as_weights(backend, weights, self.n_rows)
        else:
            self.weights, weight_range = check_weights(backend, weights, self.n_rows)
        self.sparse_block = backend.open_sparse(X, self.weights) if is_sparse(X) else None
        self.X, self.block = X, self.sparse_block or self._open(X)
        self.sparse = self.sparse_block.X if self.sparse_block else None
        self.row_cells: int = self.n_features if self.sparse is None else 1 + X.nnz // self.n_rows
        """The values stored for a typical row."""
        if whole:
            self.value_range, self.limb_split = whole.value_range, whole.limb_split
            self.block.assume(whole.value_range)
        else:
            self.value_range = check_values(backend, self.block, X.shape)
            self.limb_split = LimbSplit.covering(self.value_range, weight_range, self.n_rows)

    @property
    def is_wide(self) -> bool:
        """Whether a centre holds far more values than a row, as with text."""
        return self.n_features > 16 * self.row_cells

    def _open(self, X: Array) -> Block:
        return self.backend.open(X, self.weights)

    def rows(self, indices: np.ndarray) -> Array:
        """Those rows as they are stored: sparse ones stay sparse."""
        if self.sparse is not None:
            return self.sparse[indices]
        return self.block.take(self.backend.asarray(indices))

    def take(self, indices: np.ndarray) -> Array:
        rows = self.block.take(self.backend.asarray(indices))
        return self.backend.asarray(rows, self.backend.xp.float64)

    def in_memory(self) -> Self:
        return self

    def dense(self) -> "MemorySource":
        """The same rows, not sparse. Meant for a sample."""
        if self.sparse is None:
            return self
        return MemorySource(self.backend, self.sparse.toarray(), self.weights)

    def subset(self, indices: np.ndarray, weights: np.ndarray) -> Self:
        return type(self)(self.backend, self.rows(indices), ratios(weights))

    def draw(
        self, size: int, rng: np.random.Generator, rough_fit: RoughFit | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if rough_fit is None and self.weights is None:
            return importance.draw_evenly(self.n_rows, size, rng)
        masses = self.masses(size, rough_fit)
        find = partial(importance.locate, masses)
        indices, shares = importance.draw(importance.count(masses), size, rng, find)
        return indices, shares * self.weights_at(indices)

    def masses(self, size: int, rough_fit: RoughFit | None) -> list[Masses]:
        """Slabs of each row's masses, in a sample of `size` rows of the whole."""
        backend, whole, typical, mean = self.backend, self._whole, 1.0, 1.0
        parts: Iterator[tuple[slice, Array]] = (
            (rows, None) for rows in slabs(self.n_rows, SLAB_ROWS)
        )
        if rough_fit is not None:
            parts = self.distances(rough_fit.centres, self.block.assign(rough_fit.centres))
            typical = max(rough_fit.mean_distance, (1e-20 * self.value_range.largest) ** 2, 1e-300)
        if self.weights is not None:
            mean = whole.mean_weight if whole else backend.total(self.weights) / self.n_rows
        rule = importance.mass_rule((whole or self).n_rows / size, typical, mean)
        return [backend.masses(part, self._weights_in(rows), rule) for rows, part in parts]

    def weights_at(self, indices: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return np.ones(len(indices))
        backend = self.backend
        return backend.to_host(backend.xp.take(self.weights, backend.asarray(indices)))

    def host_weights(self) -> np.ndarray:
        """Every row's weight. Like `host_distances`, it is meant for samples."""
        return np.ones(self.n_rows) if self.weights is None else self.backend.to_host(self.weights)

    def total_weight(self) -> float:
        return self.n_rows if self.weights is None else float(self.host_weights().sum())

    def host_distances(self, centres: Array, labels: Array) -> np.ndarray:
        return self.backend.to_host(self.block.distances(centres, labels, slice(0, self.n_rows)))

    def moments(self, anchor: Array, reach: float) -> Array:
        return self.block.moments(anchor, reach)

    def distances(self, centres: Array, labels: Array) -> Iterator[tuple[slice, Array]]:
        """Each row's squared distance to its centre, a slab at a time."""
        for rows in slabs(self.n_rows, SLAB_ROWS):
            yield rows, self.block.distances(centres, labels[rows], rows)

    def costs(self, centres: Array, labels: Array) -> Iterator[tuple[slice, Array]]:
        """`distances` times the weights."""
        for rows, distances in self.distances(centres, labels):
            if self.weights is not None:
                distances *= self.weights[rows]
            yield rows, distances

    def inertia(self, centres: Array, labels: Array) -> float:
        parts = self.distances(centres, labels)
        return sum(self.backend.total(part, self._weights_in(rows)) for rows, part in parts)

    def _weights_in(self, rows: slice) -> Array | None:
        return None if self.weights is None else self.weights[rows]

    def errors(self, centres: Array, labels: Array) -> np.ndarray:
        """Each cluster's share of the inertia."""
        to_host, errors = self.backend.to_host, np.zeros(centres.shape[0])
        for rows, costs in self.costs(centres, labels):
            errors += np.bincount(to_host(labels[rows]), to_host(costs), len(errors))
        return errors

    def top_rows(
        self, centres: Array, labels: Array, count: int, score: Score
    ) -> tuple[np.ndarray, Picked]:
        """The scores of what `LloydState.top_rows` picks, and those rows."""
        backend, xp = self.backend, self.backend.xp
        found_indices, found_scores = [], []
        for rows, distances in self.distances(centres, labels):
            scores = coarsen(score(backend, self.first_row + rows.start, distances, labels[rows]))
            if self.weights is not None:
                scores = xp.where(self.weights[rows] > 0, scores, 0.0)
            best = _largest(xp, scores, count)
            found_indices.append(best + rows.start)
            found_scores.append(xp.take(scores, best))
        scores = backend.to_host(xp.concat(found_scores))
        order = ranked(scores, count)
        indices = backend.to_host(xp.concat(found_indices))[order]
        return scores[order], Picked(
            rows=backend.to_host(self.take(indices)),
            weights=self.weights_at(indices),
            labels=backend.to_host(xp.take(labels, backend.asarray(indices))),
        )

    def start_lloyd(self, centres: Array) -> "MemoryLloydState":
        return MemoryLloydState(self, self.limb_split, centres)


class MemoryLloydState:
    def __init__(self, source: MemorySource, limb_split: LimbSplit, centres: Array) -> None:
        self._source = source
        self._state = source.block.start_lloyd(limb_split, centres)

    def step(self, centres: Array, active: Array) -> Step:
        return self._state.step(centres, active)

    def labels(self, run: int) -> Array:
        return self._state.labels[run, :]

    def inertia(self, run: int, centres: Array) -> float:
        return self._source.inertia(centres, self.labels(run))

    def errors(self, run: int, centres: Array) -> np.ndarray:
        return coarsen(self._source.errors(centres, self.labels(run)))

    def top_rows(self, run: int, centres: Array, count: int, score: Score) -> Picked:
        return self._source.top_rows(centres, self.labels(run), count, score)[1]


class ManhattanSource(MemorySource):
    """Every distance, and so the inertia, is Manhattan. Steps give medians."""

    def _open(self, X: Array) -> Block:
        return self.backend.open_manhattan(X, self.weights)


def ratios(weights: np.ndarray) -> np.ndarray | None:
    """Weights for a sample. Only their ratios matter, and float32 values take fewer limbs."""
    most = weights.max()
    return None if weights.min() == most else (weights / most).astype(np.float32)


def ranked(scores: np.ndarray, count: int) -> np.ndarray:
    """Where the `count` largest positive scores are: best first, then earliest first."""
    return np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(scores))]


def _largest(xp: Any, scores: Array, count: int) -> Array:
    """Indices of the `count` largest scores, in order, the earliest first among equals."""
    # The count-th largest of a thinned copy is a floor that spares sorting most of the scores.
    thinned = xp.sort(scores[:: max(1, scores.shape[0] // (1024 * count))])
    contenders = xp.nonzero(scores >= thinned[-min(count, thinned.shape[0])])[0]
    order = xp.argsort(-xp.take(scores, contenders), stable=True)
    return xp.take(contenders, order[: min(count, order.shape[0])])
