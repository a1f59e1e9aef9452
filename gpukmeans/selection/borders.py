"""Whether the rows thin out between clusters.

One skewed or pointed cloud splits more neatly than noise does, so the gap statistic and the
silhouette both take it for clusters. Only real clusters have few rows on their borders.
"""

import math

import numpy as np

from gpukmeans.metrics.inputs import EncodedLabels

_SPOTS = np.array([[0.0], [0.5], [1.0]])
_WINDOW = 0.15
"""Rows count as at a place within this share of the way between two centres."""


def border_density(X: np.ndarray, weights: np.ndarray, encoded: EncodedLabels) -> float:
    """The weight midway between each centre and its nearest, over that at the sparser one."""
    k, sizes = len(encoded.sizes), encoded.sizes
    if k == 1:
        return math.nan
    order, starts = np.argsort(encoded.codes, kind="stable"), sizes.cumsum() - sizes
    X, weights = X[order], weights[order]
    means = np.add.reduceat(X * weights[:, None], starts)
    means /= np.add.reduceat(weights, starts)[:, None]
    counts = np.zeros((k, 3))
    for one, mean in enumerate(means):
        ways = means - mean
        squares = np.einsum("kd,kd->k", ways, ways)
        other = np.where(squares > 0, squares, np.inf).argmin()
        for cluster in (one, other) if squares[other] else ():
            rows = slice(starts[cluster], starts[cluster] + sizes[cluster])
            places = np.einsum("nd,d->n", X[rows] - mean, ways[other] / squares[other])
            counts[one] += np.einsum("sn,n->s", abs(places - _SPOTS) < _WINDOW, weights[rows])
    ends = np.minimum(counts[:, 0], counts[:, 2]).sum()
    return float(counts[:, 1].sum() / ends) if ends else 1.0
