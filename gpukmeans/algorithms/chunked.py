"""Fitting a Dask array, and applying a model to its chunks."""

import uuid
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpukmeans.algorithms.fit import Settings, expected_work, fit
from gpukmeans.algorithms.fitted import Callback, Fitted
from gpukmeans.algorithms.measures import Measured
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.variants import measuring
from gpukmeans.arrays import Array, fits_float32, like
from gpukmeans.sources.budget import Costs
from gpukmeans.sources.checks import RowError
from gpukmeans.sources.dask_arrays import open_partitions, weights_for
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
    if algorithm != "kmeans" or feature_weights is not None:
        raise TypeError(
            "Only KMeans without feature_weights fits a Dask array. Pass X.compute() or a sample."
        )
    settings = Settings(n_clusters, **options)
    costs = Costs(X.shape[1], X.dtype, n_clusters, settings.n_init)
    partitions = open_partitions(X, sample_weight, backend, expected_work(X.shape, settings), costs)
    chosen = partitions.backend
    with chosen.activate():
        source = PartitionedSource(partitions)
        found = fit(source, settings, callback)
        model = Model(algorithm, chosen.to_host(chosen.asarray(found.centres, source.dtype)))
    scores = found.inertia, found.weights, len(found.history)
    return Fitted(model, labels(model, X, backend), *scores, source.backend_name, found.history)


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
    def nothing(rows: Array) -> Array:
        return like(np.empty((0, *width), dtype), rows)

    def apply(rows: Array, first_row: np.ndarray) -> Array:
        if not rows.shape[0]:
            return nothing(rows)
        try:
            with measuring(model, rows, backend=backend) as measured:
                return like(measure(measured), rows)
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
