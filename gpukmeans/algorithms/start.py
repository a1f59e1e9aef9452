"""First centres: seeded on a small sample, and refined on a larger one."""

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import Clusters, Problems
from gpukmeans.algorithms.effort import FIRST_CENTRES, Effort
from gpukmeans.algorithms.progress import report
from gpukmeans.algorithms.refinement import MOST_ROUNDS, refine
from gpukmeans.algorithms.sampling import Sampler, seeding_size
from gpukmeans.algorithms.seeding import Init, seed_rows
from gpukmeans.algorithms.splitting import GROWTH, grow
from gpukmeans.algorithms.univariate import optimal_centres
from gpukmeans.arrays import rounded
from gpukmeans.backends.exact import coarsen
from gpukmeans.lazy import cached_property
from gpukmeans.sources.memory import MemorySource, ranked
from gpukmeans.sources.protocol import Source

_UNIVARIATE_ROWS = 1 << 21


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
        self._effort = Effort(source.n_rows, source.n_features, k)
        self._seeds_all = self._effort.seeds_all or init == "random"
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
        elif (
            self._effort.is_small and self._seeds_all and not (self._most_rounds or self._is_quick)
        ):
            centres = self._seeds(1, rng)[0]
        elif self._optimum is not None:
            centres = self._optimum[:, None]
        else:
            centres = self._best(self._search(rng))
        return rounded(centres, self._source.is_float32)

    @cached_property
    def _optimum(self) -> ndarray | None:
        if self._source.n_features > 1 or callable(self._init) or not self._most_rounds:
            return None
        sample = self._sampler.summary(_UNIVARIATE_ROWS).dense()
        values = sample.backend.to_host(sample.rows(np.arange(sample.n_rows)))[:, 0]
        weights = None if sample.weights is None else sample.host_weights()
        return optimal_centres(sample.backend, values, weights, self._k)

    def _search(self, rng: np.random.Generator) -> Clusters:
        source, k, effort, refines = self._source, self._k, self._effort, self._most_rounds > 0
        seeds = self._seeds(effort.copies if refines else 1, rng)
        if self._problems is None:
            size, rough = effort.sample_size(self._is_quick), source.backend.asarray(seeds[0])
            self._problems = Problems(
                self._sampler.draw(size, rough).dense(), self._is_quick and not refines
            )
        problems, rounds = self._problems, effort.rounds(self._problems.sample.n_rows)
        steps = 2 if rounds < MOST_ROUNDS else 3
        clusters = grow(problems, problems.start(seeds, 1 if rounds < 3 else steps), k, 2, rng)
        if refines:
            rounds = min(rounds, self._most_rounds)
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
        first, pilot = min(k // 2, FIRST_CENTRES), sampler.pilot.dense()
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
        size = max(64 * k, 4096, min(source.n_rows // 4, 4 * source.n_features))
        sample = self._sampler.draw(size)
        assert sample.sparse_block
        rows = rng.permutation(np.flatnonzero(sample.host_weights()))
        return sample.sparse_block.hartigan(rows, centres, min(self._most_rounds - 1, 4), 1e-4)[0]
