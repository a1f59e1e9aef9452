"""A search for the best clustering of a tiny problem, on the host.

Hartigan's method moves one row at a time, allowing for how both means then move, and so escapes
optima that hold Lloyd's. Between descents one centre jumps to a badly served row.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.columns import LANES, as_columns, cheapest, distances_from
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import lane_numbers, total, where
from gpukmeans.backends.cpu.simd_memory import load, store

_MOST_PASSES = 50


def search(X: ndarray, weights: ndarray, centres: ndarray, rng: np.random.Generator) -> ndarray:
    """Better centres for float64 rows of positive weight."""
    n, k, best = len(X), len(centres), as_columns(centres)
    jumps = rng.random(min(k * k + 4, 128))
    scratch = best.copy(), np.empty(n, np.int64), np.zeros(best.shape[1]), np.empty((2, n))
    _search(X, weights, best, k, jumps, *scratch)
    return best[:, :k].T.copy()


@helper
def _add(X: ndarray, row: int, weight: float, centres: ndarray, masses: ndarray, to: int) -> None:
    masses[to] += weight
    share = weight / masses[to]
    for feature in range(X.shape[1]):
        centres[feature, to] += share * (X[row, feature] - centres[feature, to])


@helper
def _distance(X: ndarray, row: int, centres: ndarray, cluster: int) -> float:
    lane = cluster % LANES
    distances = distances_from(X, row * X.shape[1], 1, centres, cluster - lane)
    return total(where(lane_numbers(LANES) == lane, distances, 0.0))


@helper
def _descend(
    X: ndarray, weights: ndarray, centres: ndarray, k: int, labels: ndarray, masses: ndarray
) -> None:
    n, d = X.shape
    for row in range(n):
        cost, label = np.inf, 0
        for first in range(0, k, LANES):
            distances = distances_from(X, row * d, 1, centres, first)
            cost, label = cheapest(distances, first, k, cost, label)
        labels[row] = label
    for cluster in range(k):
        masses[cluster] = 0.0
    for row in range(n):
        _add(X, row, weights[row], centres, masses, labels[row])

    row = unmoved = 0
    for _ in range(_MOST_PASSES * n):
        new = old = labels[row]
        weight, mass = weights[row], masses[old]
        if weight < mass * (1 - 1e-6):
            # Leaving must save more than joining costs, by more than rounding could.
            cost = _distance(X, row, centres, old) * (mass / (mass - weight) * 0.999999)
            for first in range(0, k, LANES):
                others = load(masses, first, LANES)
                costs = distances_from(X, row * d, 1, centres, first) * (others / (others + weight))
                costs = where(lane_numbers(LANES) == old - first, np.inf, costs)
                cost, new = cheapest(costs, first, k, cost, new)
        unmoved += 1
        if new != old:
            _add(X, row, -weight, centres, masses, old)
            _add(X, row, weight, centres, masses, new)
            labels[row], unmoved = new, 0
        if unmoved == n:
            break
        row = row + 1 if row + 1 < n else 0


@helper
def _copy(source: ndarray, target: ndarray) -> None:
    for at in range(0, source.size, LANES):
        store(target, at, load(source, at, LANES))


@kernel
def _search(
    X: ndarray,
    weights: ndarray,
    best: ndarray,
    k: int,
    jumps: ndarray,
    centres: ndarray,
    labels: ndarray,
    masses: ndarray,
    costs: ndarray,
) -> None:
    """Improve `best`. The last four are scratch; `costs` holds running sums of the rows' costs."""
    least, kept = np.inf, 0
    for jump in range(len(jumps)):
        _descend(X, weights, centres, k, labels, masses)
        inertia = 0.0
        for row in range(len(X)):
            inertia += weights[row] * _distance(X, row, centres, labels[row])
            costs[1 - kept, row] = inertia
        if inertia < least:
            least, kept = inertia, 1 - kept
            _copy(centres, best)
        _copy(best, centres)
        row = 0
        while costs[kept, row] < jumps[jump] * least:
            row += 1
        for feature in range(X.shape[1]):
            centres[feature, jump % k] = X[row, feature]
