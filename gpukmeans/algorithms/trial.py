"""Centres tried on a sample, and what that shows. The findings are on the host."""

from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.lloyd import Runs, lloyd
from gpukmeans.algorithms.merging import cheapest_merge
from gpukmeans.arrays import Array
from gpukmeans.sources.memory import MemorySource, coarsen

_FAR = 16.0
"""A row is far when its squared distance is this many times the mean in its cluster."""
_CLEAR = 4.0
"""A little above the 3.6 of a perfect lattice in the plane, which has no clusters at all."""


class Trial(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    distances: np.ndarray
    costs: np.ndarray
    inertia: float

    @classmethod
    def of(cls, sample: MemorySource, centres: Array, labels: Array) -> "Trial":
        to_host, weights = sample.backend.to_host, sample.host_weights()
        distances = sample.host_distances(centres, labels)
        costs = weights * distances
        return cls(to_host(centres), to_host(labels), weights, distances, costs, float(costs.sum()))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum of the rows' `values` in each cluster."""
        return np.bincount(self.labels, values, len(self.centres))

    def far(self) -> np.ndarray:
        """Which rows lie far outside their cluster."""
        masses, errors = self.totals(self.weights), coarsen(self.totals(self.costs))
        return self.distances * masses[self.labels] > _FAR * errors[self.labels]

    def is_clear(self) -> bool:
        """Whether any merge would cost far more than any split could gain."""
        largest_error = coarsen(self.totals(self.costs).max())
        return cheapest_merge(self.centres, self.totals(self.weights)) > _CLEAR * largest_error


def iterate(sample: MemorySource, centres: np.ndarray, n_iter: int, tolerance: float) -> Runs:
    """A short run, in which empty clusters stay where they are."""
    return lloyd(
        sample, sample.backend.asarray(centres[None]), n_iter, tolerance, Relocation("keep")
    )


def clusters_after(
    sample: MemorySource, centres: np.ndarray, passes: int, tolerance: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The clusters' means and weights, after at most that many passes over the rows."""
    runs, to_host = iterate(sample, centres, passes - 1, tolerance), sample.backend.to_host
    return to_host(runs.means)[0], to_host(runs.weights)[0]
