"""Every variant by name, without scikit-learn: fit a variant, and apply what it found."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms import minibatch
from gpukmeans.algorithms.bisect import BisectSettings, fit_bisecting
from gpukmeans.algorithms.columns import UsedColumns
from gpukmeans.algorithms.feature_weights import check_feature_weights, fit_weighted
from gpukmeans.algorithms.fit import (
    Clustering,
    Iteration,
    Settings,
    check_fits,
    converting_centres,
    expected_work,
    fit,
)
from gpukmeans.algorithms.kernel import KernelSettings, fit_kernel
from gpukmeans.algorithms.measures import Measured, open_rows
from gpukmeans.algorithms.medians import fit_medians
from gpukmeans.algorithms.minibatch import MiniBatchSettings, Stream
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.spherical import directions, fit_spherical
from gpukmeans.arrays import Array, like
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import select_backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.checks import check_shape
from gpukmeans.sources.groups import cluster_means, cluster_weights
from gpukmeans.sources.memory import MemorySource

Callback = Callable[[Iteration], object] | None


class Fitted(NamedTuple):
    """The model's centres and the labels are in the library and on the device of X."""

    model: Model
    labels: Array
    """None for a mini-batch fit that was asked not to compute them."""
    inertia: float
    """The weighted sum of what the variant minimises."""
    weights: np.ndarray
    """(k,) the weight of each cluster: zero for an empty one."""
    n_iter: int
    backend: str
    history: np.ndarray | None = None
    """For "kmeans", the inertia after each iteration."""
    stream: Stream | None = None
    """For "minibatch", what `fit_batch` goes on from."""


def choose_backend(name: str, X: Array, work: float) -> Backend:
    if not is_sparse(X):
        return select_backend(name, X, work)
    if name not in ("auto", "cpu"):
        raise ValueError(f"Sparse rows run on the cpu backend only, but backend is {name!r}.")
    from gpukmeans.backends.cpu.backend import CpuBackend

    return CpuBackend()


def fit_variant(
    algorithm: str,
    X: Array,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    feature_weights: Any = None,
    seed: int = 0,
    backend: str = "auto",
    callback: Callback = None,
    **options: Any,
) -> Fitted:
    """Fit one of `model.ALGORITHMS`. `options` are fields of its settings."""
    if algorithm not in _VARIANTS:
        raise ValueError(f"algorithm must be one of {', '.join(_VARIANTS)}, not {algorithm!r}.")
    if feature_weights is not None and algorithm != "kmeans":
        raise ValueError(f"Only kmeans takes feature_weights, not {algorithm}.")
    check_shape(X)
    settings_type, fit_it = _VARIANTS[algorithm]
    settings = settings_type(n_clusters, seed=seed, **options)
    chosen = choose_backend(backend, X, expected_work(X.shape, settings))
    with chosen.activate():
        source = open_rows(algorithm, chosen, X, sample_weight)
        check_fits(source, n_clusters)
        if feature_weights is not None:
            return _returned(_weighted(source, settings, callback, feature_weights), X)
        is_seeded = not any(map(callable, options.values()))
        if is_seeded and (columns := UsedColumns.of(source)):
            return _narrowed(fit_it, columns, settings, callback)
        return _returned(fit_it(source, settings, callback), X)


def fit_batch(
    stream: Stream | None, X: Array, settings: MiniBatchSettings, sample_weight: Any, backend: str
) -> Fitted:
    """One mini-batch step on all of X, which starts the stream if there is none."""
    chosen = choose_backend(backend, X, math.prod(X.shape) * settings.n_clusters)
    with chosen.activate():
        batch = MemorySource(chosen, X, sample_weight)
        if stream is None:
            check_fits(batch, settings.n_clusters)
            stream = Stream.at(minibatch.first_centres(batch, settings), callable(settings.init))
        stream, cost = minibatch.learn_in_order(stream, batch, settings)
        return _returned(_streamed(batch, settings, stream, cost * batch.total_weight()), X)


@contextmanager
def measuring(
    model: Model, X: Array, sample_weight: Any = None, backend: str = "auto"
) -> Iterator[Measured]:
    """New rows and a model, on one backend."""
    check_shape(X)
    k, d = model.centres.shape
    if X.shape[1] != d:
        raise ValueError(f"X has {X.shape[1]} features, but the model has {d}.")
    chosen = choose_backend(backend, X, X.shape[0] * d * k)
    with chosen.activate():
        yield Measured(model, open_rows(model.algorithm, chosen, X, sample_weight))


def nearest(model: Model, X: Array, backend: str = "auto") -> tuple[Array, Array]:
    """Each row's label, and its float64 distance to that centre in the variant's own measure."""
    with measuring(model, X, backend=backend) as measured:
        labels, distances = measured.labels_and_distances()
        return like(labels, X), like(distances, X)


def _returned(found: Fitted, X: Array) -> Fitted:
    model = replace(found.model, centres=like(found.model.centres, X))
    return found._replace(
        model=model, labels=None if found.labels is None else like(found.labels, X)
    )


def _model(algorithm: str, source: MemorySource, centres: Array, **more: Any) -> Model:
    return Model(algorithm, source.backend.asarray(centres, source.dtype), **more)


def _as_found(algorithm: str, source: MemorySource, found: Clustering) -> Fitted:
    model, name = _model(algorithm, source, found.centres), source.backend.name
    return Fitted(model, found.labels, found.inertia, found.weights, len(found.history), name)


def _relabelled(model: Model, source: MemorySource, n_iter: int) -> Fitted:
    """Labels and inertia as `predict` and `score` give them, after a fit on other rows."""
    labels, inertia = Measured(model, source).labels_and_inertia()
    weights = cluster_weights(source, labels, model.centres.shape[0])
    return Fitted(model, labels, inertia, weights, n_iter, source.backend.name)


def _kmeans(source: MemorySource, settings: Settings, callback: Callback) -> Fitted:
    found = fit(source, settings, callback)
    return _as_found("kmeans", source, found)._replace(history=found.history)


def _weighted(source: MemorySource, settings: Settings, callback: Callback, given: Any) -> Fitted:
    weights = check_feature_weights(given, source.n_features)
    found = fit_weighted(source, settings, callback, weights)
    model = _model("kmeans", source, found.centres, feature_weights=weights)
    result = _relabelled(model, source, len(found.history))
    return result._replace(history=np.append(found.history[:-1], result.inertia))


def _narrowed(
    fit_it: Callable[..., Fitted], columns: UsedColumns, settings: Settings, callback: Callback
) -> Fitted:
    # The mean variance, which `tol` is a share of, still counts every column.
    settings = replace(settings, tol=settings.tol * float(columns.is_used.mean()))
    found = fit_it(columns.source, settings, converting_centres(callback, columns.widen))
    stream = found.stream and found.stream._replace(centres=columns.widen(found.stream.centres))
    model = replace(found.model, centres=columns.widen(found.model.centres))
    return found._replace(model=model, stream=stream)


def _minibatch(source: MemorySource, settings: MiniBatchSettings, callback: Callback) -> Fitted:
    return _streamed(source, settings, *minibatch.fit_minibatch(source, settings, callback))


def _streamed(
    source: MemorySource, settings: MiniBatchSettings, stream: Stream, estimate: float
) -> Fitted:
    model = _model("minibatch", source, stream.centres)
    n_iter = math.ceil(stream.n_steps * min(settings.batch_size, source.n_rows) / source.n_rows)
    if settings.compute_labels:
        return _relabelled(model, source, n_iter)._replace(stream=stream)
    return Fitted(
        model, None, float(estimate), stream.counts, n_iter, source.backend.name, None, stream
    )


def _bisecting(source: MemorySource, settings: BisectSettings, callback: Callback) -> Fitted:
    return _as_found("bisecting", source, fit_bisecting(source, settings, callback))


def _medians(source: MemorySource, settings: Settings, callback: Callback) -> Fitted:
    found = fit_medians(source, settings, callback)
    weights = cluster_weights(source, found.labels, settings.n_clusters)
    return _as_found("kmedians", source, found._replace(weights=weights))


def _spherical(source: MemorySource, settings: Settings, callback: Callback) -> Fitted:
    if callable(init := settings.init):
        settings = replace(settings, init=lambda: directions(init()))
    found = fit_spherical(source, settings, callback)
    model = _model("spherical", source, directions(source.backend.to_host(found.centres)))
    return _relabelled(model, source, len(found.history))


def _kernel(source: MemorySource, settings: KernelSettings, callback: Callback) -> Fitted:
    centres, found = fit_kernel(source, settings, callback)
    stand_ins = centres.landmarks[centres.coefficients.argmax(axis=0)]
    model = _model("kernel", source, stand_ins, kernel_centres=centres)
    result = _relabelled(model, source, len(found.history))
    means = cluster_means(source, result.labels, stand_ins)
    return result._replace(model=_model("kernel", source, means, kernel_centres=centres))


_VARIANTS: dict[str, tuple[type[Settings], Callable[..., Fitted]]] = {
    "kmeans": (Settings, _kmeans),
    "minibatch": (MiniBatchSettings, _minibatch),
    "bisecting": (BisectSettings, _bisecting),
    "kmedians": (Settings, _medians),
    "spherical": (Settings, _spherical),
    "kernel": (KernelSettings, _kernel),
}
