"""A search for the best clustering of a tiny problem, on the host.

Hartigan's method moves one row at a time, allowing for how both means then move, and so escapes
optima that hold Lloyd's. Between descents one centre jumps to a badly served row.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.distance import distance
from gpukmeans.backends.cpu.jit import helper, kernel

_MOST_PASSES = 50


def search(X: ndarray, weights: ndarray, centres: ndarray, rng: np.random.Generator) -> ndarray:
    """Better centres for float64 rows of positive weight."""
    k, best = len(centres), centres.copy()
    jumps = rng.random((4 * k, 2))
    labels, masses, costs = np.empty(len(X), np.int64), np.empty(k), np.empty((2, len(X)))
    _search(X, weights, best, jumps, centres.copy(), labels, masses, costs)
    return best


@helper
def _add(X: ndarray, row: int, weight: float, centres: ndarray, masses: ndarray, to: int) -> None:
    masses[to] += weight
    share = weight / masses[to]
    for feature in range(X.shape[1]):
        centres[to, feature] += share * (X[row, feature] - centres[to, feature])


@helper
def _descend(
    X: ndarray, weights: ndarray, centres: ndarray, labels: ndarray, masses: ndarray
) -> None:
    n, k = len(X), len(centres)
    for row in range(n):
        least = np.inf
        for cluster in range(k):
            found = distance(X, row, centres, cluster)
            if found < least:
                least, labels[row] = found, cluster
    for cluster in range(k):
        masses[cluster] = 0.0
    for row in range(n):
        _add(X, row, weights[row], centres, masses, labels[row])

    row = unmoved = 0
    for _ in range(_MOST_PASSES * n):
        old, weight = labels[row], weights[row]
        new = old
        if weight < masses[old] * (1 - 1e-6):
            # Leaving must save more than joining costs, by more than rounding could.
            least = distance(X, row, centres, old) * masses[old] / (masses[old] - weight) * 0.999999
            for cluster in range(k):
                mass = masses[cluster]
                found = distance(X, row, centres, cluster) * mass
                if found < least * (mass + weight) and cluster != old:
                    least, new = found / (mass + weight), cluster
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
    for at in range(source.size):
        target.flat[at] = source.flat[at]


@kernel
def _search(
    X: ndarray,
    weights: ndarray,
    best: ndarray,
    jumps: ndarray,
    centres: ndarray,
    labels: ndarray,
    masses: ndarray,
    costs: ndarray,
) -> None:
    """Improve `best`. The last four are scratch; `costs` holds running sums of the rows' costs."""
    least = np.inf
    for jump in range(len(jumps)):
        _descend(X, weights, centres, labels, masses)
        inertia = 0.0
        for row in range(len(X)):
            inertia += weights[row] * distance(X, row, centres, labels[row])
            costs[0, row] = inertia
        if inertia < least:
            least = inertia
            _copy(centres, best)
            _copy(costs[0], costs[1])
        _copy(best, centres)
        row = 0
        while costs[1, row] < jumps[jump, 0] * least:
            row += 1
        _copy(X[row], centres[int(jumps[jump, 1] * len(centres))])
