"""Sums of squared Euclidean or cosine distances to each cluster, without visiting pairs of rows.

For any point m, and offsets u = y - m of a cluster's rows,
sum |x - y|^2 = count * |x - m|^2 - 2 (x - m) . sum u + sum |u|^2. With m at the mean, nothing
cancels. The cosine distance is half the squared one between unit rows.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.tasks import for_each
from gpukmeans.metrics.dispersion import one_row_each
from gpukmeans.metrics.inputs import EncodedLabels
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.scaling import inverse_lengths, scaled_slabs

Sums: TypeAlias = Callable[[np.ndarray], Array]
"""From some rows' indices to their (clusters, rows) summed distances."""

_SLAB_CELLS = 1 << 18
_NOISE = 1e-14
"""A mean of 1 - cosine that is smaller than this is rounding."""


def square_sums(source: MemorySource, encoded: EncodedLabels, factors: Array | None = None) -> Sums:
    """Of the rows, each times its factor if there are any."""
    backend, xp, (codes, sizes, _) = source.backend, source.backend.xp, encoded
    k, d = len(sizes), source.n_features

    def read(indices: np.ndarray) -> Array:
        rows = source.take(indices)
        return (
            rows if factors is None else rows * xp.take(factors, backend.asarray(indices))[:, None]
        )

    def about(points: np.ndarray) -> np.ndarray:
        total, no_shifts = np.zeros((k, d + 2)), np.zeros((k, d))
        for rows in slabs(source.n_rows, max(_SLAB_CELLS // d, k)):
            block = backend.open(read(np.arange(rows.start, rows.stop)), None)
            total += block.cluster_moments(codes[rows], points, no_shifts)
        return total

    anchors = backend.to_host(read(one_row_each(encoded)))
    found = about(middles := anchors + about(anchors)[:, :d] / sizes[:, None])
    constants = found[:, -1] + 2 * np.einsum("kd,kd->k", middles, found[:, :d])
    parts = middles, -2 * found[:, :d], sizes.astype(float), constants
    means, slopes, counts, constants = map(backend.asarray, parts)

    def sums(indices: np.ndarray) -> Array:
        result = xp.empty((k, len(indices)), dtype=xp.float64, device=backend.device)

        def fill(some: slice) -> None:
            x = read(indices[some])
            gaps = backend.open(x, None).pairwise(means, xp.float64)
            result[:, some] = xp.clip(counts * gaps**2 + (x @ slopes.T + constants), 0.0, None).T

        work = len(indices) * d * (2 + k / 4)
        for_each(backend, fill, slabs(len(indices), _SLAB_CELLS // max(k, d)), work, uses_blas=True)
        return result

    return sums


def cosine_sums(source: MemorySource, encoded: EncodedLabels) -> Sums:
    """A row of zeros is at distance 1 from every other."""
    backend, factors = source.backend, inverse_lengths(source)
    is_zero, (codes, sizes, _) = backend.to_host(factors) == 0, encoded
    if source.sparse is not None:
        return _sparse_cosine_sums(source, encoded, factors)
    squares, zeros = (
        square_sums(source, encoded, factors),
        np.bincount(codes, is_zero, len(sizes)),
    )

    def sums(indices: np.ndarray) -> Array:
        # Between a row of zeros and a unit row, half the square is only 1/2.
        missing = (zeros[:, None] + sizes[:, None] * is_zero[indices]) / 2
        missing[codes[indices], np.arange(len(indices))] -= is_zero[indices]
        found = squares(indices) / 2 + backend.asarray(missing)
        # Parallel rows differ by rounding at unit length.
        return backend.xp.where(found > backend.asarray(_NOISE**2 * sizes[:, None]), found, 0.0)

    return sums


def _sparse_cosine_sums(source: MemorySource, encoded: EncodedLabels, factors: np.ndarray) -> Sums:
    """count - x . sum y, since the means would be dense."""
    from scipy.sparse import csr_array

    n, (codes, sizes, _) = source.n_rows, encoded
    units = next(scaled_slabs(source, factors, 0))[1]
    totals = (units.T @ csr_array((np.ones(n), codes, np.arange(n + 1)))).tocsr()

    def sums(indices: np.ndarray) -> np.ndarray:
        found = sizes[:, None] - (units[indices] @ totals).toarray().T
        found[codes[indices], np.arange(len(indices))] -= factors[indices] == 0
        return np.where(found > _NOISE * sizes[:, None], found, 0.0)

    return sums
