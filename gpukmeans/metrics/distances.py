"""Tiles of float64 distances between rows, in each metric that the silhouette accepts."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.sources.memory import MemorySource

Tile: TypeAlias = Callable[[np.ndarray, np.ndarray], Array]
"""The distances from the rows at some indices to those at others: (len(others), len(some))."""

CANCELLED = 2.0**-18
"""|a|^2 + |b|^2 - 2ab has lost too many digits when it is below this share of |a|^2 + |b|^2."""
TILE_CELLS = 1 << 20

_ALIASES = {"l2": "euclidean", "l1": "cityblock", "manhattan": "cityblock"}
_NEEDS_ALL_ROWS = {"seuclidean": "V", "mahalanobis": "VI"}


def usual_name(metric: Any) -> Any:
    return _ALIASES.get(metric, metric)


def dense_tile(source: MemorySource, metric: Any, options: dict[str, Any]) -> Tile:
    xp = source.backend.xp
    if metric == "precomputed":
        return lambda some, others: (
            xp.take(source.take(some), source.backend.asarray(others), axis=1).T
        )
    between: Callable[[Array, Array], Array]
    if options or metric not in _ON_DEVICE or (metric == "cityblock" and xp is np):
        if metric in _NEEDS_ALL_ROWS and _NEEDS_ALL_ROWS[metric] not in options:
            raise ValueError(f"metric={metric!r} needs its {_NEEDS_ALL_ROWS[metric]} parameter.")
        between = partial(_through_scipy, source, metric, options)
    else:
        between = partial(_ON_DEVICE[metric], xp)
    return lambda some, others: between(source.take(some), source.take(others))


def sparse_tile(X: Any, metric: Any, options: dict[str, Any]) -> Tile:
    """For a float64 CSR matrix."""
    if metric not in ("euclidean", "cosine"):
        raise ValueError(f"Sparse X takes the metric 'euclidean' or 'cosine', not {metric!r}.")
    if options:
        raise TypeError(f"Sparse X takes no metric parameters, but got {', '.join(options)}.")
    norms = np.asarray(X.multiply(X).sum(axis=1)).ravel()
    lengths = np.sqrt(np.where(norms > 0, norms, 1.0))

    def tile(some: np.ndarray, others: np.ndarray) -> np.ndarray:
        dots = (X[others] @ X[some].T).toarray()
        if metric == "cosine":
            return np.maximum(1 - dots / lengths[others, None] / lengths[some], 0)
        both = norms[others, None] + norms[some]
        squares = both - 2 * dots
        other, one = np.nonzero(squares < CANCELLED * both)
        for part in slabs(len(one), TILE_CELLS * X.shape[0] // (X.nnz + X.shape[0])):
            gaps = X[others[other[part]]] - X[some[one[part]]]
            squares[other[part], one[part]] = np.asarray(gaps.multiply(gaps).sum(axis=1)).ravel()
        return np.sqrt(squares)

    return tile


def _squared(xp: Any, some: Array, others: Array) -> Array:
    """A matrix product about the mean of `some`; pairs that it cancels are done directly."""
    origin = xp.mean(some, axis=0)
    a, b = some - origin, others - origin
    norms = xp.sum(b**2, axis=1, keepdims=True) + xp.sum(a**2, axis=1)
    squares = b @ (-2 * a).T
    squares += norms
    unsure = squares < CANCELLED * norms
    other, one = xp.nonzero(unsure)
    again = [
        xp.sum(
            (xp.take(others, other[part], axis=0) - xp.take(some, one[part], axis=0)) ** 2, axis=1
        )
        for part in slabs(one.shape[0], TILE_CELLS // some.shape[1])
    ]
    if again:
        squares[unsure] = xp.concat(again)
    return squares


def _cosine(xp: Any, some: Array, others: Array) -> Array:
    """Half the squared distance between unit rows, which keeps small angles accurate."""
    a, b = (xp.sqrt(xp.sum(rows**2, axis=1, keepdims=True)) for rows in (some, others))
    squares = _squared(xp, some / xp.where(a > 0, a, 1.0), others / xp.where(b > 0, b, 1.0))
    return xp.where((b > 0) & (a.T > 0), squares / 2, 1.0)


def _cityblock(xp: Any, some: Array, others: Array) -> Array:
    return sum(xp.abs(others[:, at, None] - some[:, at]) for at in range(some.shape[1]))


def _through_scipy(
    source: MemorySource, metric: Any, options: dict[str, Any], some: Array, others: Array
) -> Array:
    from scipy.spatial.distance import cdist

    to_host = source.backend.to_host
    distances = cdist(to_host(some), to_host(others), metric, **options)
    if not np.isfinite(distances).all():
        raise ValueError(f"metric={metric!r} is not a finite number for some pair of rows.")
    return source.backend.asarray(distances.T)


_ON_DEVICE: dict[str, Callable[[Any, Array, Array], Array]] = {
    "euclidean": lambda xp, some, others: xp.sqrt(_squared(xp, some, others)),
    "sqeuclidean": _squared,
    "cosine": _cosine,
    "cityblock": _cityblock,
}
