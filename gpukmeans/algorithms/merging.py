"""Merging clusters at the least cost in inertia (Ward's rule). It runs on the host."""

import math

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.columns import LANES, as_columns, cheapest, distances_from
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import maximum, where
from gpukmeans.backends.cpu.simd_memory import load

_MOST_WORK = 2e9
"""Merging takes about clusters^2 * d steps. Past this, only the lightest clusters take part."""
_GONE = -1.0


def most_candidates(n_features: int) -> int:
    return max(int(math.sqrt(_MOST_WORK / (n_features + 16))), 8)


def merge_cheapest(centres: ndarray, weights: ndarray, count: int) -> ndarray:
    """The centres after `count` merges."""
    light = np.sort(np.argsort(weights, kind="stable")[: most_candidates(centres.shape[1])])
    k, columns, masses = len(light), as_columns(centres[light]), as_columns(weights[light])
    _merge(columns, masses, count, np.zeros(k, np.int64), np.zeros(len(masses)))
    centres = centres.copy()
    centres[light] = columns[:, :k].T
    return np.delete(centres, light[masses[:k] == _GONE], axis=0)


@helper
def _find_partner(columns: ndarray, masses: ndarray, cluster: int) -> tuple[float, int]:
    """The cheapest merge with an earlier cluster: each pair is the business of its later one."""
    cost, partner, mass = np.inf, 0, masses[cluster]
    for first in range(0, cluster, LANES):
        others = load(masses, first, LANES)
        factors = others * mass / maximum(others + mass, 1e-300)
        costs = distances_from(columns, cluster, columns.shape[1], columns, first) * factors
        costs = where(others == _GONE, np.inf, costs)
        cost, partner = cheapest(costs, first, cluster, cost, partner)
    return cost, partner


@kernel
def _merge(
    columns: ndarray, masses: ndarray, count: int, partners: ndarray, costs: ndarray
) -> None:
    k = len(partners)
    for cluster in range(k):
        costs[cluster], partners[cluster] = _find_partner(columns, masses, cluster)
    for _ in range(count):
        cost, gone = np.inf, 0
        for first in range(0, k, LANES):
            cost, gone = cheapest(load(costs, first, LANES), first, k, cost, gone)
        kept = partners[gone]
        masses[kept] += masses[gone]
        share = masses[gone] / masses[kept] if masses[gone] else 0.0
        for feature in range(len(columns)):
            columns[feature, kept] += share * (columns[feature, gone] - columns[feature, kept])
        masses[gone], costs[gone], partners[gone] = _GONE, np.inf, -1
        # A merge brings no third cluster's partner closer, so only these need a new search.
        for cluster in range(kept, k):
            if cluster == kept or partners[cluster] == kept or partners[cluster] == gone:
                costs[cluster], partners[cluster] = _find_partner(columns, masses, cluster)
