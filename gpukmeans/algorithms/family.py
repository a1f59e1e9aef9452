"""The whole family by name, without scikit-learn: fit a member, and apply what it found."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms.fit import Iteration, Settings, expected_work, fit
from gpukmeans.algorithms.model import Model
from gpukmeans.arrays import Array, like
from gpukmeans.backends.select import select_backend
from gpukmeans.sources.memory import MemorySource


class Fitted(NamedTuple):
    """The model's centres and the labels are in the library and on the device of X."""

    model: Model
    labels: Array
    inertia: float
    """The weighted sum of what the member minimises."""
    weights: np.ndarray
    """(k,) the weight of each cluster: zero for an empty one."""
    n_iter: int
    backend: str


def fit_member(
    algorithm: str,
    X: Array,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    seed: int = 0,
    backend: str = "auto",
    callback: Callable[[Iteration], object] | None = None,
    **options: Any,
) -> Fitted:
    """Fit one of `model.ALGORITHMS`. `options` are fields of its settings."""
    if algorithm != "kmeans":
        raise ValueError(f"algorithm must be kmeans, not {algorithm!r}.")
    settings = Settings(n_clusters, seed=seed, **options)
    chosen = select_backend(backend, X, expected_work(X.shape, settings))
    with chosen.activate():
        source = MemorySource(chosen, X, sample_weight)
        found = fit(source, settings, callback)
        dtype = chosen.xp.float32 if source.single else chosen.xp.float64
        model = Model(algorithm, like(chosen.asarray(found.centres, dtype), X))
        labels = like(found.labels, X)
    return Fitted(model, labels, found.inertia, found.weights, len(found.history), chosen.name)


def nearest(model: Model, X: Array, backend: str = "auto") -> tuple[Array, Array]:
    """Each row's label, and its float64 distance to that centre in the member's own measure."""
    chosen = select_backend(backend, X, X.shape[0] * X.shape[1] * model.centres.shape[0])
    with chosen.activate():
        source, centres = MemorySource(chosen, X), chosen.asarray(model.centres, chosen.xp.float64)
        labels = source.block.assign(centres)
        squares = source.block.distances(centres, labels, slice(0, source.n_rows))
        return like(labels, X), like(chosen.xp.sqrt(squares), X)
