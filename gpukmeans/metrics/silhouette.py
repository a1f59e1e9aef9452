"""The exact silhouette, a slab of rows at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, like, slabs, to_host
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.backends.tasks import for_each
from gpukmeans.metrics.distances import TILE_CELLS, Tile, tile_for, usual_name
from gpukmeans.metrics.inputs import (
    Partition,
    dense_rows,
    indicators,
    opened,
    take_rows,
)
from gpukmeans.metrics.squares import cosine_sums, square_sums
from gpukmeans.sources.memory import MemorySource

_SUM_CELLS = 1 << 21
"""The most sums, of one row's distances to one cluster, that exist at a time."""
_CACHED_SIDE = 256
_BY_MOMENTS: dict[Any, Any] = {"sqeuclidean": square_sums, "cosine": cosine_sums}


def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", backend: str = "auto", **kwds: Any
) -> Array:
    """Each row's (b - a) / max(a, b), from -1 to 1, as float64 on the device of X.

    a is the row's mean distance to the others in its cluster, and b to the rows of the nearest
    other cluster. A row alone in its cluster scores 0.

    `metric` is "precomputed", or a name or function that `scipy.spatial.distance.cdist` takes,
    with `kwds` as its parameters. Euclidean, squared Euclidean, cosine and Manhattan distances
    stay on the device. Sparse X takes "euclidean" or "cosine". scikit-learn's `n_jobs` is ignored.
    """
    metric = usual_name(metric)
    kwds.pop("n_jobs", None)
    if is_sparse(X):
        if metric not in ("euclidean", "cosine"):
            raise ValueError(f"Sparse X takes the metric 'euclidean' or 'cosine', not {metric!r}.")
        if kwds:
            raise TypeError(f"Sparse X takes no metric parameters, but got {', '.join(kwds)}.")
        X, backend = X.tocsr(), "cpu"
    else:
        X = dense_rows(X)
    partition = Partition.of(labels, X.shape[0]).scorable()
    partners = len(partition.sizes) if metric in _BY_MOMENTS else X.shape[0]
    with opened(X, backend, math.prod(X.shape) * partners) as source:
        table = _Table(source, [partition])
        return like(table.silhouettes(_sums_in(metric, kwds, source, partition, table))[0, :], X)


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

    The time grows with the square of the rows, except for cosine and squared Euclidean distances.
    `sample_size` scores a random subset instead: for the same `random_state`, the one that
    scikit-learn scores.
    """
    if sample_size is not None:
        X, labels = _subset(X, labels, sample_size, random_state, metric == "precomputed")
    values = silhouette_samples(X, labels, metric=metric, backend=backend, **kwds)
    return float(to_host(values).mean())


def silhouettes(source: MemorySource, partitions: Sequence[Partition]) -> Array:
    """(partitions, n): dense weighted rows' Euclidean silhouettes, finding each distance once."""
    table = _Table(source, partitions)
    return table.silhouettes(table.sum_euclidean)


def _sums_in(
    metric: Any,
    options: dict[str, Any],
    source: MemorySource,
    partition: Partition,
    table: "_Table",
) -> Callable[[slice], Array]:
    """The quickest way to a metric's sums, for unweighted rows."""
    if metric in _BY_MOMENTS and not options:
        sums_of = _BY_MOMENTS[metric](source, partition)
        return lambda rows: sums_of(table.order[rows])
    if source.sparse is not None:
        return _sparse_sums(source, table.order, partition.sizes)
    if metric == "euclidean" and not options:
        return table.sum_euclidean
    if metric == "precomputed":
        _check_precomputed(source)
    # A caller's function may not be safe in threads.
    return partial(table.sum_tiles, tile_for(source, metric, options), not callable(metric))


def _sparse_sums(
    source: MemorySource, order: np.ndarray, sizes: np.ndarray
) -> Callable[[slice], Array]:
    from gpukmeans.backends.sparse.pairs import Pairs  # imports Numba

    pairs, starts, n = Pairs(source.rows(order)), sizes.cumsum() - sizes, len(order)

    def sums(rows: slice) -> np.ndarray:
        indices = np.arange(rows.start, rows.stop)
        result = np.empty((len(indices), len(sizes)))

        def fill(some: slice) -> None:
            squares = pairs.squares(indices[some])
            result[some] = np.add.reduceat(np.sqrt(squares, out=squares), starts, axis=1)

        for_each(
            source.backend,
            fill,
            slabs(len(indices), max(_CACHED_SIDE**2 // n, 16)),
            8 * n * len(indices),
        )
        return result.T

    return sums


class _Table:
    """The rows sorted by cluster, with the clusters of all partitions numbered in one sequence."""

    def __init__(self, source: MemorySource, partitions: Sequence[Partition]) -> None:
        self._source, self._backend = source, source.backend
        weights = None if source.weights is None else source.host_weights()
        counts = [len(partition.sizes) for partition in partitions]
        self._firsts = np.cumsum([0, *counts], dtype=np.int32)
        self._masses = np.concatenate([partition.masses(weights) for partition in partitions])
        self._sizes = np.concatenate([partition.sizes for partition in partitions])
        codes = np.stack([partition.codes for partition in partitions])
        self.n_clusters = sum(counts)
        self.order = np.lexsort(codes.astype(np.min_scalar_type(max(counts))))  # radix sorts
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

    def sum_euclidean(self, rows: slice) -> Array:
        if self._backend.name != "cpu":
            return self.sum_tiles(tile_for(self._source, "euclidean", {}), False, rows)
        from gpukmeans.metrics.cpu.pairs import distance_sums  # imports Numba

        layout = self.order, self.codes, self.weights, self.n_clusters
        return distance_sums(self._source.block, *layout, rows)

    def sum_tiles(self, tile: Tile, in_threads: bool, rows: slice) -> Array:
        """The sums for `silhouettes`, on any backend."""
        backend, xp, (n, d) = (
            self._backend,
            self._backend.xp,
            (len(self.order), self._source.n_features),
        )
        side = _CACHED_SIDE if backend.name == "cpu" else math.isqrt(TILE_CELLS)
        chosen = self.order[rows]
        sums = xp.zeros((self.n_clusters, len(chosen)), dtype=xp.float64, device=backend.device)

        def add(some: slice) -> None:
            x = self._source.take(chosen[some])
            for others in slabs(n, min(2 * side, max(4 * TILE_CELLS // d, 256))):
                distances = tile(x, self.order[others])
                shift = rows.start + some.start - others.start
                if -x.shape[0] < shift < 2 * side:  # a row is at no distance from itself
                    itself = xp.eye(
                        *distances.shape, k=-shift, dtype=xp.bool, device=backend.device
                    )
                    distances = xp.where(itself, 0.0, distances)
                span, adder = self._adder(others)
                sums[span, some] += adder @ distances

        parts = slabs(len(chosen), min(side, 4 * TILE_CELLS // d))
        for_each(backend, add, parts, in_threads * 8 * n * len(chosen), uses_blas=True)
        return sums

    def _adder(self, rows: slice) -> tuple[slice, Array]:
        """The few clusters that some sorted rows span, and the matrix that sums into them."""
        backend, codes = self._backend, self.codes[rows]
        first, stop = int(codes.min()), int(codes.max()) + 1
        each = (
            indicators(backend, backend.asarray(column.copy()), first, stop) for column in codes.T
        )
        return slice(first, stop), sum(each) * backend.asarray(self.weights[rows])


def _check_square(shape: tuple[int, ...]) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"A precomputed distance matrix must be square, not {tuple(shape)}.")


def _check_precomputed(source: MemorySource) -> None:
    xp, n = source.backend.xp, source.n_rows
    _check_square((n, source.n_features))
    noise = 100 * float(np.finfo(np.float32 if source.is_float32 else np.float64).eps)

    def check(rows: slice) -> None:
        distances = source.take(np.arange(rows.start, rows.stop))
        if xp.min(distances) < 0:
            raise ValueError("The precomputed distance matrix contains negative values.")
        if xp.any(xp.reshape(distances, (-1,))[rows.start :: n + 1] > noise):
            raise ValueError(
                "The precomputed distance matrix contains non-zero elements on the diagonal. "
                "Use np.fill_diagonal(X, 0)."
            )

    for_each(source.backend, check, slabs(n, TILE_CELLS // 8 // n), n * n)


def _subset(X: Any, labels: Any, size: int, random_state: Any, is_square: bool) -> tuple[Any, Any]:
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"sample_size must be a positive integer or None, not {size!r}.")
    X = X.tocsr() if is_sparse(X) else dense_rows(X)
    codes = Partition.of(labels, X.shape[0]).codes
    if not isinstance(random_state, np.random.RandomState | np.random.Generator):
        random_state = np.random.RandomState(random_state)
    chosen = random_state.permutation(X.shape[0])[:size]
    if is_square:
        _check_square(X.shape)
        indices = like(chosen, X)
        return X[indices[:, None], indices[None, :]], codes[chosen]
    return take_rows(X, chosen), codes[chosen]
