"""Bisecting k-means: cut the leaf of the highest priority in two, until there are k.

Steinbach, Karypis and Kumar, "A comparison of document clustering techniques", 2000. A half never
has a higher priority than its whole, so the tree is the k - 1 highest cuts, in whatever order they
are made. Each round therefore cuts all the likely leaves at once, on a sample. One Lloyd iteration
over all rows then turns the leaves into means, and gives each row its nearest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import descend
from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, fit
from gpukmeans.algorithms.sampling import Sampler
from gpukmeans.algorithms.seeding import Init
from gpukmeans.algorithms.splitting import draw_within, in_units
from gpukmeans.arrays import Array, order_by
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.protocol import Descent, Shortlists
from gpukmeans.backends.select import Job
from gpukmeans.parallel import parallel_map
from gpukmeans.sources.memory import MemorySource

STRATEGIES = ("biggest_inertia", "largest_cluster")
_RIVAL = 0.5
"""A leaf with this share of the highest priority is likely to have its turn."""


@dataclass(frozen=True)
class BisectSettings(Settings):
    init: Init = "random"
    bisecting_strategy: str = "biggest_inertia"
    seed_cut: Callable[[Array], ndarray] | None = None
    """In place of `init`: two centres for the given rows."""

    def job(self, n_rows: int, n_features: int) -> Job:
        """A few steps with two centres at each level of the tree, and one pass with all."""
        levels = int(self.n_clusters).bit_length()
        return Job(n_rows * n_features * (8 * levels * self.n_init + self.n_clusters), 30 * levels)


class _Nodes(NamedTuple):
    """Of the tree, parents before their halves. Each holds a run of the rows."""

    starts: ndarray
    sizes: ndarray
    parents: ndarray
    priorities: ndarray
    """Zero if it cannot be cut."""
    is_cut: ndarray
    centres: ndarray
    """An array of arrays, which grows without copying them."""


def fit_bisecting(
    source: MemorySource, settings: BisectSettings, callback: Callable[[Iteration], object] | None
) -> Clustering:
    k, rng = settings.n_clusters, np.random.default_rng(settings.seed)
    # A mean of sparse rows needs many of them to see each feature.
    sample = Sampler(source, k, rng).summary(max(4096, 128 * k, source.n_features * source.is_wide))
    cutter = _Cutter(sample if sample.is_wide else sample.dense(), settings, rng)
    nodes = cutter.root()
    while len(due := _highest(nodes, k - 1, ~nodes.is_cut)):
        priorities = nodes.priorities[due]
        # Halves of the first may yet push out the last, so only half of the due go at once.
        most = 1 + max(k - nodes.is_cut.sum(), 0) // 2 + k // 16
        nodes = cutter.cut(nodes, due[priorities >= _RIVAL * priorities[0]][:most])
        if callback:
            centres = _leaves(nodes, k)
            callback(Iteration(0, len(centres), centres, np.inf))
    centres = _leaves(nodes, k)
    # With fewer distinct rows than clusters, some centres repeat.
    centres = centres[np.minimum(np.arange(k), len(centres) - 1)]
    return fit(source, Settings(k, centres.copy, max_iter=1, tol=0, refine=False))


def _highest(nodes: _Nodes, count: int, is_wanted: ndarray) -> ndarray:
    """The wanted among the `count` nodes of the highest priority, the highest first."""
    best = np.argsort(-nodes.priorities, kind="stable")[:count]
    return best[is_wanted[best] & (nodes.priorities[best] > 0)]


def _leaves(nodes: _Nodes, k: int) -> ndarray:
    """The centres of the tree with at most k leaves, from left to right."""
    is_inner = np.zeros(len(nodes.starts) + 1, bool)
    is_inner[_highest(nodes, k - 1, nodes.is_cut)] = is_inner[-1] = True  # -1 is above the root
    leaves = np.flatnonzero(is_inner[nodes.parents] & ~is_inner[:-1])
    return np.stack([*nodes.centres[leaves[nodes.starts[leaves].argsort()]]])


class _Cutter:
    """Keeps the rows in the order of the tree, with each one's distance to its leaf's centre."""

    def __init__(
        self, sample: MemorySource, settings: BisectSettings, rng: np.random.Generator
    ) -> None:
        self._sample, self._settings, self._rng = sample, settings, rng
        self._weights = sample.host_weights()
        self._rows = np.flatnonzero(self._weights)
        self._distances = np.ones(len(self._rows))
        # A cut's gains fall with about the fourth power of its steps.
        self._steps = min(math.ceil(max(settings.tol, 1e-40) ** -0.25), settings.max_iter)

    def root(self) -> _Nodes:
        sample, n = self._sample, len(self._rows)
        centre = sample.backend.to_host(sample.take(self._rows[:1]))
        if not sample.is_wide:
            lists = Shortlists(self._rows, np.zeros(n, np.int32), np.zeros((1, 1), np.int32))
            _, self._distances, centre, _ = descend(sample, centre, lists, 1)
        return _Nodes._make(
            [*map(np.array, ([0], [n], [-1], [np.inf], [False])), np.fromiter(centre, object)]
        )

    def cut(self, nodes: _Nodes, due: ndarray) -> _Nodes:
        count, sizes = len(due), nodes.sizes[due]
        edges, leaf = np.append(0, sizes.cumsum()), np.arange(count, dtype=np.int32).repeat(sizes)
        places = np.arange(len(leaf)) + (nodes.starts[due] - edges[:-1]).repeat(sizes)
        lists = Shortlists(
            self._rows[places], leaf, np.arange(2 * count, dtype=np.int32).reshape(-1, 2)
        )
        weights, least = self._weights[lists.rows], np.full(count, np.inf)
        means, n_init = np.stack([*nodes.centres[due]]), self._settings.n_init
        # Hartigan's moves are made all at once, and can empty a small side. Lloyd's steps cannot.
        for attempt in range(n_init + 1):
            starts = self._starts(lists, edges, means, self._distances[places])
            found = self._descend(lists, edges, starts, hartigan=attempt < n_init)
            inertia = coarsen(np.bincount(leaf, weights * found.distances, count))
            if not attempt:
                labels, distances, centres, masses = found
            else:
                rows, halves = (inertia < least)[leaf], (inertia < least).repeat(2)
                labels[rows], distances[rows] = found.labels[rows], found.distances[rows]
                centres[halves], masses[halves] = found.centres[halves], found.weights[halves]
            least = np.minimum(inertia, least)
            if attempt + 1 == n_init and masses.all():
                break

        order = order_by(labels, 2 * count)
        self._rows[places], self._distances[places] = lists.rows[order], distances[order]
        sizes, errors = (np.bincount(labels, by, 2 * count) for by in (None, weights * distances))
        is_cut = sizes.reshape(-1, 2).all(axis=1)
        nodes.is_cut[due] = is_cut
        nodes.priorities[due[~is_cut]] = 0.0
        parents, starts = due.repeat(2), nodes.starts[due].repeat(2)
        starts[1::2] += sizes[::2]
        by_size = self._settings.bisecting_strategy == "largest_cluster"
        scores = coarsen(masses * (errors > 0) if by_size else errors) * (sizes > 1)
        priorities, are_kept = np.minimum(scores, nodes.priorities[parents]), is_cut.repeat(2)
        new = _Nodes(
            starts,
            sizes,
            parents,
            priorities,
            np.zeros(2 * count, bool),
            np.fromiter(centres, object),
        )
        return _Nodes(*(np.concatenate([a, b[are_kept]]) for a, b in zip(nodes, new, strict=True)))

    def _starts(
        self, lists: Shortlists, edges: ndarray, means: ndarray, distances: ndarray
    ) -> ndarray:
        """(leaves, 2, d): a drawn row and its mirror image in the mean, so no side is empty."""
        sample, settings, leaves = self._sample, self._settings, np.arange(len(means))
        if settings.seed_cut:
            parts = np.split(lists.rows, edges[1:-1])
            return np.stack([settings.seed_cut(sample.rows(rows)) for rows in parts])
        odds = self._weights[lists.rows] * (
            distances > 0 if settings.init == "random" else distances
        )
        masses = in_units(odds, np.bincount(lists.groups, odds)[lists.groups])
        drawn = draw_within(masses, edges, leaves.repeat(1 + sample.is_wide), self._rng)
        rows = sample.backend.to_host(sample.take(lists.rows[drawn]))
        if sample.is_wide:  # a sparse row's words would hold it to any centre made from it
            return rows.reshape(len(means), 2, -1)
        return np.stack([rows, 2 * means - rows], axis=1)

    def _descend(
        self, lists: Shortlists, edges: ndarray, starts: ndarray, hartigan: bool
    ) -> Descent:
        sample, settings = self._sample, self._settings
        if not (block := sample.sparse_block):
            return descend(sample, starts, lists, self._steps, hartigan)

        def cut(leaf: int) -> tuple[ndarray, ndarray, ndarray]:
            rows = lists.rows[edges[leaf] : edges[leaf + 1]]
            return block.hartigan(rows, starts[leaf], settings.max_iter, settings.tol)

        cycles = 4 * len(lists.rows) / len(starts) * (sample.row_cells + 16)
        cuts = parallel_map(cut, range(len(starts)), cycles)
        centres, sides, errors = map(np.concatenate, zip(*cuts, strict=True))
        labels = 2 * lists.groups + sides
        masses = np.bincount(labels, self._weights[lists.rows], len(centres))
        return Descent(labels, errors[labels] / masses[labels], centres, masses)
