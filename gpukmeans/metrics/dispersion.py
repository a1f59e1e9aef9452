"""Scores made of the clusters' means and spreads: Davies-Bouldin and Calinski-Harabasz.

Davies and Bouldin, "A cluster separation measure", IEEE TPAMI 1(2), 1979.
Calinski and Harabasz, "A dendrite method for cluster analysis", Commun. Statistics 3(1), 1974.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.arrays import slabs
from gpukmeans.backends.protocol import Backend, Block
from gpukmeans.backends.select import select_backend
from gpukmeans.metrics.inputs import EncodedLabels, checked, dense_rows
from gpukmeans.sources.checks import LARGEST_VALUE, SMALLEST_SCALE

_SLAB_CELLS = 1 << 20
_MOST_CANCELLED = 0.99
"""The share of a sum of squares that may be subtracted from it, sparing a second pass."""


def davies_bouldin_score(X: Any, labels: Any, *, backend: str | Backend = "auto") -> float:
    """The mean, over clusters, of the worst ratio of two clusters' radii to their distance.

    Lower is better, and 0 is the least. As in scikit-learn, clusters that share a mean are not
    compared with each other.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"

    Returns
    -------
    float

    Examples
    --------
    >>> from gpukmeans import metrics
    >>> metrics.davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    with _measured(X, labels, backend, with_radii=True) as (chosen, spread):
        return spread.davies_bouldin(chosen)


def calinski_harabasz_score(X: Any, labels: Any, *, backend: str | Backend = "auto") -> float:
    """The variance between clusters over the variance within them. Higher is better.

    As in scikit-learn, the score is 1 if there is no variance within the clusters.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"

    Returns
    -------
    float

    Examples
    --------
    >>> from gpukmeans import metrics
    >>> metrics.calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    with _measured(X, labels, backend, with_radii=False) as (_, spread):
        return spread.calinski_harabasz(round(spread.masses.sum()))


@contextmanager
def _measured(
    X: Any, labels: Any, backend_name: str | Backend, with_radii: bool
) -> Iterator[tuple[Backend, "Dispersion"]]:
    X = dense_rows(X)
    encoded = EncodedLabels.of(labels, X.shape[0]).scorable()
    backend = select_backend(backend_name, X, X.shape[0] * X.shape[1])
    with backend.activate():
        with np.errstate(over="ignore", invalid="ignore"):
            spread = Dispersion.of(backend, backend.open(X, None), encoded, with_radii)
        # Checking the values costs a pass, and bad ones always show in the result.
        size = np.abs(spread.means).max()
        if not (SMALLEST_SCALE**2 < spread.inertia < LARGEST_VALUE**2 and size < LARGEST_VALUE):
            checked(backend, X)
        yield backend, spread


class Dispersion(NamedTuple):
    """Where each cluster is and how wide, on the host."""

    origin: np.ndarray
    """(d,) a point amid the clusters"""
    means: np.ndarray
    """(k, d), measured from `origin` so that a large offset costs no digits"""
    masses: np.ndarray
    radii: np.ndarray
    """(k,) the mean distance from a row to its cluster's mean; NaN unless asked for"""
    inertia: float

    @classmethod
    def of(
        cls, backend: Backend, block: Block, encoded: EncodedLabels, with_radii: bool = True
    ) -> "Dispersion":
        """Each cluster's rows are measured from one of them, and if need be again from its mean."""
        to_host, xp = backend.to_host, backend.xp
        masses = encoded.masses(None if block.weights is None else to_host(block.weights))
        anchors = block.take(backend.asarray(one_row_each(encoded)))
        anchors = to_host(backend.asarray(anchors, xp.float64))
        sums = block.cluster_moments(encoded.codes, anchors, np.zeros(anchors.shape))
        shifts = sums[:, :-2] / masses[:, None]
        squares, excess = sums[:, -1].sum(), (shifts * sums[:, :-2]).sum()
        inertia, radii = squares - excess, masses * np.nan
        if with_radii or excess > _MOST_CANCELLED * squares:
            sums = block.cluster_moments(encoded.codes, anchors, shifts)
            inertia, radii = sums[:, -1].sum(), sums[:, -2] / masses
        origin = np.sort(anchors, axis=0)[len(anchors) // 2]
        return cls(origin, anchors - origin + shifts, masses, radii, float(inertia))

    def calinski_harabasz(self, n_rows: int) -> float:
        if self.inertia == 0:
            return 1.0
        k, masses = len(self.masses), self.masses[:, None]
        middle = (masses * self.means).sum(axis=0) / masses.sum()
        between = (masses * (self.means - middle) ** 2).sum()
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


def one_row_each(encoded: EncodedLabels) -> np.ndarray:
    """A row of each cluster. A few evenly spaced rows usually hold them all."""
    n, k = len(encoded.codes), len(encoded.sizes)
    found = np.full(k, -1)
    for step in (max(1, n // (32 * k)), 1):
        found[encoded.codes[::step]] = np.arange(0, n, step)
        if found.min() >= 0:
            break
    return found
