"""K-means with a weight for each feature: plain k-means on columns times their weights' roots."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, converting_centres, fit
from gpukmeans.arrays import to_host
from gpukmeans.sources.checks import LARGEST_WEIGHT, SMALLEST_WEIGHT_SCALE
from gpukmeans.sources.groups import cluster_means
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.scaling import scaled_rows


def check_feature_weights(given: Any, n_features: int) -> np.ndarray:
    weights = np.array(to_host(given), np.float64)
    if weights.shape != (n_features,):
        raise ValueError(f"feature_weights has shape {weights.shape}, not {(n_features,)}.")
    for column in np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))[:1]:
        raise ValueError(f"feature_weights contains {weights[column]} at column {column}.")
    if weights.max() < SMALLEST_WEIGHT_SCALE:
        raise ValueError("feature_weights is all zero.")
    return weights


def fit_weighted(
    source: MemorySource,
    settings: Settings,
    callback: Callable[[Iteration], object] | None,
    weights: np.ndarray,
) -> Clustering:
    """Centres and the history are in the units of the rows and of the weights."""
    backend, init = source.backend, settings.init
    factors = np.sqrt(weights / weights.max())  # at most 1, so that no float32 value overflows

    def unscaled(centres: np.ndarray) -> np.ndarray:
        return centres / np.where(factors > 0, factors, 1.0)

    if callable(init):
        settings = replace(settings, init=lambda: init() * factors)
    scaled = MemorySource(backend, scaled_rows(source, backend.asarray(factors), 1), source.weights)
    found = fit(scaled, settings, converting_centres(callback, unscaled))
    # From the rows themselves: scaled ones are rounded, and have nothing of a weightless column.
    centres = cluster_means(source, found.labels, unscaled(backend.to_host(found.centres)))
    return found._replace(centres=centres, history=found.history * weights.max())
