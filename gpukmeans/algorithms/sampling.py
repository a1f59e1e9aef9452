"""Weighted samples that stand for all rows, and whose size does not grow with them.

They are coresets, after Bachem, Lucic and Krause, "Practical coreset constructions for machine
learning", 2017: a row is drawn more often, and weighs less, the further it is from rough centres.
"""

import numpy as np

from gpukmeans.algorithms.seeding import seed_rows
from gpukmeans.arrays import Array
from gpukmeans.lazy import cached_property
from gpukmeans.sources.groups import cluster_weights
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import RoughFit, Source

_ROUGH_CENTRES = 64
_FAR = 32
_RARE_ROWS = 3.5
"""A cluster with more of the pilot's rows than this is all but sure to be in a larger sample."""


def seeding_size(k: int) -> int:
    """The rows that k-means++ needs when nothing refines its choice."""
    return max(4096, 8 * k)


class Sampler:
    """Samples for finding k clusters. Each is all the rows, if they are at most twice its size."""

    def __init__(self, source: Source, k: int, rng: np.random.Generator) -> None:
        self._source, self._k, self._rng = source, k, rng

    @cached_property
    def pilot(self) -> MemorySource:
        """A few rows, drawn by weight alone. It misses small far clusters."""
        affordable = (1 << 18) // self._source.row_cells
        return self.draw(max(128, 4 * self._k, min(max(512, 16 * self._k), affordable)))

    def draw(self, size: int, rough: Array | None = None) -> MemorySource:
        """It favours the rows that are far from the `rough` centres."""
        source = self._source
        if source.n_rows <= 2 * size:
            return source.in_memory()
        rough_fit = None if rough is None else self._rough_fit(rough)
        return source.subset(*source.draw(size, self._rng, rough_fit))

    def summary(self, size: int) -> MemorySource:
        """It keeps small far clusters, with no need of centres."""
        if self._source.n_rows <= 2 * size:
            return self._source.in_memory()
        return self._source.subset(*self.summary_rows(size))

    def summary_rows(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices and weights of a `summary` of many rows."""
        if self._k > _ROUGH_CENTRES:
            return Sampler(self._source, _ROUGH_CENTRES, self._rng).summary_rows(size)
        rough = seed_rows(self.pilot, self._k, "k-means++", 1, self._rng)[0]
        return self._source.draw(
            size, self._rng, self._rough_fit(self._source.backend.asarray(rough))
        )

    def _rough_fit(self, rough: Array) -> RoughFit:
        rough = self._without_rare(rough)
        # Not the pilot: its own rows are among the centres.
        probe = self.draw(max(512, self._k))
        distances, weights = (
            probe.host_distances(rough, probe.block.assign(rough)),
            probe.host_weights(),
        )
        # One outlier in the probe would raise a plain mean until all the others looked near.
        positive = np.sort(distances[distances > 0])
        mean = float(positive[len(positive) * 7 // 8]) if len(positive) else 0.0
        for _ in range(3):
            mean = float(weights @ np.minimum(distances, _FAR * mean) / weights.sum())
        return RoughFit(rough, mean)

    def _without_rare(self, rough: Array) -> Array:
        """A small far cluster that the pilot met by luck has a centre, so its rows look near."""
        pilot, backend, k = self.pilot, self._source.backend, rough.shape[0]
        shares = cluster_weights(pilot, pilot.block.assign(rough), k) / pilot.total_weight()
        common = np.flatnonzero(shares > min(_RARE_ROWS / pilot.n_rows, 1 / (7 * k)))
        return backend.asarray(backend.to_host(rough)[common])
