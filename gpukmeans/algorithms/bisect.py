"""Bisecting k-means: cut one cluster in two until there are k.

The cuts are made on a sample. One Lloyd iteration over all rows then turns the leaves into means,
and gives each row its nearest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, fit
from gpukmeans.algorithms.sampling import Sampler
from gpukmeans.algorithms.seeding import SEEDERS, TIE
from gpukmeans.arrays import Array
from gpukmeans.backends.cpu.threads import Plan
from gpukmeans.sources.memory import MemorySource

STRATEGIES = ("biggest_inertia", "largest_cluster")
_FEW_CELLS = 1 << 20
"""A sparse sample with no more cells than this is cut as a dense one."""
_FEW_ROWS = 512
"""A larger dense leaf is first cut on about this many of its rows."""
_GAIN_PER_TOL = 20
"""A dense cut ends when a pass saves this many times `tol` of its inertia."""
_MOST_AT_ONCE = 8
"""Leaves cut side by side. It orders the random draws, so it cannot follow the thread count."""


@dataclass(frozen=True)
class BisectSettings(Settings):
    init: str | Callable[[], np.ndarray] = "random"
    bisecting_strategy: str = "biggest_inertia"
    seed_cut: Callable[[Array], np.ndarray] | None = None
    """In place of `init`: two centres for the given rows."""


class _Leaf(NamedTuple):
    rows: np.ndarray
    centre: np.ndarray
    priority: float
    """Zero if it cannot be cut."""
    halves: list[Any]
    """The leaves that will take its place, once they are known."""


def fit_bisecting(
    source: MemorySource, settings: BisectSettings, callback: Callable[[Iteration], object] | None
) -> Clustering:
    k, rng = settings.n_clusters, np.random.default_rng(settings.seed)
    # A mean of sparse rows needs many of them to see each feature.
    size = max(8192, 128 * k, source.n_features * source.is_wide)
    sample = Sampler(source, k, rng).summary(size)
    cutter = _Cutter(sample, settings, rng)
    leaves = [cutter.root()]
    while len(leaves) < k:
        at = max(range(len(leaves)), key=lambda at: leaves[at].priority)
        if not leaves[at].priority:
            break
        if not leaves[at].halves:
            # Close rivals are almost sure to have their turn, so threads can cut them now.
            bar = leaves[at].priority / 2
            waiting = [leaf for leaf in leaves if leaf.priority > bar and not leaf.halves]
            waiting.sort(key=lambda leaf: -leaf.priority)
            cutter.cut(waiting[: min(_MOST_AT_ONCE, (k - len(leaves) + 1) // 2)])
        leaves[at : at + 1] = leaves[at].halves
        if callback:
            callback(Iteration(0, len(leaves), np.stack([leaf.centre for leaf in leaves]), np.inf))
    # With fewer distinct rows than clusters, some centres repeat.
    leaves += leaves[-1:] * (k - len(leaves))
    centres = np.array([leaf.centre for leaf in leaves], np.float64)
    # Copies of one row must get that row for a centre, whatever the moves have rounded.
    firsts = source.backend.to_host(sample.take(np.array([leaf.rows[0] for leaf in leaves])))
    stored = np.flatnonzero(firsts != 0)
    found, exact = centres.take(stored), firsts.take(stored)
    centres.put(stored, np.where(np.abs(found - exact) <= 1e-13 * np.abs(exact), exact, found))
    return fit(source, Settings(k, centres.copy, max_iter=1, tol=0, refine=False))


class _Cutter:
    """Works on the host, so that every backend cuts alike."""

    def __init__(
        self, sample: MemorySource, settings: BisectSettings, rng: np.random.Generator
    ) -> None:
        self._sample, self._settings, self._rng = sample, settings, rng
        self._weights = np.array(sample.host_weights())
        self._dense = None
        if sample.sparse is None or sample.n_rows * sample.n_features <= _FEW_CELLS:
            backend = sample.backend
            rows = sample.block.take(backend.asarray(np.arange(sample.n_rows)))
            self._dense = np.require(
                backend.to_host(backend.asarray(rows, sample.dtype)), None, ["C", "W"]
            )

    def root(self) -> _Leaf:
        rows = np.flatnonzero(self._weights)
        return _Leaf(rows, self._sample.backend.to_host(self._sample.take(rows[:1]))[0], 1.0, [])

    def cut(self, leaves: list[_Leaf]) -> None:
        """Fill in the leaves' halves."""
        tries = range(self._settings.n_init)
        starts = [[self._start(leaf.rows) for _ in tries] for leaf in leaves]

        def task(_: int, first: int, stop: int) -> None:
            for at in range(first, stop):
                leaves[at].halves.extend(self._halves(leaves[at], starts[at]))

        plan = Plan.of(len(leaves), 4 * len(leaves[-1].rows) * (self._sample.row_cells + 16))
        (plan._replace(items_per_task=1) if plan.workers > 1 else plan).run(task)

    def _halves(self, leaf: _Leaf, starts: list[np.ndarray]) -> list[_Leaf]:
        """Two leaves; or the same one, marked, if its rows are all alike."""
        centres, sides, errors = self._attempt(leaf.rows, starts[0])
        for start in starts[1:]:
            if (other := self._attempt(leaf.rows, start))[2].sum() < errors.sum() * (1 - TIE):
                centres, sides, errors = other
        sizes = np.bincount(sides, self._weights[leaf.rows], 2)
        if not sizes.all():
            return [leaf._replace(priority=0.0, halves=[])]
        by_size = self._settings.bisecting_strategy == "largest_cluster"
        scores = sizes * (errors > 0) if by_size else errors
        return [_Leaf(leaf.rows[sides == side], centres[side], scores[side], []) for side in (0, 1)]

    def _attempt(self, rows: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, ...]:
        """Two centres, each row's side, and each side's inertia."""
        from gpukmeans.algorithms.hartigan import settling, wide  # these import Numba

        settings = self._settings
        if self._dense is None:
            block = self._sample.block
            return wide.descend(block, self._weights, rows, start, settings.max_iter, settings.tol)
        tol = _GAIN_PER_TOL * settings.tol
        for step in sorted({max(len(rows) // _FEW_ROWS, 1), 1}, reverse=True):
            some = np.ascontiguousarray(rows[::step])
            found = settling.settle(self._dense, self._weights, some, start, settings.max_iter, tol)
            start = found[0]
        return found

    def _start(self, rows: np.ndarray) -> np.ndarray:
        settings, sample, weights = self._settings, self._sample, self._weights[rows]
        if settings.seed_cut:
            return settings.seed_cut(sample.rows(rows))
        if settings.init == "random":
            running = np.cumsum(weights)
            drawn = rows[running.searchsorted(self._rng.random(2) * running[-1])]
            return sample.take(drawn) if self._dense is None else self._dense[drawn]
        part = sample.subset(rows, weights)
        return sample.backend.to_host(SEEDERS[str(settings.init)](part, 2, [self._rng]))[0]
