"""Fits for many k at little more than the price of one.

Only the largest k is seeded and refined. Each smaller one starts by merging the cheapest pair of
the last one's clusters, which is close to its optimum.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Refill
from gpukmeans.algorithms.fit import Settings, fit
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.seeding import draw_seed
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.metrics.inputs import Partition
from gpukmeans.sources.memory import MemorySource


class Fit(NamedTuple):
    k: int
    partition: Partition
    variance: float
    """The inertia for a unit of weight."""


def fit_each(rows: MemorySource, ks: list[int], rng: np.random.Generator) -> list[Fit]:
    """A fit for each of the sorted `ks`. Past the number of distinct rows, all are the same."""
    from gpukmeans.algorithms.merging import merge_cheapest, most_candidates  # imports Numba

    backend, mass = rows.backend, rows.host_weights().sum()
    settings = Settings(min(ks[-1], rows.n_rows), seed=draw_seed(rng))
    tolerance = shift_tolerance(rows, settings.tol)
    centres, labels, weights, inertia, _ = fit(rows, settings)
    fits = []
    for k in reversed(ks):
        # Merging may take only some of very many clusters at once, so it may need to repeat.
        while np.count_nonzero(weights) > k:
            kept = weights > 0
            count = min(int(kept.sum()) - k, most_candidates(rows.n_features) // 2)
            merged = merge_cheapest(backend.to_host(centres)[kept], weights[kept], count)
            runs = lloyd(
                rows, backend.asarray(merged[None]), settings.max_iter, tolerance, Refill()
            )
            centres, labels = runs.centres[0, ...], runs.tracking.labels(0)
            weights, inertia = backend.to_host(runs.weights)[0], runs.tracking.inertia(0, centres)
        fits.append(Fit(k, Partition.of(labels, rows.n_rows), float(inertia / mass)))
    return fits[::-1]
