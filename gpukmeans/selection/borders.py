"""Whether the rows thin out between clusters.

One skewed or pointed cloud splits more neatly than noise does, so the gap statistic and the
silhouette both take it for clusters. Only real clusters have few rows on their borders.
"""

import math

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.block import usual
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.metrics.inputs import Partition

_WINDOW = 0.15
"""Rows count as at a place within this share of the way between two centres."""


def border_density(X: ndarray, weights: ndarray, partition: Partition) -> float:
    """The weight midway between each centre and its nearest, over that at the sparser one."""
    k = len(partition.sizes)
    if k == 1:
        return math.nan
    means, counts = np.zeros((k, X.shape[1])), np.zeros((k, 3))
    given = map(usual, (X, weights, partition.codes))
    _count_along_ways(*given, partition.masses(weights), means, counts)
    ends = np.minimum(counts[:, 0], counts[:, 2]).sum()
    return float(counts[:, 1].sum() / ends) if ends else 1.0


@helper
def _along(points: ndarray, point: int, means: ndarray, one: int, other: int) -> float:
    """(point - one) . (other - one)"""
    result = 0.0
    for feature in range(means.shape[1]):
        origin = means[one, feature]
        result += (points[point, feature] - origin) * (means[other, feature] - origin)
    return result


@kernel
def _count_along_ways(
    X: ndarray,
    weights: ndarray,
    codes: ndarray,
    masses: ndarray,
    means: ndarray,
    counts: ndarray,
) -> None:
    """For each mean and its nearest, add up their rows' weight at the start, middle and end."""
    for row in range(len(X)):
        share = weights[row] / masses[codes[row]]
        for feature in range(X.shape[1]):
            means[codes[row], feature] += share * X[row, feature]
    for one in range(len(means)):
        other, length = one, np.inf
        for rival in range(len(means)):
            square = _along(means, rival, means, one, rival)
            if 0 < square < length:
                other, length = rival, square
        for row in range(len(X)):
            if codes[row] == one or codes[row] == other:
                place = _along(X, row, means, one, other) / length
                for spot in range(3):
                    counts[one, spot] += weights[row] * (abs(place - spot / 2) < _WINDOW)
