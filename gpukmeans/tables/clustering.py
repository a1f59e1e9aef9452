"""Judging the clusters of a table: how many there are, and how well they stand apart."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukmeans.tables.features import fit_features
from gpukmeans.tables.options import (
    AUTO_KS,
    FeatureOptions,
    ReadOptions,
    take,
)
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.reading import read_table

if TYPE_CHECKING:
    from gpukmeans.selection import Choice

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
    """`choose_k` on a table that is read and scaled as by `cluster_table`."""
    return choose_features_k(read_features(source, options)[0], ks, seed, backend)


def read_features(source: Any, options: dict[str, Any]) -> tuple[Features, dict[str, Any]]:
    """The table's features, and the value of every option."""
    options = dict(options)
    reading, preprocessing = take(ReadOptions, options), take(FeatureOptions, options)
    if options:
        raise TypeError(f"Unknown option {next(iter(options))!r}.")
    features = fit_features(read_table(source, reading), reading, preprocessing)
    return features, asdict(preprocessing) | asdict(reading)


def choose_features_k(features: Features, ks: Iterable[int], seed: int, backend: str) -> "Choice":
    from gpukmeans.selection import choose_k

    weights = features.weights
    return choose_k(features.X, ks, sample_weight=weights, random_state=seed, backend=backend)


def silhouette(
    features: Features, labels: np.ndarray, algorithm: str, seed: int, backend: str
) -> float | None:
    """Of a sample drawn evenly. None where it is not defined."""
    from gpukmeans.metrics.silhouette import silhouette_score

    rows = features.sample(_SILHOUETTE_ROWS, seed)
    if not 1 < np.count_nonzero(np.bincount(labels[rows])) < len(rows):
        return None
    metric = _SILHOUETTE_METRICS.get(algorithm, "euclidean")
    return silhouette_score(features.X[rows], labels[rows], metric=metric, backend=backend)
