"""K-medians: Lloyd's loop with Manhattan distances, and medians for centres."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans.algorithms.empty import Refill
from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, fit
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.seeding import SEEDERS, TIE
from gpukmeans.algorithms.start import Starter
from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.manhattan.block import ManhattanBlock
from gpukmeans.backends.protocol import Block, Step
from gpukmeans.sources.groups import members
from gpukmeans.sources.memory import MemorySource, MemoryTracking, coarsen
from gpukmeans.sources.protocol import Picked, Score

_SORT_CELLS = 1 << 22
_CANDIDATES = 16
_SWAP_CELLS = 1 << 22
"""The swap search keeps the distance from each row of its sample to each centre."""


class ManhattanSource(MemorySource):
    """Every distance, and so the inertia, is Manhattan."""

    def _open(self, X: Array) -> Block:
        return ManhattanBlock(self.backend, X, self.weights)

    def track(self, centres: Array) -> MemoryTracking:
        return _MedianTracking(self, centres)


def fit_medians(
    source: MemorySource, settings: Settings, callback: Callable[[Iteration], object] | None
) -> Clustering:
    """The usual refinement minimises squares, which outliers rule; this one swaps centres."""
    k, init, rng = settings.n_clusters, settings.init, np.random.default_rng([settings.seed, 1])
    if not settings.refine or k == 1:
        return fit(source, replace(settings, refine=False), callback)
    size = max(min(max(2048, 32 * k), _SWAP_CELLS // k), 2 * k)
    sample = Starter(source, k, init, False, rng).summary(size)

    def next_centres() -> np.ndarray:
        seeds = init() if callable(init) else SEEDERS[init](sample, k, [rng])[0, ...]
        return _swap(sample, sample.backend.asarray(seeds), rng)

    return fit(source, replace(settings, init=next_centres, refine=False), callback)


def _swap(sample: MemorySource, centres: Array, rng: np.random.Generator) -> np.ndarray:
    """Move one centre at a time onto a badly served row, while that lowers the inertia."""
    backend, weights, k = sample.backend, sample.host_weights(), centres.shape[0]

    def table(points: np.ndarray) -> np.ndarray:
        return backend.to_host(sample.block.pairwise(backend.asarray(points), backend.xp.float64))

    def settle(start: Array) -> np.ndarray:
        runs = lloyd(sample, backend.asarray(start)[None, ...], 2, 0.0, Refill())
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


class _MedianTracking(MemoryTracking):
    """Reports each cluster as its median with a weight of 1, so the "mean" is that median."""

    def __init__(self, source: MemorySource, centres: Array) -> None:
        (runs, k, d), xp, device = centres.shape, source.backend.xp, source.backend.device
        self._source = source
        self._labels = [np.full(source.n_rows, k, np.int32)] * runs
        self._medians = xp.zeros((runs, 1, k, d + 1), dtype=xp.float64, device=device)

    def labels(self, run: int) -> Array:
        return self._source.backend.asarray(self._labels[run])

    def step(self, centres: Array, active: Array) -> Step:
        source, backend, k = self._source, self._source.backend, centres.shape[1]
        for run in np.flatnonzero(backend.to_host(active)).tolist():
            old, new = self._labels[run], backend.to_host(source.block.assign(centres[run, ...]))
            changed, touched = old != new, np.zeros(k + 1, bool)
            touched[old[changed]] = touched[new[changed]] = True
            groups = members(new, k)
            for cluster in np.flatnonzero(touched[:k]).tolist():
                self._medians[run, 0, cluster, :] = 0.0
                self._write_median(groups[cluster], run, cluster)
            self._labels[run] = new
        return Step(self._medians, backend.xp.zeros_like(centres[:, 0, 0]))

    def _write_median(self, indices: np.ndarray, run: int, cluster: int) -> None:
        source, backend, xp = self._source, self._source.backend, self._source.backend.xp
        weights = None
        if source.weights is not None:
            weights = source.weights_at(indices)
            indices, weights = indices[weights > 0], backend.asarray(weights[weights > 0])
        if not len(indices):
            return
        rows = source.rows(indices)
        for some in slabs(source.n_features, _SORT_CELLS // len(indices)):
            self._medians[run, 0, cluster, some] = _medians(xp, rows[:, some].T, weights)
        self._medians[run, 0, cluster, -1] = 1.0

    def top_rows(self, run: int, centres: Array, count: int, score: Score) -> Picked:
        """Without weight: a row that leaves a cluster does not pull its median along."""
        picked = super().top_rows(run, centres, count, score)
        return picked._replace(weights=np.zeros_like(picked.weights))


def _medians(xp: Any, lines: Array, weights: Array | None) -> Array:
    """Each line's median: midway between two values if they split the weight evenly."""
    n = lines.shape[1]
    if weights is None:
        ordered = xp.sort(lines, axis=1, stable=False)
        middles = [ordered[:, (n - 1) // 2], ordered[:, n // 2]]
    else:
        order = xp.argsort(lines, axis=1, stable=False)
        in_order = xp.reshape(xp.take(weights, xp.reshape(order, (-1,))), order.shape)
        running = xp.cumulative_sum(in_order, axis=1)
        half = running[:, -1:] / 2
        # Rounding in the running sum, which differs between libraries, must not break a tie.
        places = [xp.count_nonzero(running < half * (1 + m), axis=1) for m in (-1e-12, 1e-12)]
        picks = [xp.take_along_axis(order, place[:, None], axis=1) for place in places]
        middles = [xp.take_along_axis(lines, pick, axis=1)[:, 0] for pick in picks]
    low, high = (xp.astype(middle, xp.float64) for middle in middles)
    return (low + high) / 2
