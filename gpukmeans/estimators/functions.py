"""scikit-learn's two k-means functions."""

from typing import Any

import numpy as np
from sklearn.utils._param_validation import validate_params

from gpukmeans.algorithms.fit import check_fits
from gpukmeans.algorithms.sampling import Sampler, seeding_size
from gpukmeans.algorithms.seeding import draw_seed, plusplus_rows
from gpukmeans.arrays import Array, like
from gpukmeans.backends.select import select_backend
from gpukmeans.estimators.base import COUNT, RANDOM_STATE
from gpukmeans.estimators.inputs import as_rows
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.sources.memory import MemorySource


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    return_n_iter: bool = False,
    **parameters: Any,
) -> tuple[Any, ...]:
    """Fit `KMeans` with any of its `parameters`.

    Returns the centres, the labels and the inertia; and the number of iterations if asked.
    """
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    found = model.cluster_centers_, model.labels_, model.inertia_
    return (*found, model.n_iter_) if return_n_iter else found


@validate_params(
    {"n_clusters": [COUNT], "random_state": RANDOM_STATE, "n_local_trials": [COUNT, None]},
    prefer_skip_nested_validation=True,
)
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
    """Greedy k-means++: the chosen rows, and their indices.

    Large input is seeded from a weighted sample that keeps small far clusters.

    Each is the best of `n_local_trials` draws, by default 2 + log(n_clusters). `x_squared_norms`
    is not needed, as distances come from differences.
    """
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
        indices = plusplus_rows(sample, n_clusters, [rng], n_local_trials)[0, :]
        if rows is not None:
            indices = chosen.xp.take(chosen.asarray(rows), indices)
        return like(chosen.asarray(source.block.take(indices), source.dtype), X), like(indices, X)
