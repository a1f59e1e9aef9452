"""Escaping local optima: split into too many clusters, merge back, and keep what lowers inertia.

Centres thus move from where they help least to where they help most, as in Fritzke, "Breathing
k-means", 2020. Every step is over all clusters at once, so their number does not grow with k.
"""

import numpy as np

from gpukmeans.algorithms.descent import Clusters, Problems
from gpukmeans.algorithms.merging import cheapest_merge, merge
from gpukmeans.algorithms.progress import report
from gpukmeans.algorithms.splitting import grow
from gpukmeans.backends.protocol import TIE

_CLEAR = 4.0
"""A little above the 3.6 of a perfect lattice in the plane, which has no clusters at all."""
_WORTHWHILE = 1e-3
"""A round that gains less than this share of the inertia has failed. Two such end the search."""
_SAME = 3e-4
_VOTES = 4
_FAR_OFF, _UNSETTLED = 0.2, 0.02
"""If the first round or a later one gains this much, as on heavy tails, another always follows."""
_MOST_ROUNDS = 24


def refine(
    problems: Problems,
    clusters: Clusters,
    rounds: int,
    steps: int,
    rng: np.random.Generator,
    are_copies: bool = False,
) -> Clusters:
    """Clusters with no more inertia, after about that many rounds with descents of `steps`."""
    k, n, failures = clusters.k, clusters.costs.shape[1], 0
    for number in range(_MOST_ROUNDS):
        if (are_copies and _agree(clusters.inertia)) or (
            number < 2 and are_clear(problems, clusters)
        ):
            break
        report(f"Refining, round {number + 1}")
        most = min(max(0 if number else min(3 * k, n // 8), k + max(k // 2, 2)), n)
        many = problems.look_afar(grow(problems, clusters, most, steps, rng))
        merged, _ = merge(problems.sample.backend, many.centres, many.weights, k)
        trial = problems.improve(many, merged, 2 * steps + 1)
        before, after = clusters.inertia, trial.inertia
        clusters = trial.where(after < before * (1 - TIE), clusters)
        if are_copies:
            before, after = before.min(), after.min()
        gains = (before - after) / np.maximum(before, 1e-300)
        gain = np.maximum(gains, 0.0).mean()
        # A round that finds its way back to the same clusters shows that none near them are better.
        failures += 2 if np.abs(gains).max() < _SAME else gain < _WORTHWHILE
        is_unsettled = gains.max() > (_UNSETTLED if number else _FAR_OFF)
        if not is_unsettled and (failures >= 2 or number + 1 >= rounds):
            break
    return clusters


def _agree(inertia: np.ndarray) -> bool:
    """Whether so many copies of a problem have the least inertia that there is none lower."""
    return int(np.count_nonzero(inertia <= inertia.min() * (1 + 1e-6))) >= _VOTES


def are_clear(problems: Problems, clusters: Clusters) -> bool:
    """Whether any merge would cost far more than any split could gain."""
    largest = clusters.errors.max(axis=1)
    prices = cheapest_merge(problems.sample.backend, clusters.centres, clusters.weights)
    return bool(np.all(prices >= _CLEAR * (1 + TIE) * largest))
