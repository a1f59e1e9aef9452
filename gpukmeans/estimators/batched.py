"""`k_means` on three axes: its arguments checked, and its results in the caller's library."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from gpukmeans.algorithms.batched import fit_batched
from gpukmeans.algorithms.fit import Settings, check_fits, expected_work
from gpukmeans.algorithms.seeding import draw_seed
from gpukmeans.arrays import Array, is_foreign, like, to_host
from gpukmeans.backends.select import select_backend
from gpukmeans.estimators.inputs import as_rows, given_centres
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.sources.checks import SMALLEST_WEIGHT_SCALE, RowError, check_unmasked
from gpukmeans.sources.memory import MemorySource

_PARAMETERS = "init", "n_init", "max_iter", "random_state", "refine", "effort", "backend"


def fit_problems(
    model: KMeans, X: Any, weights: Any, given: Iterable[str]
) -> tuple[Array, Array, Array]:
    """`model` holds the parameters, and `given` names those that the caller passed."""
    model._validate_params()
    for name in (name for name in given if name not in _PARAMETERS):
        raise ValueError(f"With many problems, k_means takes {', '.join(_PARAMETERS)}, not {name}.")
    check_unmasked(X)
    X = X if is_foreign(X) else np.asarray(X)
    (batch, n, d), k = X.shape, int(model.n_clusters)
    if 0 in X.shape or n < k:
        raise ValueError(f"X of shape {tuple(X.shape)} has too few rows for n_clusters={k}.")
    rows = as_rows(array_namespace(X).reshape(X, (batch * n, d)))
    is_named = isinstance(model.init, str)
    settings = Settings(
        k,
        init=model.init if is_named else _given(model.init, rows, batch, k).copy,
        n_init=model._count_restarts(),
        max_iter=model.max_iter,
        refine=is_named if model.refine == "auto" else bool(model.refine),
        seed=draw_seed(model.random_state),
        effort=model.effort,
    )
    backend = select_backend(model.backend, rows, expected_work(rows.shape, settings))
    with backend.activate():
        try:
            source = MemorySource(backend, rows, _flat_weights(weights, batch, n))
        except RowError as error:
            before, row, after = error.args
            raise RowError(before, row % n, f"{after} of problem {row // n}") from None
        check_fits(source, k)
        centres, labels, inertia = fit_batched(source, batch, settings)
    centres = centres.astype(np.float32 if source.is_float32 else np.float64)
    return like(centres, X), like(labels, X), like(inertia, X)


def _given(init: Any, rows: Array, batch: int, k: int) -> np.ndarray:
    shape = batch, k, rows.shape[1]
    if callable(init) or (centres := to_host(init)).shape not in (shape, shape[1:]):
        raise ValueError(f"init must be the name of a method, or an array of shape {shape}.")
    flat = np.broadcast_to(centres, shape).reshape(batch * k, -1)
    return given_centres(flat, rows, batch * k, None).reshape(shape)


def _flat_weights(given: Any, batch: int, n: int) -> np.ndarray | None:
    if given is None:
        return None
    weights = np.asarray(to_host(given), np.float64)
    if weights.shape not in ((), (n,), (batch, n)):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(batch, n)}.")
    weights = np.broadcast_to(weights, (batch, n))
    for problem in np.flatnonzero(np.abs(weights).max(axis=1) < SMALLEST_WEIGHT_SCALE)[:1]:
        raise ValueError(f"sample_weight is all zero for problem {problem}.")
    return weights.flatten()
