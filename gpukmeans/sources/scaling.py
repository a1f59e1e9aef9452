"""Rows multiplied by a factor for each row or for each column."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.sources.memory import MemorySource

_SLAB_CELLS = 1 << 21


def _scales_in_place(source: MemorySource) -> bool:
    """The CPU's kernels can, but for a small input a copy is quicker than compiling them."""
    is_large = source.n_rows * source.n_features > _SLAB_CELLS
    return is_large and hasattr(source.block, "scaled")


def scaled_slabs(source: MemorySource, factors: Array, axis: int) -> Iterator[tuple[slice, Array]]:
    """Float64 rows for a `MemorySource`, a slab at a time. `factors` run along `axis`."""
    if (X := source.sparse) is not None:
        each = factors[X.indices] if axis else np.repeat(factors, np.diff(X.indptr))
        scaled = type(X)((X.data * each, X.indices, X.indptr), shape=X.shape)
        yield slice(0, source.n_rows), scaled
        return
    if _scales_in_place(source):
        yield slice(0, source.n_rows), cast(Any, source.block).scaled(factors, axis, False)
        return
    for rows in slabs(source.n_rows, _SLAB_CELLS // source.n_features):
        x = source.take(np.arange(rows.start, rows.stop))
        x *= factors if axis else factors[rows, None]
        yield rows, x


def scaled_rows(source: MemorySource, factors: Array, axis: int) -> Array:
    """All scaled rows, for a `MemorySource`. They are float32 if the source's are."""
    if _scales_in_place(source):
        return cast(Any, source.block).scaled(factors, axis, source.is_float32)
    backend, parts = source.backend, scaled_slabs(source, factors, axis)
    if source.sparse is not None:
        return next(parts)[1].astype(source.dtype, copy=False)
    shape = source.n_rows, source.n_features
    result = backend.xp.empty(shape, dtype=source.dtype, device=backend.device)
    for rows, x in parts:
        result[rows, :] = backend.asarray(x, source.dtype)
    return result
