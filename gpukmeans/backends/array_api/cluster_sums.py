"""Sums over the rows of given clusters: what the scores of a clustering are made of."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.protocol import Backend, Memberships
from gpukmeans.backends.tasks import for_each

CANCELLED = 2.0**-18
"""|a|^2 + |b|^2 - 2ab has lost too many digits when it is below this share of |a|^2 + |b|^2."""
_TILE_CELLS = 1 << 20
_CACHED_SIDE = 256


def cluster_moments(block: Any, labels: Array, anchors: Array, shifts: Array) -> np.ndarray:
    """`Block.cluster_moments`"""
    backend, xp, (k, d) = block.backend, block.xp, anchors.shape
    labels, anchors, shifts = map(backend.asarray, (labels, anchors, shifts))
    total = 0.0
    for rows in block.slabs(max(k, d)):
        own = labels[rows]
        offsets = block.read(rows) - xp.take(anchors, own, axis=0) - xp.take(shifts, own, axis=0)
        squares = xp.sum(offsets**2, axis=1, keepdims=True)
        terms = xp.concat([offsets, xp.sqrt(squares), squares], axis=1)
        total += block.weigh(_indicators(backend, own, 0, k), rows) @ terms
    return backend.to_host(total)


def distance_sums(
    backend: Backend,
    members: Memberships,
    rows: slice,
    n_features: int,
    take: Callable[[np.ndarray], Array],
    between: Callable[[Array, np.ndarray], Array],
    in_threads: bool = True,
) -> Array:
    """`Block.distance_sums` for any distance, a tile at a time.

    `between(take(some), others)` gives the (others, some) distances for two arrays of indices.
    """
    xp, n, chosen = backend.xp, len(members.order), members.order[rows]
    side = _CACHED_SIDE if xp is np else math.isqrt(_TILE_CELLS)
    most_rows = 4 * _TILE_CELLS // n_features
    sums = xp.zeros((members.n_clusters, len(chosen)), dtype=xp.float64, device=backend.device)

    def add(some: slice) -> None:
        x = take(chosen[some])
        for others in slabs(n, min(2 * side, max(most_rows, 256))):
            distances = between(x, members.order[others])
            shift = rows.start + some.start - others.start
            if -x.shape[0] < shift < 2 * side:  # a row is at no distance from itself
                itself = xp.eye(*distances.shape, k=-shift, dtype=xp.bool, device=backend.device)
                distances = xp.where(itself, 0.0, distances)
            clusters = members.clusters[others]
            first, stop = int(clusters.min()), int(clusters.max()) + 1
            adder = sum(
                _indicators(backend, backend.asarray(labels.copy()), first, stop)
                for labels in clusters.T
            )
            sums[first:stop, some] += (adder * backend.asarray(members.weights[others])) @ distances

    parts = slabs(len(chosen), min(side, most_rows))
    for_each(backend, add, parts, in_threads * 8 * n * len(chosen), uses_blas=True)
    return sums


def euclidean(xp: Any, some: Array, others: Array) -> Array:
    """(others, some): a matrix product about the mean of `some`, redone where it cancels."""
    origin = xp.mean(some, axis=0)
    a, b = some - origin, others - origin
    norms = xp.sum(b**2, axis=1, keepdims=True) + xp.sum(a**2, axis=1)
    squares = b @ (-2 * a).T
    squares += norms
    unsure = squares < CANCELLED * norms
    other, one = xp.nonzero(unsure)
    gaps = (
        xp.take(others, other[part], axis=0) - xp.take(some, one[part], axis=0)
        for part in slabs(one.shape[0], _TILE_CELLS // some.shape[1])
    )
    if again := [xp.sum(gap**2, axis=1) for gap in gaps]:
        squares[unsure] = xp.concat(again)
    return xp.sqrt(squares)


def _indicators(backend: Backend, labels: Array, first: int, stop: int) -> Array:
    """(stop - first, rows): 1 where a row is in that cluster. Multiplying by it sums by cluster,
    and unlike differences of a running sum, lets no far row spoil another cluster's total."""
    xp = backend.xp
    numbers = xp.arange(first, stop, dtype=labels.dtype, device=backend.device)
    return xp.astype(numbers[:, None] == labels, xp.float64)
