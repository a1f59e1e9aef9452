"""Scores made of the clusters' means and spreads: Davies-Bouldin and Calinski-Harabasz."""

from typing import Any, NamedTuple

import numpy as np

from gpukmeans.arrays import slabs
from gpukmeans.backends.protocol import Backend
from gpukmeans.metrics.inputs import Partition, as_rows, known_weights, members, opened
from gpukmeans.sources.memory import MemorySource

_SLAB_CELLS = 1 << 20


def davies_bouldin_score(X: Any, labels: Any, *, backend: str = "auto") -> float:
    """The mean, over clusters, of the worst ratio of two clusters' radii to their distance.

    Lower is better, and 0 is the least. As in scikit-learn, clusters that share a mean are not
    compared with each other.
    """
    X = as_rows(X)
    with opened(X, backend, X.shape[0] * X.shape[1]) as source:
        partition = Partition.of(labels, source.n_rows).scorable()
        return Dispersion.of(source, partition).davies_bouldin(source.backend)


def calinski_harabasz_score(X: Any, labels: Any, *, backend: str = "auto") -> float:
    """The variance between clusters over the variance within them. Higher is better.

    As in scikit-learn, the score is 1 if there is no variance within the clusters.
    """
    X = as_rows(X)
    with opened(X, backend, X.shape[0] * X.shape[1]) as source:
        partition = Partition.of(labels, source.n_rows).scorable()
        return Dispersion.of(source, partition).calinski_harabasz(source.n_rows)


class Dispersion(NamedTuple):
    """Where each cluster is and how wide, on the host."""

    origin: np.ndarray
    """(d,) a point amid the clusters"""
    means: np.ndarray
    """(k, d), measured from `origin` so that a large offset costs no digits"""
    masses: np.ndarray
    radii: np.ndarray
    """(k,) the mean distance from a row to its cluster's mean"""
    inertia: float

    @classmethod
    def of(cls, source: MemorySource, partition: Partition) -> "Dispersion":
        """Two passes, each measuring a cluster's rows from one of them."""
        masses = partition.masses(known_weights(source))
        anchors = source.backend.to_host(source.take(_one_row_each(partition)))
        moments = _moments_on_cpu if source.backend.name == "cpu" else _moments
        offsets = moments(source, partition.codes, anchors, np.zeros_like(anchors))[:, :-2]
        shifts = offsets / masses[:, None]
        distances, squares = moments(source, partition.codes, anchors, shifts)[:, -2:].T
        origin = np.sort(anchors, axis=0)[len(anchors) // 2]
        return cls(origin, anchors - origin + shifts, masses, distances / masses, squares.sum())

    def calinski_harabasz(self, n_rows: int) -> float:
        if self.inertia == 0:
            return 1.0
        k, masses = len(self.masses), self.masses[:, None]
        middle = np.sum(masses * self.means, axis=0) / masses.sum()
        between = np.sum(masses * (self.means - middle) ** 2)
        return float(between / self.inertia * (n_rows - k) / (k - 1))

    def davies_bouldin(self, backend: Backend) -> float:
        xp, k = backend.xp, len(self.masses)
        means, radii = backend.asarray(self.means), backend.asarray(self.radii)
        worst = []
        for some in slabs(k, _SLAB_CELLS // k):
            gaps = backend.open(means[some, :], None).pairwise(means, xp.float64)
            ratios = (radii[some, None] + radii) / xp.where(gaps > 0, gaps, np.inf)
            worst.append(xp.max(ratios, axis=1))
        return float(backend.to_host(xp.concat(worst)).mean())


def _one_row_each(partition: Partition) -> np.ndarray:
    """A row of each cluster. A few evenly spaced rows usually hold them all."""
    n, k = len(partition.codes), len(partition.sizes)
    found = np.full(k, -1)
    for step in (max(1, n // (32 * k)), 1):
        found[partition.codes[::step]] = np.arange(0, n, step)
        if found.min() >= 0:
            break
    return found


def _moments(
    source: MemorySource, codes: np.ndarray, anchors: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """(k, d + 2): each cluster's weighted sums of row - anchor - shift, its length and square."""
    backend, xp, (k, d) = source.backend, source.backend.xp, anchors.shape
    labels, starts, moves = map(backend.asarray, (codes, anchors, shifts))
    total = 0.0
    for rows in slabs(source.n_rows, _SLAB_CELLS // max(k, d)):
        own = labels[rows]
        offsets = source.take(np.arange(rows.start, rows.stop)) - xp.take(starts, own, axis=0)
        offsets -= xp.take(moves, own, axis=0)
        squares = xp.sum(offsets**2, axis=1, keepdims=True)
        terms = xp.concat([offsets, xp.sqrt(squares), squares], axis=1)
        if source.weights is not None:
            terms *= source.weights[rows, None]
        total += members(backend, own, 0, k) @ terms
    return backend.to_host(total)


def _moments_on_cpu(
    source: MemorySource, codes: np.ndarray, anchors: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    from gpukmeans.metrics.cpu.moments import cluster_moments  # imports Numba

    return cluster_moments(source.block, codes, anchors, shifts)
