"""Whether the rows thin out between clusters.

One skewed or pointed cloud splits more neatly than noise does, so the gap statistic and the
silhouette both take it for clusters. Only real clusters have few rows on their borders.
"""

import math

import numpy as np

from gpukmeans.metrics.inputs import Partition
from gpukmeans.sources.groups import members

_WINDOW = 0.15
"""Rows count as at a place within this share of the way between two centres."""


def border_density(X: np.ndarray, weights: np.ndarray, partition: Partition) -> float:
    """The weight midway between each centre and its nearest, over that at the sparser one."""
    k, codes = len(partition.sizes), partition.codes
    if k == 1:
        return math.nan
    groups = members(codes, k)
    rows, masses = [X[group] for group in groups], [weights[group] for group in groups]
    means = np.array([mass @ some / mass.sum() for some, mass in zip(rows, masses, strict=True)])
    middle = ends = 0.0
    for one, mean in enumerate(means):
        squares = ((means - mean) ** 2).sum(axis=1)
        other = np.where(squares > 0, squares, math.inf).argmin()
        way = (means[other] - mean) / (squares[other] or 1.0)
        places = np.concatenate([rows[one] @ way, rows[other] @ way]) - mean @ way
        is_near = np.abs(places - np.array([[0.0], [0.5], [1.0]])) < _WINDOW
        here, midway, there = is_near @ np.concatenate([masses[one], masses[other]])
        middle, ends = middle + midway, ends + min(here, there)
    return middle / ends if ends else 1.0
