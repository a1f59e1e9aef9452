"""First centres: the samples that they are seeded and refined on, and how much work that gets."""

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import Clusters, Problems
from gpukmeans.algorithms.progress import report
from gpukmeans.algorithms.refinement import MOST_ROUNDS, refine
from gpukmeans.algorithms.sampling import Sampler, seeding_size
from gpukmeans.algorithms.seeding import Init, seed_rows
from gpukmeans.algorithms.splitting import GROWTH, grow
from gpukmeans.algorithms.univariate import optimal_centres
from gpukmeans.backends.exact import coarsen
from gpukmeans.lazy import cached_property
from gpukmeans.sources.memory import MemorySource, ranked
from gpukmeans.sources.protocol import Source

_PLUSPLUS_WORK = 1e6
"""k-means++ takes a step for each centre. Past this k^2 * d, it gives only the first centres."""
_FIRST_CENTRES = 32
_SAMPLE_CELLS = 1 << 26
_UNIVARIATE_ROWS = 1 << 21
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
        elif self._is_plain:
            centres = self._seeds(1, rng)[0]
        elif self._optimum is not None:
            centres = self._optimum[:, None]
        else:
            centres = self._best(self._search(rng))
        return centres.astype(np.float32).astype(np.float64) if self._source.is_float32 else centres

    @property
    def _is_plain(self) -> bool:
        """Whether unrefined seeds go straight to Lloyd's iterations, which are then cheap."""
        is_small = self._cells(self._source.n_rows) <= _CHEAP_CELLS / 8
        return is_small and self._seeds_all and not (self._most_rounds or self._is_quick)

    @property
    def _seeds_all(self) -> bool:
        work = self._k**2 * (self._source.n_features + 6)
        return work <= _PLUSPLUS_WORK or self._k <= _FIRST_CENTRES or self._init == "random"

    @cached_property
    def _optimum(self) -> ndarray | None:
        if self._source.n_features > 1 or callable(self._init) or not self._most_rounds:
            return None
        sample = self._sampler.summary(_UNIVARIATE_ROWS).dense()
        values = sample.backend.to_host(sample.rows(np.arange(sample.n_rows)))[:, 0]
        weights = None if sample.weights is None else sample.host_weights()
        return optimal_centres(sample.backend, values, weights, self._k)

    def _search(self, rng: np.random.Generator) -> Clusters:
        source, k, refines = self._source, self._k, self._most_rounds > 0
        size = self._cells(source.n_rows) + source.n_rows * k * (source.n_features + 1) // 2
        copies = min(max(_TINY_CELLS // size, 1), 8) if refines else 1
        seeds = self._seeds(copies, rng)
        problems = self._problems = self._problems or Problems(
            self._sampler.draw(self._sample_size(), source.backend.asarray(seeds[0])).dense()
        )
        # The rounds that would take about as long as the passes over all rows.
        passes = self._cells(source.n_rows) / 8 + source.n_rows * source.n_features * k / 2048
        merging = k * k * (source.n_features + 16) / 4
        rounds = (_CHEAP_CELLS + passes) / (self._cells(problems.sample.n_rows) + merging)
        steps = 2 if rounds < MOST_ROUNDS else 3
        clusters = grow(problems, problems.start(seeds, 1 if rounds < 3 else steps), k, 2, rng)
        if refines:
            rounds = min(int(rounds), self._most_rounds)
            clusters = refine(problems, clusters, rounds, steps, rng, are_copies=True)
        else:
            clusters = clusters if problems.splits_in_full(k) else problems.look_afar(clusters)
            if not self._is_quick:
                clusters = problems.improve(clusters, None, 4 * steps)
        if self._is_quick or source.n_rows < 12 * problems.sample.n_rows:
            return clusters
        # On a small share of the rows, these steps cost less than the passes that they save.
        return problems.improve(clusters, None, 20)

    def _seeds(self, copies: int, rng: np.random.Generator) -> ndarray:
        """(copies, k, d); or fewer than k, for splitting to finish on the larger sample."""
        k, init, sampler = self._k, self._init, self._sampler
        if callable(init):
            return init()[None].repeat(copies, axis=0)
        if init == "random":
            return seed_rows(sampler.pilot, k, init, copies, rng)
        if self._seeds_all:
            # The pilot misses small far clusters. Splitting finds them; without it, seeding must.
            sample = sampler.pilot if self._most_rounds else sampler.summary(seeding_size(k))
            return seed_rows(sample.dense(), k, init, copies, rng)
        first, pilot = min(k // 2, _FIRST_CENTRES), sampler.pilot.dense()
        seeds = seed_rows(Sampler(pilot, first, rng).pilot, first, init, copies, rng)
        problems = Problems(pilot)
        return grow(problems, problems.start(seeds, 2), -(-k // GROWTH), 2, rng).centres

    def _best(self, found: Clusters) -> ndarray:
        """The centres of the best copy. Those of empty clusters go to its costliest rows."""
        assert self._problems
        best, sample = coarsen(found.inertia).argmin(), self._problems.sample
        centres, costs, weights = found.centres[best], found.costs[best], found.weights[best]
        self.mean_distance = float(costs.sum() / weights.sum())
        if len(empty := (weights == 0).nonzero()[0]):
            worst = found.rows.reshape(found.costs.shape)[best, ranked(coarsen(costs), len(empty))]
            centres[empty[: len(worst)]] = sample.backend.to_host(sample.take(worst))
        return centres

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

    def _sample_size(self) -> int:
        source, k = self._source, self._k
        # With fewer than 64 rows a centre, refinement fits the noise of wide rows.
        wanted = max(4096, 64 * k, min(source.n_rows // 16, 1024 * k, 1 << 16))
        if self._is_quick:
            wanted = max(4096, 16 * k, min(source.n_rows // 4, 24 * k))
        return max(8 * k, min(wanted, _SAMPLE_CELLS // source.n_features))

    def _cells(self, n_rows: int) -> int:
        return n_rows * (self._source.n_features + _ROW_CELLS)
