"""Judging the clusters of a table: how many there are, and how well they stand apart."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukmeans.algorithms.variants import fit_variant
from gpukmeans.arrays import to_host
from gpukmeans.backends.select import select_for_output
from gpukmeans.tables.features import fit_features
from gpukmeans.tables.options import AUTO_KS, FeatureOptions, ReadOptions, take
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.reading import read_table
from gpukmeans.tables.sampling import FEWEST_ROWS, sample_rows

if TYPE_CHECKING:
    from gpukmeans.selection import Choice

_MOST_REFITS = 10
_SILHOUETTE_ROWS = 2000
_SILHOUETTE_METRICS = {"kmedians": "manhattan", "spherical": "cosine"}


def choose_table_k(
    source: Any,
    ks: Iterable[int] = AUTO_KS,
    *,
    seed: int = 0,
    backend: str = "auto",
    **options: Any,
) -> "Choice":
    """`choose_k` on a table that is read and scaled as by `cluster_table`.

    Parameters
    ----------
    source : path, data frame or array
        A long table is judged by 10,000 of its rows: those that `k="auto"` takes.
    ks : iterable of int, default=range(2, 11)
    seed : int, default=0
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"
    **options
        How to read the table and make its features, as for `cluster_table`.

    Returns
    -------
    Choice

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import choose_table_k
    >>> choose_table_k(pa.table({"spend": [10, 12, 13, 50, 51, 54, 90, 92, 95]})).best_split
    3
    """
    return choose_features_k(read_features(source, options), ks, seed, backend)


def read_features(source: Any, options: dict[str, Any]) -> Features:
    options = dict(options)
    reading, preprocessing = take(ReadOptions, options), take(FeatureOptions, options)
    if options:
        raise TypeError(f"Unknown option {next(iter(options))!r}.")
    return fit_features(read_table(source, reading), reading, preprocessing)


def choose_features_k(features: Features, ks: Iterable[int], seed: int, backend: str) -> "Choice":
    from gpukmeans.selection import choose_k

    if (n_rows := len(features.X)) > FEWEST_ROWS:
        size = max(FEWEST_ROWS, 50 * max(ks := list(ks), default=0))
        features = features.of_rows(sample_rows(len(features.table), size))
    X, weights = features.X, features.weights
    choice = choose_k(X, ks, sample_weight=weights, random_state=seed, backend=backend)
    table = [row._replace(inertia=row.inertia * (n_rows / len(X))) for row in choice.table]
    return replace(choice, table=table, n_rows=n_rows)


def fit_without_outliers(
    features: Features, algorithm: str, k: int, backend: str, **options: Any
) -> tuple[np.ndarray, int]:
    """Centres of which none serves only outliers, and how many rows were left out for that."""
    from gpukmeans.selection.elbow import are_strays

    X, weights, is_fitted = features.X, features.weights, np.ones(len(features.X), bool)
    for _ in range(_MOST_REFITS):
        rows = np.flatnonzero(is_fitted)
        own = None if weights is None else weights[rows]
        fitted = fit_variant(algorithm, X[rows], k, sample_weight=own, backend=backend, **options)
        labels = to_host(fitted.labels)
        is_fitted[rows] = ~are_strays(np.bincount(labels), np.bincount(labels, own))[labels]
        if is_fitted[rows].all() or is_fitted.sum() < max(k, 0.9 * len(X)):
            break
    return to_host(fitted.model.centres).astype(np.float64), len(X) - len(rows)


def silhouette(
    features: Features, labels: np.ndarray, algorithm: str, seed: int, backend: str
) -> float | None:
    """Of a sample drawn evenly. None where it is not defined."""
    from gpukmeans.metrics.silhouette import silhouette_score

    rows = features.sample(_SILHOUETTE_ROWS, seed)
    if not 1 < np.count_nonzero(np.bincount(labels[rows])) < len(rows):
        return None
    metric = _SILHOUETTE_METRICS.get(algorithm, "euclidean")
    X = features.X[rows]
    chosen = select_for_output(backend, X, len(X) * X.size)
    return silhouette_score(X, labels[rows], metric=metric, backend=chosen)
