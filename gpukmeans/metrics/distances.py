"""Tiles of float64 distances between rows, for the metrics that must visit every pair."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.protocol import Backend
from gpukmeans.sources.memory import MemorySource

Tile: TypeAlias = Callable[[Array, np.ndarray], Array]
"""The distances from some float64 rows to those at other indices: (len(others), len(some))."""

CANCELLED = 2.0**-18
"""|a|^2 + |b|^2 - 2ab has lost too many digits when it is below this share of |a|^2 + |b|^2."""
TILE_CELLS = 1 << 20

_ALIASES = {"l2": "euclidean", "l1": "cityblock", "manhattan": "cityblock"}
_NEEDS_ALL_ROWS = {"seuclidean": "V", "mahalanobis": "VI"}
_OF_BOOLEANS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
"""SciPy gives some of these another meaning for numbers."""


def usual_name(metric: Any) -> Any:
    return _ALIASES.get(metric, metric)


def tile_for(source: MemorySource, metric: Any, options: dict[str, Any]) -> Tile:
    backend = source.backend
    if metric == "precomputed":
        return lambda some, others: backend.xp.take(some, backend.asarray(others), axis=1).T
    between: Callable[[Backend, Array, Array], Array]
    if options or metric not in _ON_DEVICE:
        if metric in _NEEDS_ALL_ROWS and _NEEDS_ALL_ROWS[metric] not in options:
            raise ValueError(f"metric={metric!r} needs its {_NEEDS_ALL_ROWS[metric]} parameter.")
        between = partial(_through_scipy, metric, options)
    else:
        between = _ON_DEVICE[metric]
    return lambda some, others: between(backend, some, source.take(others))


def _euclidean(backend: Backend, some: Array, others: Array) -> Array:
    """A matrix product about the mean of `some`; pairs that it cancels are done directly."""
    xp = backend.xp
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
    return xp.sqrt(squares)


def _cityblock(backend: Backend, some: Array, others: Array) -> Array:
    return backend.open_manhattan(others, None).pairwise(some, backend.xp.float64)


def _through_scipy(
    metric: Any, options: dict[str, Any], backend: Backend, some: Array, others: Array
) -> Array:
    from scipy.spatial.distance import cdist

    pair = [
        backend.to_host(rows != 0 if metric in _OF_BOOLEANS else rows) for rows in (some, others)
    ]
    distances = cdist(*pair, metric, **options)
    if not np.isfinite(distances).all():
        raise ValueError(f"metric={metric!r} is not a finite number for some pair of rows.")
    return backend.asarray(distances.T)


_ON_DEVICE = {"euclidean": _euclidean, "cityblock": _cityblock}
