"""Rows multiplied by a factor for each row or for each column."""

from collections.abc import Iterator

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.sources.memory import MemorySource

_SLAB_CELLS = 1 << 21
_SHORTEST_SQUARE = 1e-290
"""A shorter row has lost its direction to underflow, and counts as zero."""


def scaled_slabs(source: MemorySource, factors: Array, axis: int) -> Iterator[tuple[slice, Array]]:
    """Float64 rows for a `MemorySource`, a slab at a time. `factors` run along `axis`."""
    if (whole := source.block.scaled(factors, axis, False)) is not None:
        yield slice(0, source.n_rows), whole
        return
    for rows in slabs(source.n_rows, _SLAB_CELLS // source.n_features):
        x = source.take(np.arange(rows.start, rows.stop))
        x *= factors if axis else factors[rows, None]
        yield rows, x


def scaled_rows(source: MemorySource, factors: Array, axis: int) -> Array:
    """All scaled rows, for a `MemorySource`. They are float32 if the source's are."""
    if (whole := source.block.scaled(factors, axis, source.is_float32)) is not None:
        return whole
    backend, shape = source.backend, (source.n_rows, source.n_features)
    result = backend.xp.empty(shape, dtype=source.dtype, device=backend.device)
    for rows, x in scaled_slabs(source, factors, axis):
        result[rows, :] = backend.asarray(x, source.dtype)
    return result


def inverse_lengths(source: MemorySource) -> Array:
    """1 / |row|, or 0 for a row of zeros. The bits do not depend on the backend or the block."""
    xp, squares = source.backend.xp, source.block.squared_lengths()
    return 1 / xp.sqrt(xp.where(squares < _SHORTEST_SQUARE, np.inf, squares))


def unit_rows(source: MemorySource) -> tuple[Array, Array | None]:
    """The rows at unit length, and their weights. A row of zeros has no direction or weight."""
    xp, factors, weights = source.backend.xp, inverse_lengths(source), source.weights
    if not xp.all(factors > 0):
        weights = xp.astype(factors > 0, xp.float64) * (1.0 if weights is None else weights)
    return scaled_rows(source, factors, 0), weights
