"""A Dask array as parts: on the workers of the current client, or else streamed through here."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import select_backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.budget import Costs, default_budget
from gpukmeans.sources.checks import check_shape
from gpukmeans.sources.parted import Parts
from gpukmeans.sources.stream import StreamedParts


class _Chunk(NamedTuple):
    span: range
    rows: Any
    weights: Any
    mapping: None = None

    def load(self) -> tuple[Array, Array | None]:
        return dask.compute(self.rows, self.weights)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return to_host(self.rows.compute()[indices])


def in_whole_rows(X: da.Array) -> da.Array:
    """X in chunks of known size that each hold every column."""
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    check_shape(X)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {X.dtype}.")
    if is_sparse(X._meta):
        raise TypeError("A Dask array must have dense chunks. Pass X.compute() or a sample.")
    if isinstance(X._meta, np.ma.MaskedArray):  # as NaN, a masked value is refused by its row
        X = da.ma.filled(X if X.dtype.kind == "f" else X.astype(np.float64), np.nan)
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def weights_for(X: da.Array, weights: Any) -> da.Array:
    """A weight for each row, in the chunks of X."""
    weights = da.asarray(weights)
    if np.isnan(weights.shape).any():
        weights = weights.copy().compute_chunk_sizes()
    if weights.shape not in ((), X.shape[:1]):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {X.shape[:1]}.")
    return da.broadcast_to(weights, X.shape[:1]).rechunk(X.chunks[:1])


def open_chunks(
    X: da.Array, weights: Any, backend: str, work: float, costs: Costs
) -> tuple[Backend, Parts]:
    """The backend for samples and centres, and the parts."""
    arrays = [X] if weights is None else [X, weights_for(X, weights)]
    if (client := _current_client()) is None:
        chosen = select_backend(backend, X._meta, work)
        chunks = [_Chunk(*it) for it in _filled(X, *(it.to_delayed().ravel() for it in arrays))]
        return chosen, StreamedParts(chosen, chunks, costs, default_budget())

    from distributed import futures_of

    from gpukmeans.sources.cluster import ClusterParts

    columns = []
    for array in client.persist(arrays):
        futures = {future.key: future for future in futures_of(array)}
        columns.append([futures[key] for key in dask.core.flatten(array.__dask_keys__())])
    spans, *loaded = zip(*_filled(X, *columns), strict=True)
    parts = ClusterParts(client, [*zip(*loaded, strict=True)], spans, costs, backend, work)
    return parts.home_backend, parts


def _current_client() -> Any:
    """Dask's `distributed` need not be installed, and is slow to import."""
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def _filled(X: da.Array, rows: Any, weights: Any = None) -> Iterator[tuple[range, Any, Any]]:
    """The span, rows and weights of each chunk that is not empty."""
    first_row = 0
    for index, size in enumerate(X.chunks[0]):
        if size:
            span = range(first_row, first_row + int(size))
            yield span, rows[index], None if weights is None else weights[index]
        first_row += int(size)
