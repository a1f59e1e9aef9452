"""SciPy sparse rows, made dense a slab at a time."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.array_api.block import ArrayApiBlock
from gpukmeans.backends.exact import ValueRange


def as_floats(X: Any, has_repeats: bool) -> Any:
    """A CSR matrix of float32 or float64 values, each in a cell of its own. X is never changed."""
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if has_repeats or X.dtype != dtype:
        arrays = X.data.astype(dtype), X.indices, X.indptr
        X = type(X)(arrays, shape=X.shape, copy=has_repeats)
    if has_repeats:
        X.sum_duplicates()
    return X


class ArrayApiSparseBlock(ArrayApiBlock):
    def __init__(self, backend: Any, X: Any, weights: ndarray | None) -> None:
        super().__init__(backend, self._checked(X.tocsr()), weights)

    def _checked(self, X: Any) -> Any:
        if X.nnz and not 0 <= X.indices[: X.nnz].min() <= X.indices[: X.nnz].max() < X.shape[1]:
            raise ValueError(f"The sparse matrix has indices outside its shape {X.shape}.")
        return as_floats(X, not X.has_canonical_format)

    def read(self, rows: slice) -> ndarray:
        return self.X[rows].toarray().astype(np.float64, copy=False)

    def take(self, indices: ndarray) -> ndarray:
        return self.X[indices].toarray()

    def value_range(self) -> ValueRange:
        values = self.X.data[: self.X.nnz, None]
        return self.backend.open(values, None).value_range() if len(values) else ValueRange(0, 1.0)

    def scaled(self, factors: ndarray, axis: int, is_float32: bool) -> Any:
        X = self.X
        each = factors[X.indices] if axis else np.repeat(factors, np.diff(X.indptr))
        each *= X.data
        values = each.astype(np.float32) if is_float32 else each
        return type(X)((values, X.indices, X.indptr), shape=X.shape)

    def labels_and_distances(self, centres: ndarray) -> tuple[ndarray, ndarray]:
        labels = self.assign(centres)
        return labels, self.distances(centres, labels, slice(0, self.n_rows))

    def add_to(self, centres: ndarray, labels: ndarray, factors: ndarray) -> None:
        cells = self.X.tocoo()
        np.add.at(centres, (labels[cells.row], cells.col), factors[cells.row] * cells.data)
