"""Hartigan's method on a batch of problems, each row meeting only the centres near its own.

Hartigan, "Clustering algorithms", 1975. A move allows for how both means follow the row, so it
escapes optima that hold Lloyd's algorithm. The rows stay on their backend, and all that is known of
them is on the host, which is why every backend gives the same clusters.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.protocol import Backend, Block, Descent, Neighbours, Shortlists
from gpukmeans.sources.memory import MemorySource

_ALL_CENTRES = 128
"""Comparing a row with this many centres takes no longer than finding those near its own."""
_PROBE_ROWS = 256
_MOST_MISSED = 1.003
"""Shortlists are good enough if their nearest centres cost at most this many times the truly
nearest. With many features they often do not: rows have neighbours far from their centre's."""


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


def order_by(labels: ndarray, count: int) -> ndarray:
    return labels.astype(np.min_scalar_type(count)).argsort(kind="stable")  # a radix sort


class Problems:
    """Problems on the rows of one dense sample."""

    def __init__(self, sample: MemorySource) -> None:
        self.sample = sample
        self._weights = None if sample.weights is None else sample.host_weights()
        self._width = min(8 + 2 * sample.n_features, 32)

    def start(self, rows: ndarray, centres: ndarray, steps: int) -> Clusters:
        """Equal runs of the rows, from (B, k, d) centres."""
        lists = whole_lists(rows, *centres.shape[:2])
        if centres.shape[1] <= _ALL_CENTRES or steps == 1:
            return self._descend(centres, lists, steps)
        clusters = self._descend(centres, lists, 1)
        return self.improve(clusters, clusters.centres, steps)

    def improve(
        self, clusters: Clusters, centres: ndarray, steps: int, anchors: ndarray | None = None
    ) -> Clusters:
        """From any new centres. Shortlists take them to be at their `anchors`."""
        lists = self._shortlists(clusters, centres if anchors is None else anchors)
        return self._descend(centres, lists, steps)

    def settle(self, clusters: Clusters, steps: int) -> Clusters:
        """More steps, after one among all centres if shortlists would miss too much."""
        centres, backend, block = clusters.centres, self.sample.backend, self.sample.block
        lists = self._shortlists(clusters, centres)
        if clusters.k > _ALL_CENTRES:
            some = np.linspace(0, len(lists.rows) - 1, _PROBE_ROWS).astype(np.int64)
            near, anywhere = (
                nearest(backend, block, centres, 1, Shortlists(rows[some], groups[some], choices))
                for rows, groups, choices in (lists, whole_lists(lists.rows, *centres.shape[:2]))
            )
            if near.distances.sum() > _MOST_MISSED * anywhere.distances.sum():
                return self.start(clusters.rows, centres, steps)
        return self._descend(centres, lists, steps)

    def _shortlists(self, clusters: Clusters, centres: ndarray) -> Shortlists:
        if centres.shape[1] <= _ALL_CENTRES:
            return whole_lists(clusters.rows, *centres.shape[:2])
        near = neighbours(self.sample.backend, clusters.centres, centres, self._width).labels
        return Shortlists(clusters.rows, clusters.labels, np.sort(near))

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
