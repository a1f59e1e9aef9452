"""K-medians: Lloyd's loop with Manhattan distances, and medians for centres.

Bradley, Mangasarian and Street, "Clustering via concave minimization", 1997. The swaps follow Arya
et al., "Local search heuristics for k-median and facility location problems", 2004.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, fit
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.objective import Objective
from gpukmeans.algorithms.sampling import Sampler
from gpukmeans.algorithms.seeding import seed_rows
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.arrays import Array
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.protocol import TIE, UpdateRule
from gpukmeans.sources.memory import ManhattanSource, MemorySource
from gpukmeans.sources.protocol import Source

_CANDIDATES = 16
_SWAP_CELLS = 1 << 22
"""The swap search keeps the distance from each row of its sample to each centre."""


class Medians(Objective):
    takes_sparse = is_squared = has_means = False

    def view(self, source: MemorySource) -> MemorySource:
        return ManhattanSource(source.backend, source.X, source.weights)

    def update_rule(self, source: Source) -> UpdateRule:
        return UpdateRule("median", source.is_float32)


MEDIANS = Medians()


def fit_medians(
    source: MemorySource, settings: Settings, callback: Callable[[Iteration], object] | None
) -> Clustering:
    """The usual refinement minimises squares, which outliers rule; this one swaps centres."""
    k, init, rng = settings.n_clusters, settings.init, np.random.default_rng([settings.seed, 1])
    refines = settings.refine and k > 1
    if callable(init) and not refines:
        return fit(source, replace(settings, refine=False), callback)
    size = max(min(max(2048, 32 * k), _SWAP_CELLS // k), 2 * k)
    sample = Sampler(source, k, rng).summary(size)

    def next_centres() -> np.ndarray:
        seeds = init() if callable(init) else seed_rows(sample, k, init, 1, rng)[0]
        if not refines:
            return seeds
        centres = _swap(sample, sample.backend.asarray(seeds), rng)
        is_large = source.weights is None and source.n_rows >= 64 * size
        return _approach(source, centres, settings, rng) if is_large else centres

    return fit(source, replace(settings, init=next_centres, refine=False), callback)


def _approach(
    source: MemorySource, centres: np.ndarray, settings: Settings, rng: np.random.Generator
) -> np.ndarray:
    """Go most of the way on some of the rows. A far group that they miss keeps its centre."""
    backend, drawn = source.backend, source.draw(source.n_rows // 12, rng)[0]
    some = ManhattanSource(backend, source.rows(drawn))
    start, tolerance = backend.asarray(centres[None]), shift_tolerance(some, settings.tol)
    runs = lloyd(some, start, settings.max_iter, tolerance, Relocation("keep"), objective=MEDIANS)
    return backend.to_host(runs.centres)[0]


def _swap(sample: MemorySource, centres: Array, rng: np.random.Generator) -> np.ndarray:
    """Move one centre at a time onto a badly served row, while that lowers the inertia."""
    backend, weights, k = sample.backend, sample.host_weights(), centres.shape[0]

    def table(points: np.ndarray) -> np.ndarray:
        return backend.to_host(sample.block.pairwise(backend.asarray(points), backend.xp.float64))

    def settle(start: Array) -> np.ndarray:
        runs = lloyd(
            sample, backend.asarray(start)[None, ...], 2, 0.0, Relocation(), objective=MEDIANS
        )
        return backend.to_host(runs.centres)[0]

    best, failures = settle(centres), 0
    distances = table(best)
    for _ in range(4 + min(k, 32)):
        labels, (first, second) = distances.argmin(axis=1), np.partition(distances, 1)[:, :2].T
        inertia = np.sum(weights * first)
        if inertia == 0 or failures == 2:
            break
        drawn = rng.choice(len(first), _CANDIDATES, p=weights * first / inertia)
        rows = backend.to_host(sample.take(drawn))
        # The inertia if a candidate took each centre's place, and nothing else moved.
        after = np.empty((_CANDIDATES, k))
        for candidate, offered in enumerate(table(rows).T):
            kept = np.minimum(offered, first)
            orphaned = weights * (np.minimum(offered, second) - kept)
            after[candidate] = np.sum(weights * kept) + np.bincount(labels, orphaned, k)
        candidate, replaced = divmod(int(coarsen(after).argmin()), k)
        trial = best.copy()
        trial[replaced] = rows[candidate]
        trial = settle(trial)
        tried = table(trial)
        found = np.sum(weights * tried.min(axis=1))
        failures = failures + 1 if found > inertia * (1 - 1e-3) else 0
        if found < inertia * (1 - TIE):
            best, distances = trial, tried
    return best
