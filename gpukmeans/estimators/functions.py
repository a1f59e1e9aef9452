"""scikit-learn's two k-means functions."""

from typing import Any

import numpy as np

from gpukmeans.algorithms.fit import check_fits
from gpukmeans.algorithms.sampling import Sampler, seeding_size
from gpukmeans.algorithms.seeding import draw_seed, plusplus_rows
from gpukmeans.arrays import Array, like
from gpukmeans.backends.select import select_backend
from gpukmeans.estimators.batched import fit_problems
from gpukmeans.estimators.inputs import as_rows
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.validation import (
    COUNT,
    RANDOM_STATE,
    check_parameters,
)
from gpukmeans.sources.memory import MemorySource


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    return_n_iter: bool = False,
    **parameters: Any,
) -> tuple[Any, ...]:
    """Fit `KMeans` to one set of rows, or to many of the same shape at once.

    Parameters
    ----------
    X : array of shape (n_samples, n_features) or (n_problems, n_samples, n_features)
        With three axes, each problem gets its own clusters, and results gain that first axis.
    n_clusters : int
    sample_weight : array of shape (n_samples,) or (n_problems, n_samples), default=None
    return_n_iter : bool, default=False
        Not for many problems.
    **parameters
        Those of `KMeans`. Many problems take `init`, `n_init`, `max_iter`, `random_state`,
        `refine`, `effort` and `backend`. Their `init` may be an array of shape (n_problems,
        n_clusters, n_features), from which Lloyd's algorithm runs until no label changes.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    labels : array of shape (n_samples,)
    inertia : float
    n_iter : int
        Only if asked for.

    Examples
    --------
    >>> from gpukmeans import k_means
    >>> centers, labels, inertia = k_means([[[0], [2], [9]], [[5], [5], [6]]], 2)
    >>> centers.tolist(), labels.tolist(), inertia.tolist()
    ([[[1.0], [9.0]], [[5.0], [6.0]]], [[0, 0, 1], [0, 0, 1]], [2.0, 0.0])
    """
    model = KMeans(n_clusters, **parameters)
    if len(X.shape if hasattr(X, "shape") else np.shape(X)) == 3:
        return fit_problems(
            model, X, sample_weight, [*parameters, *["return_n_iter"] * return_n_iter]
        )
    model.fit(X, sample_weight=sample_weight)
    found = model.cluster_centers_, model.labels_, model.inertia_
    return (*found, model.n_iter_) if return_n_iter else found


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    backend: str = "auto",
) -> tuple[Array, Array]:
    """Choose rows as first centres, by greedy k-means++.

    Large input is seeded from a weighted sample that keeps small far clusters.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array of shape (n_samples,), default=None
    x_squared_norms : array of shape (n_samples,), default=None
        Not needed, as distances come from differences.
    random_state, backend
        As for `KMeans`.
    n_local_trials : int, default=None
        Each centre is the best of this many draws. None is 2 + log(n_clusters).

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    indices : array of shape (n_clusters,)
        Where they are in X.

    Examples
    --------
    >>> from gpukmeans import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0], [0], [9]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0], [9.0]]
    """
    constraints = {
        "n_clusters": [COUNT],
        "random_state": RANDOM_STATE,
        "n_local_trials": [COUNT, None],
    }
    check_parameters(constraints, locals(), "kmeans_plusplus")
    X = as_rows(X)
    if x_squared_norms is not None and len(x_squared_norms) != X.shape[0]:
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length "
            f"of n_samples {X.shape[0]}."
        )
    rng = np.random.default_rng(draw_seed(random_state))
    chosen = select_backend(backend, X, 4 * X.shape[0] * X.shape[1] * n_clusters)
    with chosen.activate():
        source = MemorySource(chosen, X, sample_weight)
        check_fits(source, n_clusters)
        sample, rows, size = source, None, seeding_size(n_clusters)
        if source.n_rows > 2 * size:
            rows, weights = Sampler(source, n_clusters, rng).summary_rows(size)
            sample = source.subset(rows, weights)
        indices = plusplus_rows(sample, n_clusters, 1, rng, n_local_trials)[0, :]
        if rows is not None:
            indices = chosen.xp.take(chosen.asarray(rows), indices)
        return like(chosen.asarray(source.block.take(indices), source.dtype), X), like(indices, X)
