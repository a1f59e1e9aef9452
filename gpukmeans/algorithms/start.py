"""First centres: the samples that they are seeded and refined on, and how much work that gets."""

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import Clusters, Problems
from gpukmeans.algorithms.progress import report
from gpukmeans.algorithms.refinement import refine
from gpukmeans.algorithms.sampling import Sampler, seeding_size
from gpukmeans.algorithms.seeding import Init, seed_rows
from gpukmeans.algorithms.splitting import grow
from gpukmeans.backends.exact import coarsen
from gpukmeans.lazy import cached_property
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source

MOST_ROUNDS = 8
_FIRST_CENTRES = 32
"""k-means++ takes a step for each centre, so where that is slow it gives only these."""
_SAMPLE_CELLS = 1 << 26
_ROW_CELLS = 60
"""A step takes as long over a row as over this many more features."""
_CHEAP_CELLS = 1 << 22
"""A round on so few cells takes a few milliseconds."""
_TINY_CELLS = 1 << 17
"""A smaller problem is solved several times at once, for little more than the price of one."""


class Starter:
    """Gives each restart its first centres. Restarts share the samples.

    With no `rounds`, centres are seeded and given one descent, but never split and merged.
    """

    def __init__(
        self,
        source: Source,
        k: int,
        init: Init,
        rng: np.random.Generator,
        rounds: int = MOST_ROUNDS,
        is_quick: bool = False,
    ) -> None:
        self._source, self._k, self._init, self._is_quick = source, k, init, is_quick
        self._most_rounds = rounds if k > 1 else 0
        self._sampler = Sampler(source, k, rng)
        self._problems: Problems | None = None
        self.mean_distance = 0.0
        """The squared distance of a typical row to its centre, as the last start found it."""

    def centres(self, rng: np.random.Generator) -> ndarray:
        """(k, d), on the host."""
        if callable(self._init) and not self._most_rounds:
            return self._init()
        report("Seeding")
        if isinstance(self._source, MemorySource) and self._source.is_wide:
            centres = self._start_wide(rng)
        else:
            found = self._refined(rng) if self._most_rounds else self._seeded(rng)
            best = coarsen(found.inertia).argmin()
            centres = found.centres[best]
            self.mean_distance = float(found.inertia[best] / found.weights[best].sum())
        return centres.astype(np.float32).astype(np.float64) if self._source.is_float32 else centres

    def _seeded(self, rng: np.random.Generator) -> Clusters:
        """Nothing later finds a small far cluster, so the seeds come from a sample that has it."""
        problems = self._problems = self._problems or Problems(
            self._sampler.summary(self._sample_size).dense()
        )
        few = Sampler(problems.sample, _FIRST_CENTRES, rng).summary(seeding_size(_FIRST_CENTRES))
        seeds = self._seed(problems.sample, few, 1, rng)
        clusters = grow(problems, self._begin(problems, seeds, 2), self._k, 2, rng)
        if self._is_quick:
            return problems.improve(clusters, clusters.centres, 2)
        return problems.settle(clusters, 4 * self._steps)

    def _refined(self, rng: np.random.Generator) -> Clusters:
        copies = min(max(_TINY_CELLS // self._cells(self._source.n_rows), 1), 8)
        if callable(self._init):
            seeds = self._init()[None].repeat(copies, axis=0)
        else:
            pilot = self._sampler.pilot.dense()
            seeds = self._seed(pilot, None, copies, rng)
            if seeds.shape[1] < self._k:
                problems = Problems(pilot)
                seeds = grow(problems, self._begin(problems, seeds, 2), self._k, 2, rng).centres
        problems = self._problems = self._problems or Problems(
            self._sampler.draw(self._sample_size, self._source.backend.asarray(seeds[0])).dense()
        )
        clusters = self._begin(problems, seeds, 1 if self._steps == 2 else self._steps)
        return refine(problems, clusters, self._rounds, self._steps, rng, are_copies=True)

    def _seed(
        self, sample: MemorySource, few: MemorySource | None, copies: int, rng: np.random.Generator
    ) -> ndarray:
        """(copies, k or fewer, d). Fewer come from `few` of the sample's rows."""
        assert not callable(self._init)
        k = self._k
        if self._init == "random":
            return seed_rows(sample, k, self._init, copies, rng)
        if k * k * (sample.n_features + 6) > 1000 * _FIRST_CENTRES**2 or self._is_quick:
            k = min(k, _FIRST_CENTRES)
            sample = Sampler(sample, k, rng).pilot if few is None else sample
        return seed_rows(few or sample, k, self._init, copies, rng)

    def _begin(self, problems: Problems, seeds: ndarray, steps: int) -> Clusters:
        return problems.start(np.tile(np.arange(problems.sample.n_rows), len(seeds)), seeds, steps)

    def _start_wide(self, rng: np.random.Generator) -> ndarray:
        """Splitting and merging dense centres would cost more than a fit of such sparse rows."""
        source, k, init = self._source, self._k, self._init
        if callable(init):
            centres = init()
        else:
            centres = seed_rows(self._sampler.summary(seeding_size(k)), k, init, 1, rng)[0]
        if not self._most_rounds:
            return centres
        sample = self._sampler.draw(
            max(64 * k, 4096, min(source.n_rows // 4, 4 * source.n_features))
        )
        assert sample.sparse_block
        rows = rng.permutation(np.flatnonzero(sample.host_weights()))
        return sample.sparse_block.hartigan(rows, centres, min(self._most_rounds - 1, 4), 1e-4)[0]

    @cached_property
    def _sample_size(self) -> int:
        source, k = self._source, self._k
        # With fewer than 64 rows a centre, refinement fits the noise of wide rows.
        wanted = max(4096, 64 * k, min(source.n_rows // 16, 256 * k, 1 << 16))
        wanted = max(2048, 24 * k) if self._is_quick else wanted
        return max(8 * k, min(wanted, _SAMPLE_CELLS // source.n_features))

    def _cells(self, n_rows: int) -> int:
        return n_rows * (self._source.n_features + _ROW_CELLS)

    @cached_property
    def _share(self) -> float:
        """The rounds that would take about as long as the passes over all rows."""
        assert self._problems
        source = self._source
        passes = self._cells(source.n_rows) / 4 + source.n_rows * source.n_features * self._k / 2048
        return (_CHEAP_CELLS + passes) / self._cells(self._problems.sample.n_rows)

    @property
    def _rounds(self) -> int:
        return min(int(self._share), self._most_rounds)

    @property
    def _steps(self) -> int:
        return 2 if self._share < 3 else 3
