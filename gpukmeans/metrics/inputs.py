"""Turning what users pass into checked rows and numbered clusters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from gpukmeans.algorithms.fit import check_fits
from gpukmeans.arrays import Array, is_foreign, like, to_host
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import select_backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.checks import check_shape, check_unmasked
from gpukmeans.sources.memory import MemorySource


class EncodedLabels(NamedTuple):
    """Labels renumbered from 0 without gaps, on the host."""

    codes: np.ndarray
    """(n,) int32"""
    sizes: np.ndarray
    """(k,) rows in each cluster"""
    names: np.ndarray
    """(k,) the labels that the codes stand for, sorted"""

    @classmethod
    def of(cls, labels: Any, n_rows: int) -> "EncodedLabels":
        labels = to_host(labels)
        if labels.shape == (n_rows, 1):
            labels = labels[:, 0]
        if labels.shape != (n_rows,):
            raise ValueError(f"labels has shape {labels.shape}, but X has {n_rows} rows.")
        if labels.dtype.kind in "iu":
            lowest, highest = int(labels.min()), int(labels.max())
            if -n_rows <= lowest and highest <= n_rows:
                return cls._counted(np.ascontiguousarray(labels, np.int32), min(lowest, 0))
        try:
            for row in np.flatnonzero(labels != labels)[:1]:
                raise ValueError(f"labels contains NaN at row {row}.")
            names, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        except TypeError as error:
            raise ValueError(f"labels has missing values or mixed types: {error}.") from None
        return cls(codes.astype(np.int32), sizes, names)

    @classmethod
    def _counted(cls, labels: np.ndarray, lowest: int) -> "EncodedLabels":
        """Small integers need no sort."""
        codes = labels - np.int32(lowest) if lowest else labels
        sizes = np.bincount(codes)
        used = np.flatnonzero(sizes)
        if len(used) < len(sizes):
            codes = (np.cumsum(sizes > 0, dtype=np.int32) - 1)[codes]
        return cls(codes, sizes[used], used + lowest)

    def scorable(self) -> "EncodedLabels":
        """Itself, if it has the clusters that a score needs."""
        if not 1 < len(self.sizes) < len(self.codes):
            raise ValueError(
                f"Number of labels is {len(self.sizes)}. "
                "Valid values are 2 to n_samples - 1 (inclusive)"
            )
        return self

    def masses(self, weights: np.ndarray | None) -> np.ndarray:
        """(k,) the weight of each cluster."""
        return self.sizes.astype(float) if weights is None else np.bincount(self.codes, weights)


def dense_rows(X: Any) -> Array:
    """X as a dense 2D array of numbers, where it already lives.

    The estimators use scikit-learn's checks instead, which the command line must not import.
    """
    if is_sparse(X):
        raise TypeError(
            "X is sparse, and dense rows are needed here. Use X.toarray(), or reduce it first."
        )
    if not is_foreign(X):
        check_unmasked(X)
        try:
            X = np.asarray(X)
            X = X if X.dtype.kind in "biufc" else X.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"X must be a table of numbers: {error}.") from None
    check_shape(X)
    return X


def take_rows(X: Any, indices: np.ndarray) -> Any:
    if not is_foreign(X):
        return X[indices]
    return array_api_compat.array_namespace(X).take(X, like(indices, X), axis=0)


@contextmanager
def opened(
    X: Array, backend_name: str | Backend, work: float, weights: Any = None
) -> Iterator[MemorySource]:
    """Checked rows on an active backend, for a job of about `work` multiply-adds."""
    backend = select_backend(backend_name, X, work)
    with backend.activate():
        yield checked(backend, X, weights)


def checked(backend: Backend, X: Array, weights: Any = None) -> MemorySource:
    source = MemorySource(backend, X, weights)
    check_fits(source, 1)
    return source
