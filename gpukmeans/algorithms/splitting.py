"""Escaping Lloyd's local optima when the centres are many.

A round splits the clusters with the most error, lets the extra centres settle, and merges as many
of the cheapest pairs. Centres thus move from where they help least to where they help most. The
round is kept if it lowers the inertia.
"""

import numpy as np

from gpukmeans.algorithms.merging import merge_cheapest, most_candidates
from gpukmeans.algorithms.seeding import TIE
from gpukmeans.algorithms.trial import Trial, clusters_after, iterate
from gpukmeans.sources.memory import MemorySource, coarsen

_WORTHWHILE = 2e-3
"""A round that gains less than this share of the inertia has failed. Two such end the search."""
_SHORT_RUN, _LONG_RUN = 3, 5
"""Lloyd iterations after a split, and after a merge."""


def refine(
    sample: MemorySource, centres: np.ndarray, rounds: int, rng: np.random.Generator
) -> np.ndarray:
    """Centres with no more inertia on the sample, after at most `rounds` rounds."""
    k, best = len(centres), _settle(sample, centres, _SHORT_RUN, 0.0)
    if best.is_clear():
        return best.centres
    count = min(max(k // 2, 2), most_candidates(sample.n_features) // 4 + 1)
    failures = 0
    for _ in range(rounds):
        if best.inertia == 0 or failures >= 2:
            break
        tolerance = 1e-3 * best.inertia / float(best.weights.sum())
        grown = _split(sample, best, count, rng)
        means, weights = clusters_after(sample, grown, _SHORT_RUN, tolerance)
        merged = merge_cheapest(means, weights, len(grown) - k)
        trial = _settle(sample, merged, _LONG_RUN, tolerance)
        if trial.inertia > best.inertia * (1 - _WORTHWHILE):
            # A round that found its way back to the same clusters shows that none are better.
            failures += 2 if np.mean(trial.labels == best.labels) > 0.995 else 1
            count = max(count // 2, 1)
        if trial.inertia < best.inertia * (1 - TIE):
            best = trial
    return best.centres


def _settle(sample: MemorySource, centres: np.ndarray, n_iter: int, tolerance: float) -> Trial:
    runs = iterate(sample, centres, n_iter, tolerance)
    return Trial.of(sample, runs.centres[0, ...], runs.state.labels(0))


def _split(sample: MemorySource, trial: Trial, count: int, rng: np.random.Generator) -> np.ndarray:
    """The centres, and after them one more for each of `count` clusters and each far group."""
    centres, labels, _, _, costs, inertia = trial
    k, errors = len(centres), coarsen(trial.totals(costs))
    lots = costs / rng.standard_exponential(len(costs))

    # Two centres a hair apart cut a cluster through its mean, across the way to one of its rows.
    worst = np.argsort(-errors * rng.uniform(0.7, 1.0, k), kind="stable")[:count]
    # A far group would only tag along with one half, so it gets a centre on one of its rows.
    is_far = trial.far()
    far = np.flatnonzero(is_far)
    far_errors = coarsen(np.bincount(labels[far], costs[far], k))
    remote = np.argsort(-far_errors, kind="stable")[:count]
    remote = remote[far_errors[remote] > 0.1 * inertia / k]
    picks = _winners(np.where(is_far, 0.0, lots), labels, k)[worst]
    if len(remote):
        picks = np.append(picks, far[_winners(lots[far], labels[far], k)[remote]])
    rows = sample.backend.to_host(sample.take(picks))
    nudges = 0.01 * (rows[:count] - centres[worst])
    grown = np.concatenate([centres, centres[worst] + nudges, rows[count:]])
    grown[worst] -= nudges
    return grown


def _winners(lots: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """For each label, the position of its highest lot."""
    highest, winners = np.zeros(k), np.zeros(k, np.int64)
    np.maximum.at(highest, labels, lots)
    positions = np.flatnonzero(lots == highest[labels])
    winners[labels[positions]] = positions
    return winners
