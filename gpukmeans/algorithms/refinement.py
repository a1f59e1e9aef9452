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

MOST_ROUNDS = 8
_CLEAR = 4.0
"""A little above the 3.6 of a perfect lattice in the plane, which has no clusters at all."""
_FAMILIAR = 1.5
"""What is clear enough once a round has found the same clusters again."""
_WORTHWHILE = 1e-3
"""A round that gains less than this share of the inertia has failed."""
_FAR_OFF, _UNSETTLED = 0.2, 0.02
"""If the first round or a later one gains this much, as on heavy tails, another always follows."""
_AGREEING = 7
"""If so many copies have the least inertia, there is none lower."""
_SHAKE = 8.0


def refine(
    problems: Problems,
    clusters: Clusters,
    rounds: int,
    steps: int,
    rng: np.random.Generator,
    are_copies: bool = False,
) -> Clusters:
    """Clusters with no more inertia, after about that many rounds with descents of `steps`.

    If the problems `are_copies` of one, only the best of them counts.
    """
    k, n, enough = clusters.k, clusters.costs.shape[1], _CLEAR
    patience = 2 + (rounds >= MOST_ROUNDS)  # the rounds that may fail
    for number in range(3 * MOST_ROUNDS):
        before = clusters.inertia
        if are_copies and np.count_nonzero(before <= before.min() * (1 + 1e-6)) >= _AGREEING:
            break
        if (number < 2 or enough < _CLEAR) and are_clear(problems, clusters, enough):
            break
        report(f"Refining, round {number + 1}")
        most = max(0 if number else min(3 * k, n // 8), k + max(k // 2, 2))
        many = problems.look_afar(grow(problems, clusters, most, steps, rng))
        weights = many.weights
        if are_copies and number:  # or else the copies would keep merging back to the same clusters
            weights = weights * _SHAKE ** (
                rng.random(weights.shape) * (np.arange(len(before)) > 1)[:, None]
            )
        merged, _ = merge(problems.sample.backend, many.centres, weights, k)
        trial = problems.improve(many, merged, 2 * steps + 1)
        after = trial.inertia
        clusters = trial.where(after < before * (1 - TIE), clusters)

        if are_copies:
            before, after = before.min(keepdims=True), after.min(keepdims=True)
        gains = (before - after) / np.maximum(before, 1e-300)
        patience -= bool(np.maximum(gains, 0.0).mean() < _WORTHWHILE)
        enough = _FAMILIAR if np.abs(gains).max() < _WORTHWHILE else _CLEAR
        is_unsettled = gains.max() > (_UNSETTLED if number else _FAR_OFF)
        if not is_unsettled and (patience <= 0 or number + 1 >= rounds):
            break
    return clusters


def are_clear(problems: Problems, clusters: Clusters, ratio: float = _CLEAR) -> bool:
    """Whether any merge would cost that many times the most that any split could gain."""
    prices = cheapest_merge(problems.sample.backend, clusters.centres, clusters.weights)
    return bool(np.all(prices >= ratio * (1 + TIE) * clusters.errors.max(axis=1)))
