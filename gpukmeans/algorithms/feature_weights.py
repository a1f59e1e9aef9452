"""K-means with a weight for each feature: plain k-means on columns times their weights' roots."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.algorithms.fit import Clustering
from gpukmeans.algorithms.fitted import Fitted, labelled
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import Objective, Slab
from gpukmeans.arrays import to_host
from gpukmeans.sources.checks import LARGEST_WEIGHT, SMALLEST_WEIGHT_SCALE
from gpukmeans.sources.groups import cluster_means
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.scaling import scaled_rows, scaled_slabs


def check_feature_weights(given: Any, n_features: int) -> np.ndarray:
    weights = np.array(to_host(given), np.float64)
    if weights.shape != (n_features,):
        raise ValueError(f"feature_weights has shape {weights.shape}, not {(n_features,)}.")
    for column in np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))[:1]:
        raise ValueError(f"feature_weights contains {weights[column]} at column {column}.")
    if weights.max() < SMALLEST_WEIGHT_SCALE:
        raise ValueError("feature_weights is all zero.")
    return weights


class Weighted(Objective):
    has_exact_view = False

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights
        self._factors = np.sqrt(weights / weights.max())  # at most 1, so no float32 overflows

    def view(self, source: MemorySource) -> MemorySource:
        rows = scaled_rows(source, source.backend.asarray(self._factors), 1)
        return MemorySource(source.backend, rows, source.weights)

    def to_view(self, centres: np.ndarray) -> np.ndarray:
        return centres * self._factors

    def from_view(self, centres: np.ndarray) -> np.ndarray:
        return centres / np.where(self._factors > 0, self._factors, 1.0)

    def measure(self, model: Model, source: MemorySource) -> Iterator[tuple[slice, Slab]]:
        backend = source.backend
        factors = backend.asarray(np.sqrt(self.weights))
        centres = backend.asarray(model.centres, backend.xp.float64) * factors
        for rows, x in scaled_slabs(source, factors, 1):
            yield rows, Slab(MemorySource(backend, x), centres)

    def finish(self, source: MemorySource, found: Clustering) -> Fitted:
        """Means of the rows themselves: scaled ones are rounded, and lack weightless columns."""
        unscaled = self.from_view(source.backend.to_host(found.centres))
        model = Model("kmeans", cluster_means(source, found.labels, unscaled), self.weights)
        result = labelled(self, model, source, len(found.history))
        history = np.append(found.history[:-1] * self.weights.max(), result.inertia)
        return result._replace(history=history)
