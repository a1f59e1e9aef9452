"""The quickest way to each metric's sums of distances from rows to clusters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.array_api.cluster_sums import distance_sums
from gpukmeans.backends.protocol import Memberships
from gpukmeans.backends.tasks import for_each
from gpukmeans.metrics.inputs import EncodedLabels
from gpukmeans.metrics.squares import cosine_sums, square_sums
from gpukmeans.sources.memory import MemorySource

_ALIASES = {"l2": "euclidean", "l1": "cityblock", "manhattan": "cityblock"}
_NEEDS_ALL_ROWS = {"seuclidean": "V", "mahalanobis": "VI"}
_OF_BOOLEANS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
"""SciPy gives some of these another meaning for numbers."""
_SLAB_CELLS = 1 << 17


def usual_name(metric: Any) -> Any:
    return _ALIASES.get(metric, metric)


def sums_in_metric(
    source: MemorySource, encoded: EncodedLabels, metric: Any, options: dict[str, Any]
) -> Callable[[Memberships, slice], Array]:
    """`Block.distance_sums` in this metric, for unweighted rows."""
    backend = source.backend
    match None if options else metric:
        case "euclidean":
            return source.block.distance_sums
        case "cityblock":
            return backend.open_manhattan(source.X, None).distance_sums
        case "sqeuclidean" | "cosine":
            sums = (cosine_sums if metric == "cosine" else square_sums)(source, encoded)
            return lambda members, rows: sums(members.order[rows])
    if metric == "precomputed":
        _check_precomputed(source)
    elif metric in _NEEDS_ALL_ROWS and _NEEDS_ALL_ROWS[metric] not in options:
        raise ValueError(f"metric={metric!r} needs its {_NEEDS_ALL_ROWS[metric]} parameter.")

    def between(some: Array, others: np.ndarray) -> Array:
        if metric == "precomputed":
            return backend.xp.take(some, backend.asarray(others), axis=1).T
        pair = map(backend.to_host, (some, source.take(others)))
        return backend.asarray(_through_scipy(*pair, metric=metric, options=options).T)

    tiles = source.n_features, source.take, between
    # A caller's function may not be safe in threads.
    return lambda members, rows: distance_sums(backend, members, rows, *tiles, not callable(metric))


def _through_scipy(*pair: np.ndarray, metric: Any, options: dict[str, Any]) -> np.ndarray:
    from scipy.spatial.distance import cdist

    distances = cdist(*(x != 0 if metric in _OF_BOOLEANS else x for x in pair), metric, **options)
    if not np.isfinite(distances).all():
        raise ValueError(f"metric={metric!r} is not a finite number for some pair of rows.")
    return distances


def check_square(shape: tuple[int, ...]) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"A precomputed distance matrix must be square, not {tuple(shape)}.")


def _check_precomputed(source: MemorySource) -> None:
    xp, n = source.backend.xp, source.n_rows
    check_square((n, source.n_features))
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

    for_each(source.backend, check, slabs(n, _SLAB_CELLS // n), n * n)
