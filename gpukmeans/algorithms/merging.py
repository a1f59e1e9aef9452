"""Merging clusters at the least cost in inertia (Ward's rule). It runs on the host."""

import math

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.distance import distance
from gpukmeans.backends.cpu.jit import helper, kernel

_MOST_WORK = 2e9
"""Merging takes about clusters^2 * d steps. Past this, only the lightest clusters take part."""


def most_candidates(n_features: int) -> int:
    return max(int(math.sqrt(_MOST_WORK / (n_features + 16))), 8)


def merge_cheapest(centres: ndarray, weights: ndarray, count: int) -> ndarray:
    """The centres after `count` merges."""
    light = np.sort(np.argsort(weights, kind="stable")[: most_candidates(centres.shape[1])])
    merged, partners = centres[light], np.zeros(len(light), np.int64)
    _merge(merged, weights[light], count, partners, np.empty(len(light)))
    centres = centres.copy()
    centres[light] = merged
    return np.delete(centres, light[partners < 0], axis=0)


@helper
def _cost(centres: ndarray, weights: ndarray, a: int, b: int) -> float:
    if weights[a] == 0 or weights[b] == 0:
        return 0.0
    return distance(centres, a, centres, b) * (weights[a] * weights[b] / (weights[a] + weights[b]))


@helper
def _find_partner(
    centres: ndarray, weights: ndarray, a: int, partners: ndarray, costs: ndarray
) -> None:
    """Each pair is the business of its higher index."""
    costs[a] = np.inf
    for b in range(a):
        if partners[b] >= 0:
            cost = _cost(centres, weights, a, b)
            if cost < costs[a]:
                costs[a], partners[a] = cost, b


@kernel
def _merge(
    centres: ndarray, weights: ndarray, count: int, partners: ndarray, costs: ndarray
) -> None:
    """Merge in place. A cluster that is gone has partner -1."""
    k, d = centres.shape
    for a in range(k):
        _find_partner(centres, weights, a, partners, costs)
    for _ in range(count):
        gone = 0
        for a in range(k):
            if costs[a] < costs[gone]:
                gone = a
        kept = partners[gone]
        weights[kept] += weights[gone]
        share = weights[gone] / weights[kept] if weights[gone] else 0.0
        for feature in range(d):
            centres[kept, feature] += share * (centres[gone, feature] - centres[kept, feature])
        partners[gone], costs[gone] = -1, np.inf
        # A merge brings no third cluster's partner closer, so only these need a new search.
        for a in range(kept, k):
            if a == kept or partners[a] == kept or partners[a] == gone:
                _find_partner(centres, weights, a, partners, costs)
