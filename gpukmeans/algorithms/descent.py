"""Hartigan's method on a batch of problems, each row meeting only the centres near its own.

Hartigan, "Clustering algorithms", 1975. A move allows for how both means follow the row, so it
escapes optima that hold Lloyd's algorithm. The rows stay on their backend, and all that is known of
them is on the host, which is why every backend gives the same clusters.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import order_by
from gpukmeans.backends.protocol import Backend, Block, Descent, Neighbours, Shortlists
from gpukmeans.sources.memory import MemorySource

_ALL_CENTRES = 128
"""Comparing a row with this many centres takes no longer than finding those near its own."""
_PROBE_ROWS = 768
_MOST_MISSED = 0.027
"""A smaller share of the inertia is left for the final passes to find."""


class Clusters(NamedTuple):
    """Each of B problems has n rows and k clusters."""

    rows: ndarray
    """(B * n,) indices into the sample, in the order of their labels."""
    labels: ndarray
    """(B * n,) int32. Problem b has those from b * k."""
    costs: ndarray
    """(B, n): weight * squared distance."""
    centres: ndarray
    """(B, k, d)"""
    weights: ndarray
    """(B, k)"""

    @property
    def k(self) -> int:
        return self.centres.shape[1]

    @property
    def inertia(self) -> ndarray:
        return self.costs.sum(axis=1)

    @property
    def errors(self) -> ndarray:
        """(B, k): each cluster's inertia."""
        errors = np.bincount(self.labels, self.costs.ravel(), self.weights.size)
        return errors.reshape(self.weights.shape)

    def where(self, is_kept: ndarray, other: "Clusters") -> "Clusters":
        """For each problem these clusters, or else the `other` ones."""
        if is_kept.all() or not is_kept.any():
            return self if is_kept[0] else other
        kept = is_kept[:, None]
        return Clusters(
            *(
                np.where(kept, a.reshape(len(kept), -1), b.reshape(len(kept), -1)).reshape(a.shape)
                for a, b in zip(self, other, strict=True)
            )
        )


def whole_lists(rows: ndarray, problems: int, k: int) -> Shortlists:
    """Equal runs of the rows, each with k centres of its own."""
    groups = np.arange(problems, dtype=np.int32).repeat(len(rows) // problems)
    return Shortlists(rows, groups, np.arange(problems * k, dtype=np.int32).reshape(problems, k))


def nearest(
    backend: Backend, block: Block, centres: ndarray, count: int, lists: Shortlists
) -> Neighbours:
    """`Block.nearest_centres` for (B, k, d) centres, from host to host."""
    flat = backend.asarray(centres.reshape(-1, centres.shape[-1]))
    found = block.nearest_centres(flat, count, Shortlists(*map(backend.asarray, lists)))
    return Neighbours(*map(backend.to_host, found))


def neighbours(backend: Backend, points: ndarray, centres: ndarray, count: int) -> Neighbours:
    """For (B, p, d) points, the nearest centres of their own problem."""
    problems, k, d = centres.shape
    flat = points.reshape(-1, d)
    lists = whole_lists(np.arange(len(flat)), problems, k)
    return nearest(backend, backend.open(flat, None), centres, count, lists)


def descend(
    sample: MemorySource, centres: ndarray, lists: Shortlists, steps: int, hartigan: bool = True
) -> Descent:
    """`Block.descend` for (..., d) centres, from host to host."""
    backend = sample.backend
    flat = backend.asarray(centres.reshape(-1, centres.shape[-1]))
    lists = Shortlists(*map(backend.asarray, lists))
    found = sample.block.descend(sample.limb_split, flat, lists, steps, hartigan)
    return Descent(*map(backend.to_host, found))


class Problems:
    """Problems on the rows of one dense sample.

    Splits go to the clusters with the most error. With `favours_size` their weight counts too,
    which evens out the lists of an index.
    """

    def __init__(self, sample: MemorySource, favours_size: bool = False) -> None:
        self.sample, self.favours_size = sample, favours_size
        self._weights = None if sample.weights is None else sample.host_weights()
        self._width = min(4 + 4 * sample.n_features, 32)

    def weights_of(self, rows: ndarray) -> ndarray:
        return np.ones(rows.shape) if self._weights is None else self._weights[rows]

    def start(self, centres: ndarray, steps: int, rows: ndarray | None = None) -> Clusters:
        """From (B, k, d) centres. Each problem has all rows, or else an equal run of `rows`."""
        rows = np.tile(np.arange(self.sample.n_rows), len(centres)) if rows is None else rows
        lists = whole_lists(rows, *centres.shape[:2])
        if centres.shape[1] > _ALL_CENTRES and steps > 1:
            lists = self._shortlists(rows, self._labels(lists, centres), centres, centres)
        return self._descend(centres, lists, steps)

    def improve(
        self,
        clusters: Clusters,
        centres: ndarray | None,
        steps: int,
        anchors: ndarray | None = None,
    ) -> Clusters:
        """From any new centres, or their own. A split gives `anchors`: their places for lists."""
        centres = clusters.centres if centres is None else centres
        batch, k, _ = centres.shape
        if k <= _ALL_CENTRES or (anchors is not None and self.splits_in_full(k)):
            return self._descend(centres, whole_lists(clusters.rows, batch, k), steps)
        anchors = centres if anchors is None else anchors
        lists = self._shortlists(clusters.rows, clusters.labels, clusters.centres, anchors)
        return self._descend(centres, lists, steps)

    def splits_in_full(self, k: int) -> bool:
        """Whether a split into k compares every row with every centre.

        With many features a new centre draws rows from afar, and comparing costs little beside
        reading the rows.
        """
        return k <= max(8 * min(self.sample.n_features, _ALL_CENTRES), _ALL_CENTRES)

    def look_afar(self, clusters: Clusters) -> Clusters:
        """Compare rows with all centres if shortlists miss much, as they do with many features."""
        # Rows that a look has found draw others after them, if clusters have rows enough.
        for look in range(1, 2 + (clusters.costs.shape[1] >= 16 * clusters.k)):
            if clusters.k <= _ALL_CENTRES or self._missed(clusters) < _MOST_MISSED / look:
                break
            clusters = self.start(clusters.centres, 2, clusters.rows)
        return clusters

    def _missed(self, clusters: Clusters) -> float:
        """The share of the inertia that shortlists keep rows from saving, judged by a few rows."""
        backend, k, n = self.sample.backend, clusters.k, clusters.costs.shape[1]
        some = np.arange(0, n, 1 + n // _PROBE_ROWS)  # of the first problem
        rows, homes, centres = clusters.rows[some], clusters.labels[some], clusters.centres[:1]
        listed = neighbours(backend, centres[:, homes], centres, self._width).labels
        labels, squares = nearest(backend, self.sample.block, centres, 3, whole_lists(rows, 1, k))
        # A row pulls its own centre towards it, so that is priced as if the row had left.
        weights, masses = self.weights_of(rows), clusters.weights[0, homes]
        left = np.maximum(masses - weights, masses / 2 + 1e-300)
        own = clusters.costs[0, some] * (masses / left) ** 2
        costs = np.where(labels == homes[:, None], np.inf, squares * weights[:, None])
        is_listed = (labels[:, :, None] == listed[:, None, :]).any(axis=2)
        near = np.minimum(own, np.where(is_listed, costs, np.inf).min(axis=1)).sum()
        return float(1 - np.minimum(own, costs.min(axis=1)).sum() / near) if near else 0.0

    def _labels(self, lists: Shortlists, centres: ndarray) -> ndarray:
        backend, block = self.sample.backend, self.sample.block
        if len(centres) > 1 or len(lists.rows) < self.sample.n_rows:
            return nearest(backend, block, centres, 1, lists).labels[:, 0]
        return backend.to_host(block.assign(backend.asarray(centres[0]))).take(lists.rows)

    def _shortlists(
        self, rows: ndarray, labels: ndarray, homes: ndarray, centres: ndarray
    ) -> Shortlists:
        near = np.sort(neighbours(self.sample.backend, homes, centres, self._width).labels)
        order = order_by(labels, len(near))
        return Shortlists(rows.take(order), labels.take(order), near)

    def _descend(self, centres: ndarray, lists: Shortlists, steps: int) -> Clusters:
        problems, k, _ = centres.shape
        labels, distances, means, weights = descend(self.sample, centres, lists, steps)
        order = order_by(labels, problems * k)
        rows, costs = lists.rows.take(order), distances.take(order)
        if self._weights is not None:
            costs *= self._weights.take(rows)
        return Clusters(
            rows,
            labels.take(order),
            costs.reshape(problems, -1),
            means.reshape(centres.shape),
            weights.reshape(problems, k),
        )
