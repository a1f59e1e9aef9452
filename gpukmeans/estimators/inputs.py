"""Turning what scikit-learn's callers pass into what the algorithms take."""

import math
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from gpukmeans.arrays import Array, ColumnRows, fits_float32, is_foreign, to_host
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.checks import LARGEST_VALUE, check_shape, check_unmasked

_COPY_CELLS = 1 << 22
"""Up to this size, a copy is quicker than compiling kernels for separate columns."""


def as_rows(X: Any, estimator: Any = None) -> Array:
    """X as a 2D array of numbers. The source checks the values, in a pass it needs anyway."""
    if is_sparse(X) and type(X).__module__.startswith("cupyx"):
        raise TypeError("Sparse rows run on the CPU only: pass X.get().")
    is_ready = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu"
    if not (is_ready or is_foreign(X)):
        if columns := _large_frame_columns(X):
            return ColumnRows(columns)
        check_unmasked(X)
        X = check_array(
            X, accept_sparse="csr", ensure_all_finite=False, estimator=estimator, input_name="X"
        )
    check_shape(X)
    return X


def _large_frame_columns(X: Any) -> list[np.ndarray] | None:
    """The columns of a large DataFrame of numbers, unless they are one array already."""
    if not hasattr(X, "columns") or math.prod(X.shape) <= _COPY_CELLS:
        return None
    columns = [np.asarray(X[name]) for name in X.columns]
    if not all(it.ndim == 1 and it.dtype.kind in "biuf" for it in columns):
        return None
    addresses = [it.ctypes.data for it in columns]
    is_regular = (
        len({(it.dtype, it.strides) for it in columns}) == 1 >= len(set(np.diff(addresses)))
    )
    return None if is_regular else columns


def given_centres(init: Any, X: Array, k: int, state: np.random.RandomState | None) -> np.ndarray:
    """The checked float64 centres from an `init` that is an array or a callable."""
    if callable(init) and isinstance(X, ColumnRows):
        X = to_host(X)
    given = init(X, k, random_state=state) if callable(init) else init
    given = given.toarray() if is_sparse(given) else to_host(given)
    centres = np.array(given, dtype=np.float64, order="C")
    wrong = f"The shape of the initial centers {centres.shape} does not match the number of"
    if centres.shape[:1] != (k,):
        raise ValueError(f"{wrong} clusters {k}.")
    if centres.shape[1:] != (X.shape[1],):
        raise ValueError(f"{wrong} features of the data {X.shape[1]}.")
    limit = float(np.finfo(np.float32).max) if fits_float32(X) else LARGEST_VALUE
    for row, column in np.argwhere(~(np.abs(centres) <= limit))[:1]:
        raise ValueError(f"init contains {centres[row, column]} at row {row}, column {column}.")
    return centres
