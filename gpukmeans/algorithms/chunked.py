"""Fitting a Dask array, and applying a model to its chunks."""

import uuid
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpukmeans.algorithms.fit import Settings, converting_centres, expected_work, fit
from gpukmeans.algorithms.fitted import Callback, Fitted
from gpukmeans.algorithms.measures import Measured
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.spherical import unit_chunk
from gpukmeans.algorithms.variants import PARTITIONED, VARIANTS, measuring
from gpukmeans.arrays import Array, fits_float32, like, to_host
from gpukmeans.sources.budget import Costs
from gpukmeans.sources.checks import RowError
from gpukmeans.sources.dask_arrays import open_partitions, weights_for
from gpukmeans.sources.groups import rounding_noise
from gpukmeans.sources.partitioned import PartitionedSource
from gpukmeans.sources.sealing import sealed


def fit_chunks(
    algorithm: str,
    X: da.Array,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    feature_weights: Any = None,
    backend: str = "auto",
    callback: Callback = None,
    **options: Any,
) -> Fitted:
    """`fit_variant` for chunks of whole rows. The centres are in NumPy, and the labels are lazy."""
    if algorithm not in PARTITIONED or feature_weights is not None:
        raise TypeError(
            "Only KMeans without feature_weights and SphericalKMeans fit a Dask array. "
            "Pass X.compute() or a sample."
        )
    objective = VARIANTS[algorithm].objective
    if callable(init := options.get("init")):
        options["init"] = lambda: objective.to_view(init())
    settings = Settings(n_clusters, objective=objective, **options)
    rows, weights = _unit_rows(X, sample_weight) if algorithm == "spherical" else (X, sample_weight)
    costs = Costs(X.shape[1], rows.dtype, n_clusters, settings.n_init)
    partitions = open_partitions(rows, weights, backend, expected_work(X.shape, settings), costs)
    with partitions.backend.activate():
        source = PartitionedSource(partitions)
        found = fit(source, settings, converting_centres(callback, objective.from_view))
        centres = source.backend.to_host(found.centres)
        is_noise = 0 < found.inertia <= rounding_noise(source) * found.weights.sum()
        exact = source.on_rows(centres) if is_noise and algorithm == "kmeans" else None
        if exact is not None:
            history = np.append(found.history[:-1], 0.0)
            centres, found = exact, found._replace(inertia=0.0, history=history)
        centres = objective.from_view(centres)
    model = Model(algorithm, centres.astype(np.float32 if source.is_float32 else np.float64))
    is_exact = objective.has_exact_view
    total = found.inertia if is_exact else inertia(model, X, sample_weight, backend)
    scores = total, found.weights, len(found.history), source.backend_name
    return Fitted(model, labels(model, X, backend), *scores, found.history if is_exact else None)


def _unit_rows(X: da.Array, weights: Any) -> tuple[da.Array, Any]:
    dtype = np.float32 if fits_float32(X) else np.float64
    rows = _map_chunks(lambda x: unit_chunk(to_host(x), None)[0], X, dtype, X.shape[1])
    if (has_direction := rows.any(axis=1)).all().compute():
        return rows, weights
    return rows, has_direction * (1.0 if weights is None else weights_for(X, weights))


def labels(model: Model, X: da.Array, backend: str) -> da.Array:
    return _by_chunk(Measured.labels, model, X, backend, np.int32)


def distances(model: Model, X: da.Array, backend: str) -> da.Array:
    return _by_chunk(lambda it: it.labels_and_distances()[1], model, X, backend, np.float64)


def table(model: Model, X: da.Array, backend: str) -> da.Array:
    dtype = np.float32 if fits_float32(X) else np.float64
    return _by_chunk(Measured.table, model, X, backend, dtype, model.centres.shape[0])


def inertia(model: Model, X: da.Array, weights: Any, backend: str) -> float:
    costs = _by_chunk(lambda it: it.labels_and_costs()[1], model, X, backend, np.float64)
    if weights is None:
        return float(costs.sum().compute())
    weights = weights_for(X, weights)
    total, lowest = dask.compute((costs * weights).sum(), weights.min())
    if not (lowest >= 0 and np.isfinite(float(total))):
        raise ValueError("sample_weight contains a negative weight, NaN or infinity.")
    return float(total)


def _by_chunk(
    measure: Callable[[Measured], Array],
    model: Model,
    X: da.Array,
    backend: str,
    dtype: type,
    *width: int,
) -> da.Array:
    def measured(rows: Array) -> Array:
        with measuring(model, rows, backend=backend) as found:
            return measure(found)

    return _map_chunks(measured, X, dtype, *width)


def _map_chunks(
    function: Callable[[Array], Array], X: da.Array, dtype: type, *width: int
) -> da.Array:
    def nothing(rows: Array) -> Array:
        return like(np.empty((0, *width), dtype), rows)

    def apply(rows: Array, first_row: np.ndarray) -> Array:
        try:
            return like(function(rows), rows) if rows.shape[0] else nothing(rows)
        except RowError as error:
            raise error.within("", int(first_row[0, 0])) from None

    return da.map_blocks(
        sealed(apply),
        X,
        da.from_array(np.cumsum([0, *X.chunks[0][:-1]])[:, None], chunks=1),
        name=f"gpukmeans-{uuid.uuid4().hex}",
        chunks=(X.chunks[0], *width),
        drop_axis=None if width else 1,
        meta=nothing(X._meta),
    )
