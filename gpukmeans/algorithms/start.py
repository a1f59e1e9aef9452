"""First centres: which sample they are seeded on, and which method refines them."""

from collections.abc import Callable

import numpy as np

from gpukmeans.algorithms.sampling import Sampler, seeding_size
from gpukmeans.algorithms.seeding import SEEDERS
from gpukmeans.arrays import Array
from gpukmeans.lazy import cached_property
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source

_TINY_CELLS = 1 << 13
"""Problems with no more rows * clusters than this are searched whole."""
_FEW_CENTRES = 24
_SAMPLE_CELLS = 1 << 23
_MOST_ROUNDS = 8
_CHEAP_WORK = 1e9
_SETTLING_PASSES = 20
"""On a small share of the rows, these cost less than the passes over all rows that they save."""


class Starter:
    """Gives the first centres of each batch of restarts. They share its samples.

    The refining methods are imported late, as they import Numba.
    """

    def __init__(
        self,
        source: Source,
        k: int,
        init: str | Callable[[], np.ndarray],
        refine: bool,
        rng: np.random.Generator,
        most_rounds: int = _MOST_ROUNDS,
    ) -> None:
        self._source, self._k, self._init, self._most_rounds = source, k, init, most_rounds
        self._sampler = Sampler(source, k, rng, init)
        self._refines = refine and k > 1
        self._is_wide = isinstance(source, MemorySource) and source.is_wide
        self._sample: MemorySource | None = None

    def centres(self, rngs: list[np.random.Generator]) -> Array:
        """(runs, k, d), a run for each generator."""
        source, backend = self._source, self._source.backend
        if callable(self._init):
            centres = backend.asarray(np.stack([self._init() for _ in rngs]))
        else:
            centres = SEEDERS[self._init](self._seeding_sample, self._k, rngs)
        if not self._refines:
            return centres
        if source.n_rows * self._k * (1 + source.n_features // 32) <= _TINY_CELLS:
            refine = self._search_whole
        else:
            refine = self._refine_wide if self._is_wide else self._refine_on_sample
        return backend.asarray(np.stack([*map(refine, backend.to_host(centres), rngs)]))

    @cached_property
    def _seeding_sample(self) -> MemorySource:
        """The pilot misses small far clusters. Refinement finds them; without it, seeding must."""
        if (self._refines and not self._is_wide) or self._init == "random":
            return self._sampler.pilot
        return self._sampler.summary(seeding_size(self._k))

    def _search_whole(self, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        from gpukmeans.algorithms.hartigan.search import search

        weights = self._source.in_memory().host_weights()
        rows = np.flatnonzero(weights)
        X = np.ascontiguousarray(self._source.backend.to_host(self._source.take(rows)))
        return search(X, weights[rows], centres, rng)

    def _refine_wide(self, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Splitting and merging dense centres would cost more than a fit of such sparse rows."""
        from gpukmeans.algorithms.hartigan.wide import descend

        source = self._source
        size = max(64 * self._k, 4096, min(source.n_rows // 4, 4 * source.n_features))
        sample = self._sampler.draw(size)
        weights = np.array(sample.host_weights())
        rows = rng.permutation(np.flatnonzero(weights))
        return descend(sample.block, weights, rows, centres, self._most_rounds // 2, 1e-4)[0]

    def _refine_on_sample(self, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        from gpukmeans.algorithms import condensing, splitting, trial

        source, k = self._source, self._k
        if self._sample is None:
            self._sample = self._sampler.draw(self._sample_size(), source.backend.asarray(centres))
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

    def _sample_size(self) -> int:
        source, k = self._source, self._k
        # With fewer than 64 rows a centre, refinement fits the noise of wide rows.
        needed = max(8 * k, min(64 * k, 2 * _SAMPLE_CELLS // source.row_cells))
        wanted = max(4096, min(source.n_rows // 16, 1024 * k, 1 << 16))
        return max(needed, min(wanted, _SAMPLE_CELLS // source.row_cells))
