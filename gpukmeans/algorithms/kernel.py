"""Kernel k-means, as ordinary k-means on coordinates in the kernel's feature space.

The coordinates span the images of some *landmark* rows (Nyström's method). When every row is a
landmark they reproduce the kernel, and the method is exact.

Schölkopf, Smola and Müller, "Nonlinear component analysis as a kernel eigenvalue problem", 1998;
Williams and Seeger, "Using the Nyström method to speed up kernel machines", 2001.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpukmeans.algorithms.fit import Clustering, Settings, fit
from gpukmeans.algorithms.fitted import Callback, Fitted, labelled
from gpukmeans.algorithms.model import KERNELS, Kernel, KernelCentres, Model
from gpukmeans.algorithms.objective import Objective, Slab
from gpukmeans.arrays import Array, least, slabs
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.tasks import for_each
from gpukmeans.parallel import one_blas_thread
from gpukmeans.sources.groups import cluster_means
from gpukmeans.sources.memory import MemorySource

_EXACT_ROWS, _LANDMARKS = 1024, 512
_SAMPLE_ROWS, _PROBE_ROWS = 1 << 14, 512
_SLAB_CELLS = 1 << 19
_CANCELS = 2.0**-7
_NEGLIGIBLE = 1e-11
"""A squared length below this share of the largest is rounding noise."""


@dataclass(frozen=True)
class KernelSettings(Settings):
    kernel: str = "rbf"
    gamma: float | None = None
    """None chooses it from the data."""
    degree: int = 3
    coef0: float = 1.0
    n_components: int | None = None
    """The number of landmarks. None is every row of a small input."""


def fit_kernel(source: MemorySource, settings: KernelSettings, callback: Callback) -> Fitted:
    centres, found = _fit_sample(source, settings, callback)
    stand_ins = centres.landmarks[centres.coefficients.argmax(axis=0)]
    model = Model("kernel", stand_ins, kernel_centres=centres)
    result = labelled(KERNEL, model, source, len(found.history))
    means = source.backend.asarray(cluster_means(source, result.labels, stand_ins), source.dtype)
    return result._replace(model=replace(model, centres=means))


def _fit_sample(
    source: MemorySource, settings: KernelSettings, callback: Callback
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
    landmarks = backend.to_host(sample.take(_some_rows(weights, m, rng)))
    probed = _some_rows(weights, _PROBE_ROWS, rng)
    kernel, groups = _choose_kernel(backend, sample.take(probed), settings)

    with one_blas_thread():
        gram = _host_similarities(kernel, landmarks, landmarks)
    _check_resolved(gram, landmarks)
    needed, basis = _orthonormal_basis(gram)
    landmarks = landmarks[needed]
    coordinates = np.empty((sample.n_rows, basis.shape[1]))

    def embed(rows: slice) -> None:
        x = backend.to_host(sample.take(np.arange(rows.start, rows.stop)))
        np.matmul(_host_similarities(kernel, x, landmarks), basis, out=coordinates[rows])

    parts = slabs(sample.n_rows, _SLAB_CELLS // len(landmarks))
    for_each(backend, embed, parts, sample.n_rows * basis.size / 8, uses_blas=True)

    embedded, best = MemorySource(backend, coordinates, sample.weights), None
    if groups is not None and settings.refine:
        start = np.stack([coordinates[probed[groups == group]].mean(axis=0) for group in range(k)])
        held = fit(embedded, replace(settings, init=start.copy, n_init=1, refine=False), callback)
        # Cutting through a group may cost a little less, but is never what a kernel is for.
        if np.mean(backend.to_host(held.labels)[probed] == groups) > 0.95:
            best = held
    best = best or fit(embedded, settings, callback)
    centres = backend.to_host(best.centres)
    coefficients = np.einsum("mr,kr->mk", basis, centres)
    return KernelCentres(kernel, landmarks, coefficients, np.sum(centres**2, axis=1)), best


def _orthonormal_basis(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks that span the rest, and the mixes of them that are orthonormal."""
    from scipy.linalg import lapack

    with one_blas_thread():
        factor, pivots, rank, _ = lapack.dpstrf(gram, _NEGLIGIBLE * gram.diagonal().max())
        if not rank:
            return np.zeros(1, np.intp), np.zeros((1, 1))
        return pivots[:rank] - 1, np.triu(lapack.dtrtri(factor[:rank, :rank])[0])


def _check_resolved(gram: np.ndarray, landmarks: np.ndarray) -> None:
    """Rounding would choose the clusters if the rows' images were nearly one point."""
    is_blurred = gram.mean() > (1 - 100 * _NEGLIGIBLE) * gram.diagonal().mean()
    if is_blurred and np.ptp(landmarks, axis=0).any():
        raise ValueError(
            "The kernel cannot tell these rows apart. Raise gamma, or centre and scale X."
        )


def _some_rows(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if np.count_nonzero(weights) <= count:
        return np.flatnonzero(weights)
    return np.sort(rng.choice(len(weights), count, replace=False, p=weights / weights.sum()))


def _choose_kernel(
    backend: Backend, rows: Array, settings: KernelSettings
) -> tuple[Kernel, np.ndarray | None]:
    """The kernel, and the rows' groups if they lie clearly apart."""
    from gpukmeans.algorithms.spectral import choose_gamma, separated_groups  # imports SciPy

    if settings.kernel not in KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, not {settings.kernel!r}.")
    gamma, groups = settings.gamma, None
    if settings.kernel == "poly":
        gamma = gamma or 1 / (float(np.mean(np.sum(backend.to_host(rows) ** 2, axis=1))) or 1.0)
    else:
        with one_blas_thread():
            squares = _host_squares(*[backend.to_host(rows)] * 2)
            squares[squares < 1e-280] = 0.0
            groups = separated_groups(backend, squares, settings.n_clusters)
            gamma = gamma or choose_gamma(squares, groups)
    return Kernel(
        settings.kernel, float(gamma), int(settings.degree), float(settings.coef0)
    ), groups


def _similarities(backend: Backend, kernel: Kernel, rows: Array, landmarks: Array) -> Array:
    xp = backend.xp
    if kernel.name == "poly":
        return _polynomial(xp, kernel, rows @ landmarks.T)
    distances = backend.open(rows, None).pairwise(landmarks, xp.float64)
    distances *= distances
    return _rbf(xp, kernel, distances)


def _host_similarities(kernel: Kernel, rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """A fit's choices among ties hang on the last bits, which must not depend on the backend."""
    if kernel.name == "poly":
        return _polynomial(np, kernel, rows @ landmarks.T)
    return _rbf(np, kernel, _host_squares(rows, landmarks))


def _host_squares(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared distances by a matrix product, and by differences where that would cancel."""
    origin = np.median(others, axis=0)
    x, y = rows - origin, others - origin
    lengths = np.einsum("nd,nd->n", x, x)[:, None]
    squares = x @ (-2 * y).T
    squares += lengths
    squares += np.einsum("md,md->m", y, y)
    close = np.flatnonzero(squares <= _CANCELS * lengths)
    for some in slabs(len(close), _SLAB_CELLS // rows.shape[1]):
        row, other = np.divmod(close[some], len(others))
        squares[row, other] = np.sum((rows[row] - others[other]) ** 2, axis=1)
    return squares


def _rbf(xp: Any, kernel: Kernel, squares: Array) -> Array:
    with np.errstate(over="ignore"):
        squares *= -kernel.gamma
    # Far below zero, exp and all that follows would crawl through denormal numbers.
    return xp.exp(xp.clip(squares, -200.0, None))


def _polynomial(xp: Any, kernel: Kernel, dots: Array) -> Array:
    base = kernel.gamma * dots + kernel.coef0
    if not float(xp.max(xp.abs(base))) <= 1e150 ** (1 / kernel.degree):
        raise ValueError("The polynomial kernel overflows. Scale X down, or lower gamma or degree.")
    return math.prod([base] * kernel.degree)


class InFeatureSpace(Objective):
    """Its loop is that of k-means, on the coordinates."""

    takes_sparse = False

    def measure(self, model: Model, source: MemorySource) -> Iterator[tuple[slice, Slab]]:
        assert model.kernel_centres
        backend, xp, kernel = source.backend, source.backend.xp, model.kernel_centres.kernel
        landmarks, coefficients, norms = map(backend.asarray, model.kernel_centres[1:])
        width = max(*coefficients.shape, source.n_features)
        for rows in slabs(source.n_rows, _SLAB_CELLS // width):
            x = source.take(np.arange(rows.start, rows.stop))
            own = 1.0
            if kernel.name == "poly":
                own = _polynomial(xp, kernel, xp.sum(x * x, axis=1, keepdims=True))
            with one_blas_thread():
                dots = _similarities(backend, kernel, x, landmarks) @ coefficients
            yield rows, _TabulatedSlab(xp, xp.clip(own + (norms - 2 * dots), 0.0, None))


class _TabulatedSlab(Slab):
    def __init__(self, xp: Any, squares: Array) -> None:
        self.xp, self._squares = xp, squares

    def labels(self) -> Array:
        return self.xp.astype(self.xp.argmin(self._squares, axis=1), self.xp.int32)

    def costs(self, labels: Array) -> Array:
        return self.xp.min(self._squares, axis=1)

    def nearest(self, count: int) -> list[Array]:
        return [*least(self.xp, self._squares, count)]

    def table(self, dtype: Any) -> Array:
        return self.xp.astype(self.xp.sqrt(self._squares), dtype)


KERNEL = InFeatureSpace()
