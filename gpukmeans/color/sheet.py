"""Cells of colour space, which merge into clusters."""

import numpy as np

from gpukmeans.arrays import padded
from gpukmeans.color.kernels import cells, clusters


class Sheet:
    """The first `count` of `columns` are weighted points, laid out as `kernels.clusters` says."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> None:
        """A column for each run of `points` between two edges."""
        self.count = len(edges) - 1
        self.columns = np.empty((5, padded(self.count, clusters.PADDING)), np.float32)
        cells.pool(points, weights, edges, self.columns)
        self.columns[:, self.count :] = self.columns[:, self.count - 1, None]  # widens no box

    def merge(self, k: int) -> None:
        """Down to at most k columns."""
        partners = np.full(self.count, -1, np.int32)
        clusters.merge(self.columns, k, *np.zeros((2, self.count), np.float32), partners)
        self.count = min(self.count, k)

    def settle(self, finer: "Sheet", n_passes: int) -> float:
        """Become better clusters of a `finer` sheet, and return their squared error."""
        width = finer.columns.shape[1]
        labels, wishes = np.full((2, width), -1, np.int32)
        gaps, reaches = np.zeros((2, max(width, self.columns.shape[1])), np.float32)
        sums = np.zeros((self.count, 5))
        return clusters.settle(
            finer.columns, finer.count, self.columns, n_passes, labels, sums, gaps, reaches, wishes
        )
