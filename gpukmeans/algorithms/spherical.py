"""Spherical k-means: Lloyd's algorithm on directions.

Between unit vectors the squared distance is twice the cosine distance, so the Euclidean
assignment serves. Only the update differs: a cluster's sum is divided by its length.
"""

from collections.abc import Callable

import numpy as np

from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, fit
from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Step
from gpukmeans.sources.memory import MemoryLloydState, MemorySource
from gpukmeans.sources.scaling import scaled_rows

_SHORTEST_SQUARE = 1e-290
"""A shorter row has lost its direction to underflow, and counts as zero."""


def inverse_lengths(source: MemorySource) -> Array:
    """1 / |row|, or 0 for a row of zeros."""
    backend, xp = source.backend, source.backend.xp
    origin = backend.asarray(np.zeros((1, source.n_features)))
    labels = xp.zeros(source.n_rows, dtype=xp.int32, device=backend.device)
    squares = source.block.distances(origin, labels, slice(0, source.n_rows))
    is_zero = squares < _SHORTEST_SQUARE
    return xp.where(is_zero, 0.0, xp.where(is_zero, 1.0, squares) ** -0.5)


def directions(centres: np.ndarray) -> np.ndarray:
    """Unit vectors. A centre of zeros has no direction, and is given the first axis."""
    largest = np.abs(centres).max(axis=1, keepdims=True)
    result = centres / np.where(largest > 0, largest, 1.0)
    result[largest[:, 0] == 0, 0] = 1.0
    return result / np.sqrt(np.einsum("kd,kd->k", result, result))[:, None]


def fit_spherical(
    source: MemorySource, settings: Settings, callback: Callable[[Iteration], object] | None
) -> Clustering:
    """The clustering of the rows at unit length. Rows of zeros get no weight in it."""
    backend, xp = source.backend, source.backend.xp
    factors, weights = inverse_lengths(source), source.weights
    if not xp.all(factors > 0):
        weights = xp.astype(factors > 0, xp.float64) * (1.0 if weights is None else weights)
        if not xp.any(weights > 0):
            raise ValueError("Every row of X that has weight is zero, and so has no direction.")
    return fit(_Sphere(backend, scaled_rows(source, factors, 0), weights), settings, callback)


class _Sphere(MemorySource):
    def start_lloyd(self, centres: Array) -> MemoryLloydState:
        return _SphereLloydState(self, self._limb_split, centres)


class _SphereLloydState(MemoryLloydState):
    def step(self, centres: Array, active: Array) -> Step:
        """Sums whose last column is their length, so that their "mean" is a unit vector."""
        xp, step = self._source.backend.xp, super().step(centres, active)
        totals = xp.asarray(step.sums[:, :1, ...], copy=True)
        for limb in range(1, step.sums.shape[1]):
            totals += step.sums[:, limb : limb + 1, ...]
        vectors = totals[..., :-1]
        totals[..., -1] = xp.sqrt(xp.sum(vectors * vectors, axis=-1))
        return Step(totals, step.gain)
