"""A Dask array as partitions: on the current client's workers, or else streamed through here."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.select import select_backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.budget import Costs, default_budget
from gpukmeans.sources.checks import check_shape
from gpukmeans.sources.partitioned import Partitions
from gpukmeans.sources.streaming import StreamedPartitions


class _Chunk(NamedTuple):
    span: range
    rows: Any
    weights: Any
    mapping: None = None

    def load(self) -> tuple[Array, Array | None]:
        return dask.compute(self.rows, self.weights)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return to_host(self.rows.compute()[indices])


def in_whole_rows(X: Any) -> da.Array:
    """A Dask array or data frame as chunks of known size that each hold every column."""
    if not isinstance(X, da.Array):
        X = _frame_as_array(X)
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


def _frame_as_array(frame: Any) -> da.Array:
    if frame.ndim != 2:
        raise ValueError("Expected rows by features, got a Dask Series. Pass series.to_frame().")
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"X must hold real numbers, but column {name!r} is {dtype}.")
    # A nullable column's missing values become NaN, which is refused by its row.
    dtypes = [it if isinstance(it, np.dtype) else np.float64 for it in frame.dtypes]
    return frame.astype(np.result_type(*dtypes)).to_dask_array(lengths=True)


def open_partitions(
    X: da.Array, weights: Any, backend: str, work: float, costs: Costs
) -> Partitions:
    arrays = [X] if weights is None else [X, weights_for(X, weights)]
    if (client := _current_client()) is None:
        chunks = [_Chunk(*it) for it in _filled(X, *(it.to_delayed().ravel() for it in arrays))]
        chosen = select_backend(backend, X._meta, work)
        return StreamedPartitions(chosen, chunks, costs, default_budget())

    from distributed import futures_of

    from gpukmeans.sources.dask_cluster import Cluster, ClusterPartitions, HeldChunk

    columns = []
    for array in client.persist(arrays):
        futures = {future.key: future for future in futures_of(array)}
        columns.append([futures[key] for key in dask.core.flatten(array.__dask_keys__())])
    found = [*_filled(X, *columns)]
    spans, held = [HeldChunk(it[0]) for it in found], [it[1:] for it in found]
    return ClusterPartitions(Cluster(client), spans, costs, backend, work, held)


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
