"""Rows multiplied by a factor for each row or for each column."""

from collections.abc import Iterator

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.sources.memory import MemorySource

_SLAB_CELLS = 1 << 21


def scaled_slabs(source: MemorySource, factors: Array, axis: int) -> Iterator[tuple[slice, Array]]:
    """Float64 rows, a slab at a time. `factors` runs along `axis`, and is on the backend."""
    if (X := source.sparse) is not None:
        each = factors[X.indices] if axis else np.repeat(factors, np.diff(X.indptr))
        scaled = type(X)((X.data * each, X.indices, X.indptr), shape=X.shape)
        yield slice(0, source.n_rows), scaled
        return
    for rows in slabs(source.n_rows, _SLAB_CELLS // source.n_features):
        x = source.take(np.arange(rows.start, rows.stop))
        x *= factors if axis else factors[rows, None]
        yield rows, x


def scaled_copy(source: MemorySource, factors: Array, axis: int) -> Array:
    """All scaled rows, in float32 if the source's are."""
    backend, parts = source.backend, scaled_slabs(source, factors, axis)
    if source.sparse is not None:
        return next(parts)[1].astype(source.dtype, copy=False)
    shape = source.n_rows, source.n_features
    result = backend.xp.empty(shape, dtype=source.dtype, device=backend.device)
    for rows, x in parts:
        result[rows, :] = backend.asarray(x, source.dtype)
    return result
