"""The exact silhouette, a slab of rows at a time.

Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster analysis",
J. Computational and Applied Mathematics 20, 1987.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, like, slabs, to_host
from gpukmeans.backends.protocol import Backend, Memberships
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.metrics.distances import check_square, sums_in_metric, usual_name
from gpukmeans.metrics.inputs import EncodedLabels, dense_rows, opened, take_rows
from gpukmeans.sources.memory import MemorySource

_SUM_CELLS = 1 << 21
"""The most sums, of one row's distances to one cluster, that exist at a time."""


def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", backend: str | Backend = "auto", **kwds: Any
) -> Array:
    """Each row's (b - a) / max(a, b), from -1 to 1, as float64 on the device of X.

    a is the row's mean distance to the others in its cluster, and b to the rows of the nearest
    other cluster. A row alone in its cluster scores 0. No matrix of all distances is made.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
    metric : str or callable, default="euclidean"
        "precomputed", or a name or function that `scipy.spatial.distance.cdist` takes. Euclidean,
        squared Euclidean, cosine and Manhattan distances stay on the device. Sparse X takes
        "euclidean" or "cosine".
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"
    **kwds
        The metric's parameters. scikit-learn's `n_jobs` is ignored.

    Returns
    -------
    array of shape (n_samples,)

    Examples
    --------
    >>> from gpukmeans import metrics
    >>> metrics.silhouette_samples([[0], [1], [5]], [0, 0, 1])
    array([0.8 , 0.75, 0.  ])
    """
    metric = usual_name(metric)
    kwds.pop("n_jobs", None)
    if is_sparse(X):
        if metric not in ("euclidean", "cosine"):
            raise ValueError(f"Sparse X takes the metric 'euclidean' or 'cosine', not {metric!r}.")
        if kwds:
            raise TypeError(f"Sparse X takes no metric parameters, but got {', '.join(kwds)}.")
        X, backend = X.tocsr(), "auto" if backend == "cuda" else backend
    else:
        X = dense_rows(X)
    encoded = EncodedLabels.of(labels, X.shape[0]).scorable()
    partners = len(encoded.sizes) if metric in ("sqeuclidean", "cosine") else X.shape[0]
    with opened(X, backend, math.prod(X.shape) * partners) as source:
        sums = sums_in_metric(source, encoded, metric, kwds)
        return like(silhouettes(source, [encoded], sums)[0, :], X)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    backend: str | Backend = "auto",
    **kwds: Any,
) -> float:
    """The mean of `silhouette_samples`. Higher is better.

    The time grows with the square of the rows, except for cosine and squared Euclidean distances.

    Parameters
    ----------
    X, labels, metric, backend, **kwds
        As for `silhouette_samples`.
    sample_size : int or None, default=None
        Score a random subset of this many rows.
    random_state : int, RandomState, Generator or None, default=None
        The same one gives the subset that scikit-learn scores.

    Returns
    -------
    float

    Examples
    --------
    >>> from gpukmeans import metrics
    >>> round(metrics.silhouette_score([[0], [1], [5]], [0, 0, 1]), 3)
    0.517
    """
    if sample_size is not None:
        X, labels = _subset(X, labels, sample_size, random_state, metric == "precomputed")
    values = silhouette_samples(X, labels, metric=metric, backend=backend, **kwds)
    return float(to_host(values).mean())


def silhouettes(
    source: MemorySource,
    labellings: Sequence[EncodedLabels],
    distance_sums: Callable[[Memberships, slice], Array] | None = None,
) -> Array:
    """(labellings, n): the weighted rows' silhouettes, from one pass over their distances."""
    backend, xp, weights = source.backend, source.backend.xp, source.host_weights()
    counts = [len(encoded.sizes) for encoded in labellings]
    firsts = np.cumsum([0, *counts], dtype=np.int32)
    masses = np.concatenate([encoded.masses(weights) for encoded in labellings])
    sizes = np.concatenate([encoded.sizes for encoded in labellings])
    codes = np.stack([encoded.codes for encoded in labellings])
    order = np.lexsort(codes.astype(np.min_scalar_type(max(counts))))  # radix sorts
    clusters = np.ascontiguousarray(codes.T[order] + firsts[:-1])
    members = Memberships(order, clusters, weights[order], len(sizes))
    numbers = backend.asarray(np.arange(len(sizes))[:, None])

    def score(rows: slice) -> Array:
        sums = (distance_sums or source.block.distance_sums)(members, rows)
        own = clusters[rows].T.astype(np.int64)
        others = masses[own] - members.weights[rows]
        has_company = (sizes[own] > 1) & (others > 0)
        own, others = backend.asarray(own), backend.asarray(np.where(has_company, others, 1))
        a = xp.take_along_axis(sums, own, axis=0) / others
        means, nearest = sums / backend.asarray(masses[:, None]), []
        for at, span in enumerate(map(slice, firsts.tolist(), firsts[1:].tolist())):
            is_own = numbers[span, :] == own[at, :]
            nearest.append(xp.min(xp.where(is_own, math.inf, means[span, :]), axis=0))
        b = xp.stack(nearest)
        larger = xp.maximum(a, b)
        is_defined = backend.asarray(has_company) & (larger > 0)
        return xp.where(is_defined, (b - a) / xp.where(is_defined, larger, 1.0), 0.0)

    parts = map(score, slabs(len(order), max(_SUM_CELLS // len(sizes) // 256, 1) * 256))
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return xp.take(xp.concat(list(parts), axis=1), backend.asarray(places), axis=1)


def _subset(X: Any, labels: Any, size: int, random_state: Any, is_square: bool) -> tuple[Any, Any]:
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"sample_size must be a positive integer or None, not {size!r}.")
    X = X.tocsr() if is_sparse(X) else dense_rows(X)
    codes = EncodedLabels.of(labels, X.shape[0]).codes
    if not isinstance(random_state, np.random.RandomState | np.random.Generator):
        # None is NumPy's global generator, as in scikit-learn.
        random_state = np.random if random_state is None else np.random.RandomState(random_state)
    chosen = random_state.permutation(X.shape[0])[:size]
    if is_square:
        check_square(X.shape)
        indices = like(chosen, X)
        return X[indices[:, None], indices[None, :]], codes[chosen]
    return take_rows(X, chosen), codes[chosen]
