"""Escaping local optima: split into too many clusters, merge back, and keep what lowers inertia.

Centres thus move from where they help least to where they help most, as in Fritzke, "Breathing
k-means", 2020. Every step is over all clusters at once, so their number does not grow with k.
"""

import numpy as np

from gpukmeans.algorithms.descent import Clusters, Problems
from gpukmeans.algorithms.merging import merge, merge_prices
from gpukmeans.algorithms.progress import report
from gpukmeans.algorithms.splitting import grow
from gpukmeans.backends.protocol import TIE

_CLEAR = 4.0
"""A little above the 3.6 of a perfect lattice in the plane, which has no clusters at all."""
_WORTHWHILE = 2e-3
"""A round that gains less than this share of the inertia has failed. Two such end the search."""
_UNSETTLED = 0.02
"""After a round that gains this much, another follows whatever it costs."""
_MOST_ROUNDS = 24


def refine(
    problems: Problems, clusters: Clusters, rounds: int, steps: int, rng: np.random.Generator
) -> Clusters:
    """Clusters with no more inertia, after about that many rounds with descents of `steps`."""
    k, n, failures = clusters.k, clusters.costs.shape[1], 0
    for number in range(_MOST_ROUNDS):
        if number < 2 and are_clear(problems, clusters):
            break
        report(f"Refining, round {number + 1}")
        most = min(max(0 if number else min(3 * k, n // 8), k + max(k // 2, 2)), n)
        many = grow(problems, clusters, most, steps, rng)
        if not number and many.k > 128:
            many = problems.settle(many, 2)
        merged, _ = merge(problems.sample.backend, many.centres, many.weights, k)
        trial = problems.improve(many, merged, 2 * steps + 1)
        before, after = clusters.inertia, trial.inertia
        clusters = trial.where(after < before * (1 - TIE), clusters)
        gain = np.mean(1 - np.minimum(after, before) / np.maximum(before, 1e-300) - (before == 0))
        failures += gain < _WORTHWHILE
        if failures == 2 or (number + 1 >= rounds and not (number and gain > _UNSETTLED)):
            break
    return clusters


def are_clear(problems: Problems, clusters: Clusters) -> bool:
    """Whether any merge would cost far more than any split could gain."""
    batch, k, _ = clusters.centres.shape
    errors = np.bincount(clusters.labels, clusters.costs.ravel(), batch * k).reshape(batch, k)
    largest = errors.max(axis=1)
    prices = merge_prices(problems.sample.backend, clusters.centres, clusters.weights)[1]
    return bool(np.all(prices.reshape(batch, -1).min(axis=1) >= _CLEAR * (1 + TIE) * largest))
