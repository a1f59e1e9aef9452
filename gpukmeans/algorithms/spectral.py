"""Finding groups of any shape with empty space between them, in a few hundred rows on the host.

Kernel k-means can hold rings and moons apart, but seldom finds them from seeds: long thin clusters
have countless local optima. Spectral clustering finds them, and says which RBF width holds them.

Ng, Jordan and Weiss, "On spectral clustering: analysis and an algorithm", 2002.
"""

from contextlib import suppress

import numpy as np
from scipy.linalg import eigh

from gpukmeans.algorithms.fit import Settings, fit
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.protocol import Backend
from gpukmeans.sources.memory import MemorySource

_REACHES = 0.1, 0.04
"""The shares of its group that a row is linked to: first many, which bridges thin places."""
_FEWEST_LINKS = 3
"""With fewer links a row, even noise falls into separate pieces."""
_CLEAN_CUT = 0.015
"""Groups are apart if, on average, less than this share of their links leaves them."""


def _gamma_reaching(squares: np.ndarray, share: float) -> float:
    """A kernel that reaches about that share of the other rows."""
    apart = squares[squares > 0]
    rank = int(share * len(apart))
    return 1 / float(np.partition(apart, rank)[rank])


def _rbf(squares: np.ndarray, gamma: float) -> np.ndarray:
    return np.exp(-np.minimum(squares, 50 / gamma) * gamma)


def separated_groups(backend: Backend, squares: np.ndarray, k: int) -> np.ndarray | None:
    """From squared distances, each row's group; or None if there are no k groups so far apart."""
    if not 1 < k <= len(squares) // 10 or not squares.any():
        return None
    for reach in _REACHES:
        links = _rbf(
            squares, _gamma_reaching(squares, max(reach / k, _FEWEST_LINKS / len(squares)))
        )
        if (labels := _cut_cleanly(backend, links, k)) is not None:
            return labels
    return None


def _leading_vectors(matrix: np.ndarray, k: int) -> np.ndarray:
    """Asking for only k takes half the time, but LAPACK may miss some among equal eigenvalues."""
    with suppress(np.linalg.LinAlgError):
        vectors = eigh(matrix, subset_by_index=(len(matrix) - k, len(matrix) - 1))[1]
        if vectors.shape[1] == k:
            return vectors
    return np.linalg.eigh(matrix)[1][:, -k:]


def _cut_cleanly(backend: Backend, links: np.ndarray, k: int) -> np.ndarray | None:
    np.fill_diagonal(links, 0.0)
    degrees = links.sum(axis=1)
    # The floor keeps a few stray rows from passing for a group.
    scales = np.maximum(degrees, 0.2 * np.median(degrees)) ** -0.5
    leading = _leading_vectors(links * scales * scales[:, None], k)
    leading /= np.maximum(np.linalg.norm(leading, axis=1, keepdims=True), 1e-100)
    labels = backend.to_host(fit(MemorySource(backend, leading), Settings(k)).labels)
    if np.bincount(labels, minlength=k).min() < 5:
        return None
    leaving = np.sum(links, axis=1, where=labels != labels[:, None])
    cut = np.mean(np.bincount(labels, leaving) / np.bincount(labels, degrees))
    return labels if cut < _CLEAN_CUT else None


def choose_gamma(squares: np.ndarray, groups: np.ndarray | None) -> float:
    """The gamma that holds the groups most firmly; without them, one over the median square."""
    if not squares.any():
        return 1.0
    if groups is None:
        return _gamma_reaching(squares, 0.5)
    is_own = groups[:, None] == np.arange(groups.max() + 1)
    shares = is_own / is_own.sum(axis=0)

    def margins(gamma: float) -> np.ndarray:
        dots = _rbf(squares, gamma) @ shares
        scores = np.sum(shares * dots, axis=0) - 2 * dots
        return np.where(is_own, np.inf, scores).min(axis=1) - scores[is_own]

    gammas = _gamma_reaching(squares, _REACHES[-1] / is_own.shape[1]) * 0.5 ** np.arange(12)
    weakest = np.quantile([margins(gamma) for gamma in gammas], 0.005, axis=1)
    return float(gammas[coarsen(weakest).argmax()])
