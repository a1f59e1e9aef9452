"""One descent from given centres, over some of an array's rows.

A bisecting tree, or a choice of k, takes hundreds of small fits. Through the seam, each would be
mostly overhead.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.hartigan.moves import move_gain, pull
from gpukmeans.backends.cpu.distance import distance, prefetch_row
from gpukmeans.backends.cpu.jit import helper, kernel


@helper
def _deal(X: ndarray, weights: ndarray, rows: ndarray, centres: ndarray, work: tuple) -> None:
    """Give each row to its nearest centre, and make the centres their means."""
    labels, masses, means = work
    for at in range(len(rows)):
        row, label, least = rows[at], 0, np.inf
        prefetch_row(X, rows[min(at + 4, len(rows) - 1)])
        for cluster in range(len(masses)):
            found = distance(X, row, centres, cluster)
            label, least = cluster if found < least else label, min(found, least)
        labels[at] = label
        pull(X, row, weights[row], means, masses, label)
    for cluster in range(len(masses)):
        for feature in range(X.shape[1] if masses[cluster] else 0):
            centres[cluster, feature] = means[cluster, feature]


@helper
def _improve(X: ndarray, weights: ndarray, rows: ndarray, centres: ndarray, work: tuple) -> float:
    """One pass of moves. Returns the share of the inertia that it saved."""
    labels, masses, _ = work
    saved = inertia = 0.0
    for at in range(len(rows)):
        row, old = rows[at], labels[at]
        prefetch_row(X, rows[min(at + 4, len(rows) - 1)])
        weight, own = weights[row], distance(X, row, centres, old)
        new, other, least = old, own, np.inf
        for turn in range(len(masses) - 1):
            cluster = turn + (turn >= old)
            found = distance(X, row, centres, cluster)
            cost = found * (masses[cluster] / (masses[cluster] + weight))
            if cost < least:
                new, other, least = cluster, found, cost
        inertia += weight * own
        gain = move_gain(weight, own, other, masses[old], masses[new])
        if gain and new != old:
            saved += gain
            pull(X, row, -weight, centres, masses, old)
            pull(X, row, weight, centres, masses, new)
            labels[at] = new
    return saved / inertia if saved else 0.0


@kernel
def _settle(
    X: ndarray,
    weights: ndarray,
    rows: ndarray,
    centres: ndarray,
    max_iter: int,
    tol: float,
    work: tuple,
    errors: ndarray,
) -> None:
    labels = work[0]
    _deal(X, weights, rows, centres, work)
    for _ in range(max_iter):
        if _improve(X, weights, rows, centres, work) <= tol:
            break
    for at in range(len(rows)):
        errors[labels[at]] += weights[rows[at]] * distance(X, rows[at], centres, labels[at])


def settle(
    X: ndarray, weights: ndarray, rows: ndarray, start: ndarray, max_iter: int, tol: float
) -> tuple[ndarray, ndarray, ndarray]:
    """For `rows` of positive weight: centres, labels and each cluster's inertia.

    It stops when a pass saves at most `tol` of the inertia.
    """
    centres, errors = np.array(start, np.float64, order="C"), np.zeros(len(start))
    work = np.empty(len(rows), np.int64), np.zeros(len(start)), centres.copy()
    _settle(X, weights, rows, centres, int(max_iter), float(tol), work, errors)
    return centres, work[0], errors
