"""Every variant by name, without scikit-learn: fit one, and apply what it found."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms import minibatch
from gpukmeans.algorithms.balanced import BALANCED, BalancedSettings, fit_balanced
from gpukmeans.algorithms.bisect import BisectSettings, fit_bisecting
from gpukmeans.algorithms.columns import UsedColumns
from gpukmeans.algorithms.feature_weights import Weighted, check_feature_weights
from gpukmeans.algorithms.fit import (
    Clustering,
    Settings,
    check_fits,
    converting_centres,
    expected_work,
    fit,
)
from gpukmeans.algorithms.fitted import Callback, Fitted, labelled
from gpukmeans.algorithms.kernel import KERNEL, KernelSettings, fit_kernel
from gpukmeans.algorithms.measures import Measured
from gpukmeans.algorithms.medians import MEDIANS, fit_medians
from gpukmeans.algorithms.minibatch import MiniBatchSettings, Stream, fit_minibatch
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import KMEANS, Objective
from gpukmeans.algorithms.spherical import SPHERICAL
from gpukmeans.arrays import Array, like
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import Job, select_backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.checks import check_shape
from gpukmeans.sources.groups import first_rows, rounding_noise
from gpukmeans.sources.memory import MemorySource


class Variant(NamedTuple):
    objective: Objective
    fit: Callable[..., Clustering | Fitted] = fit
    """Called with the objective's view of the rows, the settings and a callback."""
    settings: type[Settings] = Settings


VARIANTS = {
    "kmeans": Variant(KMEANS),
    "minibatch": Variant(KMEANS, fit_minibatch, MiniBatchSettings),
    "bisecting": Variant(KMEANS, fit_bisecting, BisectSettings),
    "kmedians": Variant(MEDIANS, fit_medians),
    "spherical": Variant(SPHERICAL),
    "kernel": Variant(KERNEL, fit_kernel, KernelSettings),
    "balanced": Variant(BALANCED, fit_balanced, BalancedSettings),
}
"""The one list of algorithms, for estimators, model files, tables and the command line."""

NEAREST_VARIANTS = [name for name, it in VARIANTS.items() if it.objective.labels_are_nearest]
"""Those for jobs that label their rows from the saved model, as those on files do."""
PARTITIONED = ("kmeans", "spherical")
"""Those that also fit rows in files or on a cluster."""


def fit_variant(
    algorithm: str,
    X: Array,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    feature_weights: Any = None,
    backend: str | Backend = "auto",
    callback: Callback = None,
    **options: Any,
) -> Fitted:
    """`options` are fields of its settings. Centres and labels are in the library of X."""
    if algorithm not in VARIANTS:
        raise ValueError(f"algorithm must be one of {', '.join(VARIANTS)}, not {algorithm!r}.")
    check_shape(X)
    objective = VARIANTS[algorithm].objective
    if feature_weights is not None:
        if algorithm != "kmeans":
            raise ValueError(f"Only kmeans takes feature_weights, not {algorithm}.")
        objective = Weighted(check_feature_weights(feature_weights, X.shape[1]))
    settings = VARIANTS[algorithm].settings(n_clusters, objective=objective, **options)
    work, job = expected_work(X.shape, settings), settings.job(*X.shape)
    if objective in (KMEANS, SPHERICAL) and not is_sparse(X):
        job = job._replace(kind="fit")
    with _opened(algorithm, X, sample_weight, backend, work, job) as source:
        check_fits(source, n_clusters)
        is_seeded = feature_weights is None and not any(map(callable, options.values()))
        if not (is_seeded and (columns := UsedColumns.of(source))):
            return _returned(_fit(algorithm, source, settings, callback), X)
        # The mean variance, which `tol` is a share of, still counts every column.
        settings = replace(settings, tol=settings.tol * float(columns.is_used.mean()))
        callback = converting_centres(callback, columns.widen)
        found = _fit(algorithm, columns.source, settings, callback)
        stream = found.stream and found.stream._replace(centres=columns.widen(found.stream.centres))
        model = replace(found.model, centres=columns.widen(found.model.centres))
        return found._replace(model=model, stream=stream)


def _fit(algorithm: str, source: MemorySource, settings: Settings, callback: Callback) -> Fitted:
    objective = settings.objective
    if callable(init := settings.init):
        settings = replace(settings, init=lambda: objective.to_view(init()))
    callback = converting_centres(callback, objective.from_view)
    found = VARIANTS[algorithm].fit(objective.view(source), settings, callback)
    if isinstance(found, Clustering):
        found = _as_fitted(algorithm, objective, source, found)
    return _on_rows(source, found) if objective is KMEANS else found


def _as_fitted(
    algorithm: str, objective: Objective, source: MemorySource, found: Clustering
) -> Fitted:
    backend, n_iter = source.backend, len(found.history)
    if isinstance(objective, Weighted):
        return objective.finish(source, found)
    if not objective.has_exact_view:
        model = Model(algorithm, objective.from_view(backend.to_host(found.centres)))
        return labelled(objective, model, source, n_iter)
    model = Model(algorithm, backend.asarray(found.centres, source.dtype))
    scores = found.inertia, found.weights, n_iter, backend.name, found.history
    return Fitted(model, found.labels, *scores)


def _on_rows(source: MemorySource, found: Fitted) -> Fitted:
    """If every cluster is copies of one row, that row is its centre, however a mean rounds."""
    noise = rounding_noise(source) * found.weights.sum()
    if found.labels is None or not 0 < found.inertia <= noise:
        return found
    clusters, rows = first_rows(source, found.labels)
    centres = source.backend.to_host(found.model.centres).copy()
    centres[clusters] = rows
    exact = labelled(KMEANS, replace(found.model, centres=centres), source, found.n_iter)
    history = None if found.history is None else np.append(found.history[:-1], 0.0)
    return found if exact.inertia else exact._replace(history=history, stream=found.stream)


def fit_batch(
    algorithm: str,
    stream: Stream | None,
    X: Array,
    settings: MiniBatchSettings,
    sample_weight: Any,
    backend: str | Backend,
) -> Fitted:
    """One mini-batch step on all of X, which starts the stream if there is none."""
    settings = replace(settings, objective=VARIANTS[algorithm].objective)
    work = math.prod(X.shape) * settings.n_clusters
    with _opened(algorithm, X, sample_weight, backend, work) as source:
        return _returned(minibatch.fit_batch(algorithm, stream, source, settings), X)


def measure(model: Model, source: MemorySource) -> Measured:
    return Measured(_objective(model), model, source)


def _objective(model: Model) -> Objective:
    weights = model.feature_weights
    return VARIANTS[model.algorithm].objective if weights is None else Weighted(weights)


@contextmanager
def measuring(
    model: Model, X: Array, sample_weight: Any = None, backend: str | Backend = "auto"
) -> Iterator[Measured]:
    """New rows and a model, on one backend."""
    check_shape(X)
    k, d = model.centres.shape
    if X.shape[1] != d:
        raise ValueError(f"X has {X.shape[1]} features, but the model has {d}.")
    with _opened(model.algorithm, X, sample_weight, backend, X.shape[0] * d * k) as source:
        yield measure(model, source)


def predict(model: Model, X: Array, backend: str | Backend = "auto") -> Array:
    """The label of each row of a 2D array."""
    if X.shape[1:] == model.centres.shape[1:] and X.shape[0] and not is_sparse(X):
        work = X.shape[0] * math.prod(model.centres.shape)
        backend = select_backend(backend, X, work, Job(work, kind="predict"))
        if (labels := _objective(model).predict_unchecked(backend, X, model)) is not None:
            return like(labels, X)
    with measuring(model, X, backend=backend) as measured:
        return like(measured.labels(), X)


def nearest(model: Model, X: Array, backend: str | Backend = "auto") -> tuple[Array, Array]:
    """Each row's label, and its float64 distance to that centre in the variant's own measure."""
    with measuring(model, X, backend=backend) as measured:
        labels, distances = measured.labels_and_distances()
        return like(labels, X), like(distances, X)


@contextmanager
def _opened(
    algorithm: str,
    X: Array,
    weights: Any,
    backend: str | Backend,
    work: float,
    job: Job | None = None,
) -> Iterator[MemorySource]:
    if is_sparse(X) and not VARIANTS[algorithm].objective.takes_sparse:
        raise TypeError(f"Sparse data was passed, but the {algorithm} algorithm needs dense rows.")
    chosen = select_backend(backend, X, work, job)
    with chosen.activate():
        yield MemorySource(chosen, X, weights)


def _returned(found: Fitted, X: Array) -> Fitted:
    model = replace(found.model, centres=like(found.model.centres, X))
    labels = None if found.labels is None else like(found.labels, X)
    return found._replace(model=model, labels=labels)
