"""Kernel k-means, as ordinary k-means on coordinates in the kernel's feature space.

The coordinates span the images of some *landmark* rows (Nyström's method). When every row is a
landmark they reproduce the kernel, and the method is exact.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, fit
from gpukmeans.algorithms.model import KERNELS, Kernel, KernelCentres
from gpukmeans.algorithms.seeding import TIE
from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.protocol import Backend
from gpukmeans.sources.groups import cluster_means
from gpukmeans.sources.memory import MemorySource

_EXACT_ROWS, _LANDMARKS = 1024, 512
_SAMPLE_ROWS = 1 << 14
_SLAB_CELLS = 1 << 19
_NEGLIGIBLE = 1e-11
"""An eigenvalue below this share of the largest is rounding noise."""


@dataclass(frozen=True)
class KernelSettings(Settings):
    kernel: str = "rbf"
    gamma: float | None = None
    """None chooses it from the data."""
    degree: int = 3
    coef0: float = 1.0
    n_components: int | None = None
    """The number of landmarks. None is every row of a small input."""


_controller = cache(ThreadpoolController)
_blas_lock = threading.RLock()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """BLAS and LAPACK round differently with more threads. The limit is the whole process's."""
    with _blas_lock, _controller().limit(limits=1, user_api="blas"):
        yield


def fit_kernel(
    source: MemorySource, settings: KernelSettings, callback: Callable[[Iteration], object] | None
) -> tuple[KernelCentres, Clustering]:
    """The centres, and the clustering of the sample that they come from."""
    backend, k, rng = source.backend, settings.n_clusters, np.random.default_rng(settings.seed)
    m = settings.n_components or (
        _EXACT_ROWS if source.n_rows <= _EXACT_ROWS else max(_LANDMARKS, k)
    )
    sample, size = source, max(_SAMPLE_ROWS, 2 * m, 16 * k)
    if source.n_rows > size:
        indices, weights = source.draw(size, rng)
        # Too few distinct rows may have weight. Repeating them keeps the sample at k or more.
        copies = -(-k // len(indices))
        sample = source.subset(np.tile(indices, copies), np.tile(weights, copies))
    weights = sample.host_weights()
    chosen = np.flatnonzero(weights)
    if len(chosen) > m:
        chosen = np.sort(rng.choice(len(weights), m, replace=False, p=weights / weights.sum()))
    landmarks = backend.to_host(sample.take(chosen))
    kernel = _choose_kernel(backend, landmarks, settings)

    def against_landmarks(rows: Array) -> np.ndarray:
        return backend.to_host(_similarities(backend, kernel, rows, backend.asarray(landmarks)))

    with _one_blas_thread():
        values, vectors = np.linalg.eigh(against_landmarks(backend.asarray(landmarks)))
        kept = values > _NEGLIGIBLE * values[-1]
        basis = vectors[:, kept] / np.sqrt(values[kept]) if kept.any() else 0 * vectors[:, :1]
        coordinates = np.empty((sample.n_rows, basis.shape[1]))
        for rows in slabs(sample.n_rows, _SLAB_CELLS // len(landmarks)):
            x = sample.take(np.arange(rows.start, rows.stop))
            coordinates[rows] = against_landmarks(x) @ basis
        spectrum = _spectrum(coordinates, weights, k) if kernel.name == "rbf" else None

    embedded = MemorySource(backend, coordinates, sample.weights)
    best = fit(embedded, settings, callback)
    if spectrum is not None and settings.refine:
        labels = fit(MemorySource(backend, spectrum, sample.weights), settings).labels
        start = cluster_means(embedded, labels, backend.to_host(best.centres))
        trial = fit(embedded, replace(settings, init=start.copy, n_init=1, refine=False))
        best = trial if trial.inertia < best.inertia * (1 - TIE) else best
    centres = backend.to_host(best.centres)
    coefficients = np.einsum("mr,kr->mk", basis, centres)
    return KernelCentres(kernel, landmarks, coefficients, np.sum(centres**2, axis=1)), best


def _choose_kernel(backend: Backend, landmarks: np.ndarray, settings: KernelSettings) -> Kernel:
    if settings.kernel not in KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, not {settings.kernel!r}.")
    gamma = settings.gamma
    if gamma is None and settings.kernel == "poly":
        gamma = 1 / (float(np.mean(np.sum(landmarks**2, axis=1))) or 1.0)
    elif gamma is None:
        # A row's neighbourhood is a small part of its cluster, so that clusters may bend.
        rows = backend.asarray(landmarks)
        gaps = backend.to_host(backend.open(rows, None).pairwise(rows, backend.xp.float64))
        share = 1 / (4 * settings.n_clusters)
        gamma = float(np.quantile(gaps[gaps > 1e-140], share)) ** -2 if gaps.max() > 1e-140 else 1.0
    return Kernel(settings.kernel, float(gamma), int(settings.degree), float(settings.coef0))


def _spectrum(coordinates: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """The rows as spectral clustering sees them. Long thin clusters trap Lloyd's algorithm from
    any seeds, but here each is a tight knot."""
    degrees = coordinates @ (weights @ coordinates)
    # A row far from every landmark has a degree of zero, give or take the approximation.
    scales = np.sqrt(weights / np.maximum(degrees, 1e-6 * degrees.max() + 1e-300))
    scaled = coordinates * scales[:, None]
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    leading = coordinates @ (vectors[:, -k:] / np.sqrt(np.maximum(values[-k:], 1e-12)))
    return leading / np.maximum(np.linalg.norm(leading, axis=1, keepdims=True), 1e-100)


def _similarities(backend: Backend, kernel: Kernel, rows: Array, landmarks: Array) -> Array:
    xp = backend.xp
    if kernel.name == "poly":
        return _polynomial(xp, kernel, rows @ landmarks.T)
    exponents = backend.open(rows, None).pairwise(landmarks, xp.float64)
    with np.errstate(over="ignore"):
        exponents *= exponents
        exponents *= -kernel.gamma
    # Far below zero, exp and all that follows would crawl through denormal numbers.
    return xp.exp(xp.clip(exponents, -200.0, None))


def _polynomial(xp: Any, kernel: Kernel, dots: Array) -> Array:
    base = kernel.gamma * dots + kernel.coef0
    if not float(xp.max(xp.abs(base))) <= 1e150 ** (1 / kernel.degree):
        raise ValueError("The polynomial kernel overflows. Scale X down, or lower gamma or degree.")
    return math.prod([base] * kernel.degree)


def kernel_distances(source: MemorySource, centres: KernelCentres) -> Iterator[tuple[slice, Array]]:
    """(rows, k) squared distances in the feature space, a slab at a time."""
    backend, xp, kernel = source.backend, source.backend.xp, centres.kernel
    landmarks, coefficients, norms = map(backend.asarray, centres[1:])
    width = max(*coefficients.shape, source.n_features)
    for rows in slabs(source.n_rows, _SLAB_CELLS // width):
        x = source.take(np.arange(rows.start, rows.stop))
        own = 1.0
        if kernel.name == "poly":
            own = _polynomial(xp, kernel, xp.sum(x * x, axis=1, keepdims=True))
        with _one_blas_thread():
            dots = _similarities(backend, kernel, x, landmarks) @ coefficients
        yield rows, xp.clip(own + (norms - 2 * dots), 0.0, None)
