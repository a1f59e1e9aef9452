"""Refusing rows and weights that k-means cannot be right about, with the cause."""

import math
from typing import Any

import numpy as np

from gpukmeans.arrays import Array, dtype_name, is_foreign, slabs
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.exact import ValueRange
from gpukmeans.backends.protocol import Backend, Block

# Within these, weighted squared distances and their sums stay inside float64.
LARGEST_VALUE = 1e100
SMALLEST_SCALE = 1e-100
LARGEST_WEIGHT = 1e50
SMALLEST_WEIGHT_SCALE = 1e-50

UNWEIGHTED = ValueRange(1.0, 1.0)

_SLAB_CELLS = 1 << 20
_HOST_WEIGHTS = 1 << 20
"""Up to this many are checked before they go to a device, where that would compile ten kernels."""


class RowError(ValueError):
    """A bad value. Its arguments are the words before the row's index, it, and the words after."""

    def __str__(self) -> str:
        return "{} at row {}{}.".format(*self.args)

    def within(self, name: str, first_row: int) -> "RowError":
        """The error for rows that start at `first_row` of a named file, or of the whole."""
        before, row, after = self.args
        return RowError(f"{name}: {before}" if name else before, first_row + row, after)


def check_unmasked(X: Any) -> None:
    """Converting a masked array would quietly use the values under its mask."""
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        place = ", column ".join(map(str, np.argwhere(X.mask)[0]))
        raise ValueError(f"X has a masked value at row {place}. Fill or drop such values first.")


def check_shape(X: Array) -> None:
    shape = tuple(X.shape)
    if len(shape) != 2:
        raise ValueError(f"Expected a 2D array of rows by features, got shape {shape}.")
    if 0 in shape:
        raise ValueError(f"X has no {'rows' if shape[0] == 0 else 'columns'}: shape {shape}.")
    if "complex" in dtype_name(X):
        raise ValueError("Complex data not supported: X must hold real numbers.")


def check_values(backend: Backend, block: Block, shape: tuple[int, int]) -> ValueRange:
    """The block's value range, or an error that names its first bad value."""
    value_range = block.value_range()
    if value_range.largest <= LARGEST_VALUE:
        return value_range
    for rows in slabs(shape[0], _SLAB_CELLS // shape[1]):
        x = block.take(backend.asarray(np.arange(rows.start, rows.stop)))
        x = backend.to_host(backend.asarray(x, backend.xp.float64))
        for row, column in np.argwhere(~(np.abs(x) <= LARGEST_VALUE))[:1]:
            what = _describe(x[row, column], LARGEST_VALUE)
            raise RowError(f"X contains {what}", rows.start + int(row), f", column {column}")
    raise ValueError("X changed while it was being read.")


def check_weights(backend: Backend, weights: Any, n_rows: int) -> tuple[Array | None, ValueRange]:
    """The weights as float64 on the backend's device, and their value range."""
    if weights is None:
        return None, UNWEIGHTED
    place = backend if is_foreign(weights) or n_rows > _HOST_WEIGHTS else ArrayApiBackend(np, "cpu")
    weights = as_weights(place, weights, n_rows)
    return backend.asarray(weights), weight_range(survey_weights(place, weights))


def as_weights(backend: Backend, weights: Any, n_rows: int) -> Array:
    xp = backend.xp
    if not is_foreign(weights):
        weights = np.asarray(weights, dtype=np.float64)
    weights = backend.asarray(weights, xp.float64)
    if weights.ndim == 0:
        weights = xp.full(n_rows, float(weights), dtype=xp.float64, device=backend.device)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}.")
    return weights


def survey_weights(backend: Backend, weights: Array) -> np.ndarray:
    """A line of facts for each slab of weights, or an error that names the first bad one."""
    xp = backend.xp
    summaries = [_summarise(xp, weights[rows]) for rows in slabs(weights.shape[0], _SLAB_CELLS)]
    found = backend.to_host(xp.stack(summaries))
    if not (found[:, 1].min() >= 0 and found[:, 0].max() <= LARGEST_WEIGHT):
        host = backend.to_host(weights)
        row = int(np.argmin((host >= 0) & (host <= LARGEST_WEIGHT)))
        what = "a negative weight" if host[row] < 0 else _describe(host[row], LARGEST_WEIGHT)
        raise RowError(f"sample_weight contains {what}", row, "")
    return found


def weight_range(found: np.ndarray) -> ValueRange:
    """The value range of all weights, from the lines of all their surveys."""
    largest = float(found[:, 0].max())
    smallest, whole, is_float32 = found[:, 2:].min(axis=0).tolist()
    if largest < SMALLEST_WEIGHT_SCALE:
        raise ValueError(
            f"sample_weight is all zero, or below {SMALLEST_WEIGHT_SCALE:g}: at least one weight "
            "must be a non-zero number above that."
        )
    # Weights with few significant bits need fewer limbs in the sums.
    if whole:
        return ValueRange(largest, 1.0)
    return ValueRange.of_floats(largest, smallest, 2.0**-23 if is_float32 else 2.0**-52)


def _summarise(xp: Any, weights: Array) -> Array:
    """Largest, lowest, least positive, whether all are whole, whether all fit float32."""
    with np.errstate(over="ignore"):
        rounded = xp.astype(xp.astype(weights, xp.float32), xp.float64)
    facts = [
        xp.max(weights),
        xp.min(weights),
        xp.min(xp.where(weights > 0, weights, math.inf)),
        xp.all(weights == xp.floor(weights)),
        xp.all(weights == rounded),
    ]
    return xp.stack([xp.astype(fact, xp.float64) for fact in facts])


def _describe(value: float, limit: float) -> str:
    if math.isnan(value):
        return "NaN"
    return "infinity" if math.isinf(value) else f"{value:g}, beyond the limit of {limit:g},"
