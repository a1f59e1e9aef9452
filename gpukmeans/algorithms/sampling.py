"""Weighted samples that stand for all rows, and whose size does not grow with them."""

import numpy as np

from gpukmeans.algorithms.seeding import SEEDERS
from gpukmeans.arrays import Array
from gpukmeans.lazy import cached_property
from gpukmeans.sources.groups import cluster_weights
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import RoughFit, Source

_RARE_ROWS = 3.5
"""A cluster with more of the pilot's rows than this is all but sure to be in a larger sample."""


def seeding_size(k: int) -> int:
    """The rows that k-means++ needs when nothing refines its choice."""
    return max(4096, 8 * k)


class Sampler:
    """Samples for finding k clusters. Each is all the rows, if they are at most twice its size."""

    def __init__(
        self, source: Source, k: int, rng: np.random.Generator, init: object = None
    ) -> None:
        self._source, self._k, self._rng = source, k, rng
        self._seeder = SEEDERS["k-means||" if init == "k-means||" else "k-means++"]

    @cached_property
    def pilot(self) -> MemorySource:
        """A few rows, drawn by weight alone. It misses small far clusters."""
        affordable = (1 << 18) // self._source.row_cells
        return self.draw(max(512, 4 * self._k, min(16 * self._k, affordable)))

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
        rough = self._seeder(self.pilot, self._k, [self._rng])[0, ...]
        return self._source.draw(size, self._rng, self._rough_fit(rough))

    def _rough_fit(self, rough: Array) -> RoughFit:
        rough = self._without_rare(rough)
        # Not the pilot: its own rows are among the centres.
        probe = self.draw(max(512, self._k))
        return RoughFit(
            rough, probe.inertia(rough, probe.block.assign(rough)) / probe.total_weight()
        )

    def _without_rare(self, rough: Array) -> Array:
        """A small far cluster that the pilot met by luck has a centre, so its rows look near."""
        pilot, backend, k = self.pilot, self._source.backend, rough.shape[0]
        shares = cluster_weights(pilot, pilot.block.assign(rough), k) / pilot.total_weight()
        common = np.flatnonzero(shares > min(_RARE_ROWS / pilot.n_rows, 1 / (7 * k)))
        return backend.xp.take(rough, backend.asarray(common), axis=0)
