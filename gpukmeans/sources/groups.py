"""The rows of each cluster."""

import math

import numpy as np

from gpukmeans.arrays import Array, order_by, slabs
from gpukmeans.sources.checks import SMALLEST_WEIGHT_SCALE
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source

_SLAB_CELLS = 1 << 22


def members(labels: np.ndarray, k: int) -> list[np.ndarray]:
    """Each cluster's row indices, in order."""
    order = order_by(labels, k)
    return np.split(order, np.cumsum(np.bincount(labels, minlength=k))[:-1])


def first_rows(source: MemorySource, labels: Array) -> tuple[np.ndarray, np.ndarray]:
    """The clusters that have weight, and the first such row of each, on the host."""
    to_host, rows = source.backend.to_host, np.flatnonzero(source.host_weights())
    clusters, firsts = np.unique(to_host(labels)[rows], return_index=True)
    return clusters, to_host(source.take(rows[firsts]))


def rounding_noise(source: Source) -> float:
    """The most that a row's squared distance to the mean of its copies can be."""
    return source.n_features * (2.0**-48 * source.value_range.largest) ** 2


def cluster_weights(source: MemorySource, labels: Array, k: int) -> np.ndarray:
    weights = None if source.weights is None else source.host_weights()
    return np.bincount(source.backend.to_host(labels), weights, k).astype(np.float64)


def cluster_means(source: MemorySource, labels: Array, fallback: np.ndarray) -> np.ndarray:
    """Weighted means on the host. A cluster without weight gets its row of `fallback`."""
    backend, means = source.backend, fallback.copy()
    for cluster, indices in enumerate(members(backend.to_host(labels), len(means))):
        weights = source.weights_at(indices)
        if not weights.any():
            continue
        # A source refuses weights that are all tiny, as those of one cluster or slab may be.
        weights = weights / weights.max()
        is_counted = weights >= SMALLEST_WEIGHT_SCALE
        indices, weights = indices[is_counted], weights[is_counted]
        # Offsets from one of its rows lose nothing to a far origin.
        anchor, sums = source.take(indices[:1])[0, :], np.zeros(source.n_features + 2)
        for part in slabs(len(indices), _SLAB_CELLS // source.row_cells):
            some = MemorySource(backend, source.rows(indices[part]), weights[part])
            sums += backend.to_host(some.moments(anchor, math.inf))
        means[cluster] = backend.to_host(anchor) + sums[:-2] / sums[-1]
    return means
