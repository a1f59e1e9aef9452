"""Bisecting k-means: cut one cluster in two until there are k.

The cuts are made on a sample. One Lloyd iteration over all rows then turns the leaves into means,
and gives each row its nearest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Refill
from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, fit
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.seeding import SEEDERS, TIE
from gpukmeans.algorithms.start import Starter
from gpukmeans.arrays import Array
from gpukmeans.sources.memory import MemorySource, coarsen

STRATEGIES = ("biggest_inertia", "largest_cluster")


@dataclass(frozen=True)
class BisectSettings(Settings):
    init: str | Callable[[], np.ndarray] = "random"
    bisecting_strategy: str = "biggest_inertia"
    seed_cut: Callable[[Array], np.ndarray] | None = None
    """In place of `init`: two centres for the given rows."""


class _Leaf(NamedTuple):
    indices: np.ndarray
    centre: np.ndarray
    error: float
    priority: float
    """Negative if it cannot be cut."""


def fit_bisecting(
    source: MemorySource, settings: BisectSettings, callback: Callable[[Iteration], object] | None
) -> Clustering:
    k, rng = settings.n_clusters, np.random.default_rng(settings.seed)
    sample = Starter(source, k, "k-means++", False, rng).summary(max(8192, 256 * k))
    leaves = [_root(sample)]
    while len(leaves) < k:
        at = int(np.argmax([leaf.priority for leaf in leaves]))
        if leaves[at].priority < 0:
            break
        leaves[at : at + 1] = _cut(sample, leaves[at], settings, rng)
        if callback:
            callback(Iteration(0, len(leaves), np.stack([leaf.centre for leaf in leaves]), np.inf))
    # With fewer distinct rows than clusters, some centres repeat.
    centres = np.stack([leaves[min(at, len(leaves) - 1)].centre for at in range(k)])
    return fit(source, Settings(k, centres.copy, max_iter=1, tol=0, refine=False))


def _root(sample: MemorySource) -> _Leaf:
    indices = np.flatnonzero(sample.host_weights())
    anchor = sample.take(indices[:1])[0, :]
    moments = sample.backend.to_host(sample.moments(anchor, np.inf))
    offset = moments[:-2] / moments[-1]
    error = max(float(moments[-2] - moments[-1] * np.sum(offset**2)), 0.0)
    return _Leaf(indices, sample.backend.to_host(anchor) + offset, error, 1.0)


def _cut(
    sample: MemorySource, leaf: _Leaf, settings: BisectSettings, rng: np.random.Generator
) -> list[_Leaf]:
    """Two leaves; or the same one, marked, if its rows are all alike."""
    backend, weights = sample.backend, sample.weights_at(leaf.indices)
    rows = sample.rows(leaf.indices)
    part = MemorySource(backend, rows, None if sample.weights is None else weights)
    if settings.seed_cut:
        starts = backend.asarray(
            np.stack([settings.seed_cut(rows) for _ in range(settings.n_init)])
        )
    else:
        starts = SEEDERS[str(settings.init)](part, 2, [rng] * settings.n_init)
    tolerance = settings.tol * leaf.error / float(weights.sum()) / sample.n_features
    runs = lloyd(part, starts, settings.max_iter, tolerance, Refill())

    best = None
    for run in range(settings.n_init):
        centres, labels = runs.centres[run, ...], runs.tracking.labels(run)
        costs = weights * part.host_distances(centres, labels)
        if best is None or costs.sum() < best[0].sum() * (1 - TIE):
            best = costs, backend.to_host(centres), backend.to_host(labels)
    assert best
    costs, centres, labels = best
    errors, sizes = np.bincount(labels, costs, 2), np.bincount(labels, weights, 2)
    if not sizes.all():
        return [leaf._replace(priority=-1.0)]
    scores = errors if settings.bisecting_strategy == "biggest_inertia" else sizes
    priorities = np.where(errors > 0, coarsen(scores), -1.0).tolist()
    return [
        _Leaf(leaf.indices[labels == side], centres[side], float(errors[side]), priorities[side])
        for side in range(2)
    ]
