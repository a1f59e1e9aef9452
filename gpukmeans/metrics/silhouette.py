"""The exact silhouette, a slab of rows at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, like, slabs, to_host
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.metrics.distances import TILE_CELLS, Tile, dense_tile, sparse_tile, usual_name
from gpukmeans.metrics.inputs import (
    Partition,
    as_rows,
    indicators,
    opened,
    take_rows,
)
from gpukmeans.sources.memory import MemorySource

_SUM_CELLS = 1 << 21
"""The most sums, of one row's distances to one cluster, that exist at a time."""


def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", backend: str = "auto", **kwds: Any
) -> Array:
    """Each row's (b - a) / max(a, b), from -1 to 1, as float64 on the device of X.

    a is the row's mean distance to the others in its cluster, and b to the rows of the nearest
    other cluster. A row alone in its cluster scores 0.

    `metric` is "precomputed", or a name or function that `scipy.spatial.distance.cdist` takes,
    with `kwds` as its parameters. Euclidean, squared Euclidean, cosine and Manhattan distances
    stay on the device. Sparse X takes "euclidean" or "cosine".
    """
    metric = usual_name(metric)
    if is_sparse(X):
        X, backend = X.tocsr(), "cpu"
    else:
        X = as_rows(X)
    with opened(X, backend, X.shape[0] ** 2 * X.shape[1]) as source:
        partition = Partition.of(labels, source.n_rows).scorable()
        if metric == "precomputed":
            _check_precomputed(source)
        return like(silhouettes(source, [partition], metric, kwds)[0, :], X)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    backend: str = "auto",
    **kwds: Any,
) -> float:
    """The mean of `silhouette_samples`. Higher is better.

    The time grows with the square of the rows. `sample_size` scores a random subset instead: for
    the same `random_state`, the one that scikit-learn scores.
    """
    if sample_size is not None:
        X, labels = _subset(X, labels, sample_size, random_state, metric == "precomputed")
    values = silhouette_samples(X, labels, metric=metric, backend=backend, **kwds)
    return float(to_host(values).mean())


def silhouettes(
    source: MemorySource,
    partitions: Sequence[Partition],
    metric: Any = "euclidean",
    options: dict[str, Any] | None = None,
) -> Array:
    """(partitions, n): the rows' silhouettes in each partition, computing each distance once."""
    weights = None if source.weights is None else source.host_weights()
    table = _Table(source.backend, partitions, weights)
    if source.sparse is not None:
        tile = sparse_tile(source.sparse.astype(np.float64), metric, options or {})
        return table.silhouettes(partial(table.sum_tiles, tile, 1))
    if source.backend.name == "cpu" and metric == "euclidean" and not options:
        from gpukmeans.metrics.cpu.pairs import distance_sums  # imports Numba

        layout = table.order, table.codes, table.weights, table.n_clusters
        return table.silhouettes(partial(distance_sums, source.block, *layout))
    tile = dense_tile(source, metric, options or {})
    return table.silhouettes(partial(table.sum_tiles, tile, source.n_features))


class _Table:
    """The rows sorted by cluster, with the clusters of all partitions numbered in one sequence."""

    def __init__(
        self, backend: Backend, partitions: Sequence[Partition], weights: np.ndarray | None
    ) -> None:
        self._backend = backend
        counts = [len(partition.sizes) for partition in partitions]
        self._firsts = np.cumsum([0, *counts], dtype=np.int32)
        self._masses = np.concatenate([partition.masses(weights) for partition in partitions])
        self._sizes = np.concatenate([partition.sizes for partition in partitions])
        codes = np.stack([partition.codes for partition in partitions])
        self.n_clusters = sum(counts)
        self.order = np.lexsort(codes)
        self.codes = np.ascontiguousarray(codes.T[self.order] + self._firsts[:-1])
        self.weights = np.ones(len(self.order)) if weights is None else weights[self.order]

    def silhouettes(self, sums_of: Callable[[slice], Array]) -> Array:
        """`sums_of` gives the (clusters, rows) weighted distance sums of some sorted rows."""
        backend, xp = self._backend, self._backend.xp
        rows_each = max(_SUM_CELLS // self.n_clusters // 256, 1) * 256
        parts = [self._score(sums_of(rows), rows) for rows in slabs(len(self.order), rows_each)]
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return xp.take(xp.concat(parts, axis=1), backend.asarray(places), axis=1)

    def _score(self, sums: Array, rows: slice) -> Array:
        backend, xp = self._backend, self._backend.xp
        codes = self.codes[rows].T
        others = self._masses[codes] - self.weights[rows]
        has_company = (self._sizes[codes] > 1) & (others > 0)
        own = backend.asarray(codes.astype(np.int64))
        a = xp.take_along_axis(sums, own, axis=0) / backend.asarray(
            np.where(has_company, others, 1)
        )
        means = sums / backend.asarray(self._masses[:, None])
        numbers = backend.asarray(np.arange(self.n_clusters)[:, None])
        nearest = []
        for at, (first, stop) in enumerate(zip(self._firsts, self._firsts[1:], strict=False)):
            span = slice(int(first), int(stop))
            is_own = numbers[span, :] == own[at, :]
            nearest.append(xp.min(xp.where(is_own, math.inf, means[span, :]), axis=0))
        b = xp.stack(nearest)
        larger = xp.maximum(a, b)
        is_defined = backend.asarray(has_company) & (larger > 0)
        return xp.where(is_defined, (b - a) / xp.where(is_defined, larger, 1.0), 0.0)

    def sum_tiles(self, tile: Tile, cells_per_row: int, rows: slice) -> Array:
        """The sums for `silhouettes`, on any backend."""
        backend, xp = self._backend, self._backend.xp
        side = min(math.isqrt(TILE_CELLS), 4 * TILE_CELLS // cells_per_row)
        chosen = self.order[rows]
        sums = xp.zeros((self.n_clusters, len(chosen)), dtype=xp.float64, device=backend.device)
        for others in slabs(len(self.order), side):
            codes = self.codes[others]
            # Sorted rows span few clusters, however many there are.
            span = slice(int(codes.min()), int(codes.max()) + 1)
            adder = sum(
                indicators(backend, backend.asarray(column.copy()), span.start, span.stop)
                for column in codes.T
            ) * backend.asarray(self.weights[others])
            for some in slabs(len(chosen), side):
                distances = tile(chosen[some], self.order[others])
                shift = rows.start + some.start - others.start
                if -side < shift < side:  # a row is at no distance from itself, in any metric
                    itself = xp.eye(
                        *distances.shape, k=-shift, dtype=xp.bool, device=backend.device
                    )
                    distances = xp.where(itself, 0.0, distances)
                sums[span, some] += adder @ distances
        return sums


def _check_square(shape: tuple[int, ...]) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"A precomputed distance matrix must be square, not {tuple(shape)}.")


def _check_precomputed(source: MemorySource) -> None:
    xp, n = source.backend.xp, source.n_rows
    _check_square((n, source.n_features))
    noise = 100 * float(np.finfo(np.float32 if source.single else np.float64).eps)
    for rows in slabs(n, TILE_CELLS // n):
        distances = source.take(np.arange(rows.start, rows.stop))
        if xp.any(distances < 0):
            raise ValueError("The precomputed distance matrix contains negative values.")
        if xp.any(xp.reshape(distances, (-1,))[rows.start :: n + 1] > noise):
            raise ValueError(
                "The precomputed distance matrix contains non-zero elements on the diagonal. "
                "Use np.fill_diagonal(X, 0)."
            )


def _subset(X: Any, labels: Any, size: int, random_state: Any, is_square: bool) -> tuple[Any, Any]:
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"sample_size must be a positive integer or None, not {size!r}.")
    X = X.tocsr() if is_sparse(X) else as_rows(X)
    codes = Partition.of(labels, X.shape[0]).codes
    if not isinstance(random_state, np.random.RandomState | np.random.Generator):
        random_state = np.random.RandomState(random_state)
    chosen = random_state.permutation(X.shape[0])[:size]
    if is_square:
        _check_square(X.shape)
        indices = like(chosen, X)
        return X[indices[:, None], indices[None, :]], codes[chosen]
    return take_rows(X, chosen), codes[chosen]
