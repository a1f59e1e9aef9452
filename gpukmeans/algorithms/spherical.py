"""Spherical k-means: Lloyd's algorithm on directions.

Between unit vectors the squared distance is twice the cosine distance, so the Euclidean
assignment serves. Only the update differs: a cluster's sum is divided by its length.

Dhillon and Modha, "Concept decompositions for large sparse text data using clustering", 2001.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import Objective, Slab
from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.exact import folded_sum
from gpukmeans.backends.protocol import Means, Step
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source
from gpukmeans.sources.scaling import inverse_lengths, scaled_slabs, unit_rows


def directions(centres: np.ndarray) -> np.ndarray:
    """Unit vectors. A centre of zeros has no direction, and is given the first axis."""
    largest = np.abs(centres).max(axis=1, keepdims=True)
    result = centres / np.where(largest > 0, largest, 1.0)
    result[largest[:, 0] == 0, 0] = 1.0
    return result / np.sqrt(np.einsum("kd,kd->k", result, result))[:, None]


class Spherical(Objective):
    is_squared = has_means = has_exact_view = False

    def view(self, source: MemorySource) -> MemorySource:
        rows, weights = unit_rows(source)
        if weights is not None and not source.backend.xp.any(weights > 0):
            raise ValueError("Every row of X that has weight is zero, and so has no direction.")
        return MemorySource(source.backend, rows, weights)

    def to_view(self, centres: np.ndarray) -> np.ndarray:
        return directions(centres)

    from_view = to_view

    def update(self, source: Source, step: Step, centres: Array) -> Means:
        xp = source.backend.xp
        totals = xp.asarray(step.sums[:, :1, ...], copy=True)
        for limb in range(1, step.sums.shape[1]):
            totals += step.sums[:, limb : limb + 1, ...]
        vectors, weights = totals[..., :-1], xp.asarray(totals[:, 0, :, -1], copy=True)
        totals[..., -1] = xp.sqrt(folded_sum(xp, vectors * vectors))
        divided = source.backend.means(totals, centres, source.is_float32)
        return divided._replace(weights=weights, has_empty=xp.any(weights == 0, axis=1))

    def measure(self, model: Model, source: MemorySource) -> Iterator[tuple[slice, Slab]]:
        backend, factors = source.backend, inverse_lengths(source)
        centres = backend.asarray(directions(to_host(model.centres).astype(np.float64)))
        for rows, x in scaled_slabs(source, factors, 0):
            yield rows, _CosineSlab(MemorySource(backend, x), centres, factors[rows] == 0)


class _CosineSlab(Slab):
    """Unit rows. A row of zeros is at distance 1 from every centre, so the first wins."""

    def __init__(self, source: MemorySource, centres: Array, is_zero: Array) -> None:
        super().__init__(source, centres)
        self._is_zero = is_zero

    def labels(self) -> Array:
        return self.xp.where(self._is_zero, 0, super().labels())

    def costs(self, labels: Array) -> Array:
        return self.xp.where(self._is_zero, 1.0, super().costs(labels) / 2)

    def table(self, dtype: Any) -> Array:
        return self.xp.where(self._is_zero[:, None], 1.0, super().table(dtype) ** 2 / 2)


SPHERICAL = Spherical()
