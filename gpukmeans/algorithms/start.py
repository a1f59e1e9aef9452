"""First centres, seeded and refined on samples whose size does not grow with the data."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpukmeans.algorithms.seeding import SEEDERS
from gpukmeans.arrays import Array
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Guide, Source

_TINY_CELLS = 1 << 13
"""Problems with no more rows * clusters than this get the thorough search."""
_FEW_CENTRES = 24
_SAMPLE_CELLS = 1 << 23
_MOST_ROUNDS = 8
_CHEAP_WORK = 1e9
_SETTLING_PASSES = 20
"""On a small share of the rows, these cost less than the passes over all rows that they save."""


def seeding_size(k: int) -> int:
    """The rows that k-means++ needs when nothing refines its choice."""
    return max(4096, 8 * k)


class Starter:
    """Gives the first centres of each batch of restarts. They share its samples."""

    def __init__(
        self,
        source: Source,
        k: int,
        init: str | Callable[[], np.ndarray],
        refine: bool,
        rng: np.random.Generator,
        most_rounds: int = _MOST_ROUNDS,
    ) -> None:
        self._most_rounds = most_rounds
        self._source, self._k, self._init, self._rng = source, k, init, rng
        self._refines = refine and k > 1
        self._is_wide = isinstance(source, MemorySource) and source.is_wide
        self._sample: MemorySource | None = None

    def centres(self, rngs: list[np.random.Generator]) -> Array:
        """(runs, k, d), a run for each generator."""
        backend = self._source.backend
        if callable(self._init):
            centres = backend.asarray(np.stack([self._init() for _ in rngs]))
        else:
            centres = SEEDERS[self._init](self._seeding_sample, self._k, rngs)
        if not self._refines:
            return centres
        seeds = zip(backend.to_host(centres), rngs, strict=True)
        return backend.asarray(np.stack([self._refine(*seed) for seed in seeds]))

    @cached_property
    def _pilot(self) -> MemorySource:
        """Rows drawn by weight alone."""
        return self._draw(max(512, 4 * self._k, min(16 * self._k, self._affordable(1 << 18))))

    @cached_property
    def _seeding_sample(self) -> MemorySource:
        """The pilot misses small far clusters. Refinement finds them; without it, seeding must."""
        if (self._refines and not self._is_wide) or self._init == "random":
            return self._pilot
        return self.summary(seeding_size(self._k))

    def summary(self, size: int) -> MemorySource:
        """About `size` weighted rows that stand for all, small far clusters included."""
        if self._source.n_rows <= 2 * size:
            return self._source.in_memory()
        return self._source.subset(*self.summary_rows(size))

    def summary_rows(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices and weights of a `summary` of many rows."""
        seeder = SEEDERS["k-means||" if self._init == "k-means||" else "k-means++"]
        rough = seeder(self._pilot, self._k, [self._rng])[0, ...]
        return self._source.draw(size, self._rng, self._guide(rough))

    def _affordable(self, cells: int) -> int:
        return cells // self._source.row_cells

    def _draw(self, size: int, rough: Array | None = None) -> MemorySource:
        """A sample that favours rows far from the `rough` centres, or all rows if they are few."""
        source = self._source
        if source.n_rows <= 2 * size:
            return source.in_memory()
        guide = None if rough is None else self._guide(rough)
        return source.subset(*source.draw(size, self._rng, guide))

    def _guide(self, rough: Array) -> Guide:
        # Not the pilot: its own rows are among the centres.
        probe = self._draw(max(512, self._k))
        inertia = probe.inertia(rough, probe.block.assign(rough))
        return Guide(rough, inertia / probe.total_weight())

    def _refine(self, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        from gpukmeans.algorithms import (
            condensing,
            hartigan,
            splitting,
            trial,
            wide,
        )  # these import Numba

        source, k = self._source, self._k
        if source.n_rows * k * (1 + source.n_features // 32) <= _TINY_CELLS:
            weights = source.in_memory().host_weights()
            rows = np.flatnonzero(weights)
            X = np.ascontiguousarray(source.backend.to_host(source.take(rows)))
            return hartigan.search(X, weights[rows], centres, rng)
        if self._is_wide:  # splitting and merging dense centres would cost more than the fit
            sample = self._draw(max(64 * k, 4096, min(source.n_rows // 4, 4 * source.n_features)))
            weights = np.array(sample.host_weights())
            rows = rng.permutation(np.flatnonzero(weights))
            passes = self._most_rounds // 2
            return wide.descend(sample.block, weights, rows, centres, passes, 1e-4)[0]
        if self._sample is None:
            # With fewer than 64 rows a centre, refinement fits the noise of wide rows.
            needed = max(8 * k, min(64 * k, self._affordable(2 * _SAMPLE_CELLS)))
            wanted = max(4096, min(source.n_rows // 16, 1024 * k, 1 << 16))
            size = max(needed, min(wanted, self._affordable(_SAMPLE_CELLS)))
            self._sample = self._draw(size, source.backend.asarray(centres))
        sample = self._sample
        if k <= _FEW_CENTRES:
            centres = condensing.refine(sample, centres, rng)
        else:
            # Rounds on a large share of costly data soon take longer than the fit that they serve.
            budget = max(4 * source.n_rows, _CHEAP_WORK / (k * source.n_features))
            rounds = min(int(budget / sample.n_rows), self._most_rounds)
            centres = splitting.refine(sample, centres, rounds, rng)
        if source.n_rows < 12 * sample.n_rows:
            return centres
        return trial.clusters_after(sample, centres, _SETTLING_PASSES)[0]
