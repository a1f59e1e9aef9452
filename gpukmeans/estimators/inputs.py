"""Turning what scikit-learn's callers pass into what the algorithms take."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from gpukmeans.arrays import Array, dtype_name, is_foreign, to_host
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.checks import LARGEST_VALUE, check_shape, check_unmasked


def as_rows(X: Any, estimator: Any = None) -> Array:
    """X as a 2D array of numbers. The source checks the values, in a pass it needs anyway."""
    if is_sparse(X) and type(X).__module__.startswith("cupyx"):
        raise TypeError("Sparse rows run on the CPU only: pass X.get().")
    is_ready = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu"
    if not (is_ready or is_foreign(X)):
        check_unmasked(X)
        X = check_array(
            X, accept_sparse="csr", ensure_all_finite=False, estimator=estimator, input_name="X"
        )
    check_shape(X)
    return X


def given_centres(init: Any, X: Array, k: int, state: np.random.RandomState | None) -> np.ndarray:
    """The checked float64 centres from an `init` that is an array or a callable."""
    given = init(X, k, random_state=state) if callable(init) else init
    given = given.toarray() if is_sparse(given) else to_host(given)
    centres = np.array(given, dtype=np.float64, order="C")
    wrong = f"The shape of the initial centers {centres.shape} does not match the number of"
    if centres.shape[:1] != (k,):
        raise ValueError(f"{wrong} clusters {k}.")
    if centres.shape[1:] != (X.shape[1],):
        raise ValueError(f"{wrong} features of the data {X.shape[1]}.")
    limit = float(np.finfo(np.float32).max) if dtype_name(X) == "float32" else LARGEST_VALUE
    for row, column in np.argwhere(~(np.abs(centres) <= limit))[:1]:
        raise ValueError(f"init contains {centres[row, column]} at row {row}, column {column}.")
    return centres
