"""Many problems of one shape at once: the default fit's own steps, along their axis of problems."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import Clusters, Problems, descend, nearest, whole_lists
from gpukmeans.algorithms.fit import Settings
from gpukmeans.algorithms.refinement import MOST_ROUNDS, refine
from gpukmeans.algorithms.seeding import draw_distinct
from gpukmeans.algorithms.splitting import GROWTH, grow
from gpukmeans.algorithms.univariate import optimal_centres
from gpukmeans.arrays import rounded, slabs
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.protocol import TIE
from gpukmeans.backends.tasks import for_each
from gpukmeans.sources.groups import rounding_noise
from gpukmeans.sources.importance import draw_evenly
from gpukmeans.sources.memory import MemorySource, ranked

_SLAB_ROWS = 1 << 18
"""Problems go together up to this many rows, which bounds the memory."""
_MOST_SURPRISE = np.array([1.25, 2.5])
"""An even sample can miss a few far rows. All rows then cost this many times more than it foretold,
in all or in the worst cluster."""
_SMALL_WORK = 1 << 26
"""Up to this many rows * clusters * features in all, refinement takes every round that pays."""


class Solutions(NamedTuple):
    """On the host."""

    centres: ndarray
    """(B, k, d) float64"""
    labels: ndarray
    """(B, n) int32"""
    inertia: ndarray
    """(B,)"""

    def put(self, problems: ndarray | list[int], new: Iterable[ndarray]) -> None:
        for kept, part in zip(self, new, strict=True):
            kept[problems] = part


def fit_batched(source: MemorySource, batch: int, settings: Settings) -> Solutions:
    """Each problem is an equal run of the rows. An `init` function gives (B, k, d) centres."""
    n, k, d = source.n_rows // batch, settings.n_clusters, source.n_features
    best = Solutions(
        np.empty((batch, k, d)), np.empty((batch, n), np.int32), np.full(batch, np.inf)
    )
    given = settings.init() if callable(settings.init) else None
    parts = list(slabs(batch, min(_SLAB_ROWS // n, -(-batch // 2))))
    rngs, problems = np.random.default_rng(settings.seed).spawn(len(parts)), Problems(source)

    def solve(number: int) -> None:
        part = parts[number]
        rows = np.arange(part.start * n, part.stop * n).reshape(-1, n)
        for _ in range(settings.n_init):
            seeds = None if given is None else given[part]
            centres = _centres(problems, rows, seeds, settings, rngs[number])
            found = _settled(problems, rows, centres, settings.max_iter)
            is_better = found.inertia < best.inertia[part] * (1 - TIE)
            best.put(part.start + is_better.nonzero()[0], (it[is_better] for it in found))

    for_each(source.backend, solve, range(len(parts)), 20.0 * source.n_rows * (d + 60))
    return best


def _centres(
    problems: Problems,
    rows: ndarray,
    seeds: ndarray | None,
    settings: Settings,
    rng: np.random.Generator,
) -> ndarray:
    source, batch, k = problems.sample, len(rows), settings.n_clusters
    if seeds is not None and not settings.refine:
        lists = whole_lists(rows.ravel(), batch, k)
        return descend(source, seeds, lists, settings.max_iter, False).centres.reshape(seeds.shape)
    if source.n_features > 1 or seeds is not None or not settings.refine:
        return _descended(problems, rows, seeds, settings, rng)
    centres = np.empty((batch, k, 1))
    for problem, some in enumerate(rows):
        if (optimum := _optimum(problems, some, k)) is None:
            optimum = _descended(problems, some[None], None, settings, rng).ravel()
        centres[problem, :, 0] = optimum
    return centres


def _descended(
    problems: Problems,
    rows: ndarray,
    seeds: ndarray | None,
    settings: Settings,
    rng: np.random.Generator,
) -> ndarray:
    """Centres from a search on a sample, after a descent on all rows."""
    n, k = rows.shape[1], settings.n_clusters
    steps = min(2 if settings.effort == "quick" else 6 + k // 16, 24, settings.max_iter)
    clusters = _searched(problems, rows, seeds, 64 * k + 256, settings, rng)
    if clusters.costs.shape[1] < n:
        some, clusters = clusters, problems.start(clusters.centres, steps, rows.ravel())
        if not np.any(_errors(clusters) > _MOST_SURPRISE * _errors(some)):
            return clusters.centres
        clusters = refine(problems, clusters, 2, 2, rng)
    # No Lloyd pass follows, so each row meets every centre once more here.
    return problems.start(clusters.centres, min(steps, 8), clusters.rows).centres


def _searched(
    problems: Problems,
    rows: ndarray,
    seeds: ndarray | None,
    size: int,
    settings: Settings,
    rng: np.random.Generator,
) -> Clusters:
    """Seeded and refined on about `size` rows of each problem."""
    source, (batch, n), k = problems.sample, rows.shape, settings.n_clusters

    def sample(size: int) -> ndarray:
        return (rows if n <= 2 * size else rows[:, draw_evenly(n, size, rng)[0]]).ravel()

    if seeds is None and settings.init == "random":
        picks = [some[draw_distinct(problems.weights_of(some), k, rng)] for some in rows]
        seeds = source.backend.to_host(source.take(np.concatenate(picks))).reshape(batch, k, -1)
    elif seeds is None:
        first = source.backend.to_host(source.take(rows[:, 0].copy()))[:, None]
        whole = problems.start(first, 1, sample(size // 8))
        seeds = grow(problems, whole, -(-k // GROWTH), 2, rng).centres
    clusters = grow(problems, problems.start(seeds, 1, sample(size)), k, 2, rng)
    if not settings.refine or settings.effort == "quick" or k == 1:
        return clusters
    is_small = source.n_rows * k * (source.n_features + 16) <= _SMALL_WORK
    return refine(problems, clusters, MOST_ROUNDS if is_small else 1, 3 if is_small else 2, rng)


def _errors(clusters: Clusters) -> ndarray:
    """(B, 2): the inertia, and that of the worst cluster, for a unit of weight."""
    both = np.stack([clusters.inertia, clusters.errors.max(axis=1)], axis=1)
    return both / np.maximum(clusters.weights.sum(axis=1, keepdims=True), 1e-300)


def _optimum(problems: Problems, rows: ndarray, k: int) -> ndarray | None:
    source = problems.sample
    values = source.backend.to_host(source.rows(rows))[:, 0]
    weights = None if source.weights is None else problems.weights_of(rows)
    return optimal_centres(source.backend, values, weights, k)


def _settled(problems: Problems, rows: ndarray, centres: ndarray, steps: int) -> Solutions:
    """Labelled. A problem whose empty clusters had to be filled takes Lloyd's steps again."""
    source = problems.sample
    centres = rounded(centres, source.is_float32)
    found = _labelled(problems, rows, centres)
    if len(filled := (found.centres != centres).any(axis=(1, 2)).nonzero()[0]):
        lists = whole_lists(rows[filled].ravel(), len(filled), centres.shape[1])
        seeds = found.centres[filled]
        centres = descend(source, seeds, lists, steps, False).centres.reshape(seeds.shape)
        found.put(filled, _labelled(problems, rows[filled], centres))
    # If every cluster is copies of one row, that row is its centre, however a mean rounds.
    weights = problems.weights_of(rows)
    noise = rounding_noise(source) * weights.sum(axis=1)
    for problem in np.flatnonzero((found.inertia > 0) & (found.inertia <= noise)).tolist():
        centres, counts = found.centres[problem].copy(), weights[problem] > 0
        copies = source.backend.to_host(source.take(rows[problem, counts]))
        centres[found.labels[problem, counts]] = copies
        if not (exact := _labelled(problems, rows[problem, None], centres[None])).inertia[0]:
            found.put([problem], exact)
    return found


def _labelled(problems: Problems, rows: ndarray, centres: ndarray) -> Solutions:
    """Each row's nearest centre. One that gets no weight moves to its problem's furthest row."""
    source, (batch, k, _) = problems.sample, centres.shape
    lists, weights = whole_lists(rows.ravel(), batch, k), problems.weights_of(rows)
    centres = rounded(centres, source.is_float32)
    while True:  # each turn lowers the inertia
        labels, distances = nearest(source.backend, source.block, centres, 1, lists)
        costs, filled = distances.reshape(rows.shape) * weights, 0
        is_empty = np.bincount(labels[:, 0], weights.ravel(), batch * k).reshape(batch, k) == 0
        for problem in is_empty.any(axis=1).nonzero()[0]:
            empty = is_empty[problem].nonzero()[0]
            if len(furthest := ranked(coarsen(costs[problem]), len(empty))):
                found = source.take(rows[problem, furthest])
                centres[problem, empty[: len(furthest)]] = source.backend.to_host(found)
                filled += 1
        if not filled:
            return Solutions(centres, labels.reshape(rows.shape) % k, costs.sum(axis=1))
