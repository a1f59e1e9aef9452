"""Labelling rows that have not been checked, which would take a pass of its own.

For a few rows there is no setting up, and the centres are read once, where they lie. That takes no
longer than checking that a prepared copy is still current, and it leaves nothing for threads to
share or for an edit to outdate.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.cpu.block import open_block
from gpukmeans.backends.cpu.encoding import Frame
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import convert, multiply_add, splat, total
from gpukmeans.backends.cpu.simd_memory import load
from gpukmeans.backends.cpu.simd_rows import read_row

_FEW_ROWS, _LITTLE_WORK = 16, 20_000
_LEAST_SCALE = 2.0**-250
"""In a frame of a larger scale, no row with a value too large for k-means fits."""
_LANES, _TILE = 16, 64
_SQUARES = 1e-25, 1e30
"""Between these, float32 neither overflows nor loses anything that matters to underflow."""


def clear_labels(X: Array, centres: ndarray, by_cosine: bool) -> ndarray | None:
    if centres.dtype.char not in "fd" or not (centres.flags.carray and centres.dtype.isnative):
        return None
    if (n := X.shape[0]) * centres.size <= _LITTLE_WORK or n <= _FEW_ROWS:
        labels, rows = np.empty(n, np.int32), to_host(X).astype(np.float64, "C")
        return labels if _label(rows, centres, by_cosine, labels) else None
    if by_cosine:
        return None
    frame = Frame.around(centres := centres.astype(np.float64, copy=False), None)
    if not frame.scale > _LEAST_SCALE:
        return None
    labels, is_complete = open_block(X, None).filtered_labels(centres, frame)
    return labels if is_complete else None


@helper
def _add(sums: Any, x: Any, centres: ndarray, centre: int, at: int, by_cosine: bool) -> Any:
    centre, d = min(centre, len(centres) - 1), centres.shape[1]
    if at + _LANES <= d:
        values = load(centres, centre * d + at, _LANES)
    else:
        values = convert(read_row(centres, centre, at, _LANES), centres.dtype)
    if by_cosine:
        return multiply_add(x, values, sums[0]), multiply_add(values, values, sums[1])
    return multiply_add(x - values, x - values, sums[0]), sums[1]


@helper
def _distance(sums: Any, by_cosine: bool) -> float:
    if not by_cosine:
        return np.float64(total(sums[0]))
    square = np.float64(total(sums[1]))
    return -total(sums[0]) / np.sqrt(square) if _SQUARES[0] < square < _SQUARES[1] else np.nan


@helper
def _four(x: ndarray, centres: ndarray, first: int, by_cosine: bool) -> Any:
    """Squared distances, or minus x . centre / |centre|, in the centres' own precision."""
    d, zeros = centres.shape[1], convert(splat(0.0, _LANES), centres.dtype)
    a = b = c = e = zeros, zeros
    for at in range(0, d, _LANES):
        values = load(x, at, _LANES)
        a = _add(a, values, centres, first, at, by_cosine)
        b = _add(b, values, centres, first + 1, at, by_cosine)
        c = _add(c, values, centres, first + 2, at, by_cosine)
        e = _add(e, values, centres, first + 3, at, by_cosine)
    return (
        _distance(a, by_cosine),
        _distance(b, by_cosine),
        _distance(c, by_cosine),
        _distance(e, by_cosine),
    )


@kernel
def _label(rows: ndarray, centres: ndarray, by_cosine: bool, labels: ndarray) -> bool:
    """Whether every row's nearest centre leads by more than all rounding could explain."""
    (n, d), poison = rows.shape, 0.0
    rounded = np.zeros((n, d + _LANES), centres.dtype)
    firsts, seconds = np.full(n, np.inf), np.full(n, np.inf)
    for start in range(0, len(centres), _TILE):
        for row in range(n):
            x, first, second = rounded[row], firsts[row], seconds[row]
            for at in range(d * (start == 0)):
                x[at] = rows[row, at]
            for centre in range(start, min(start + _TILE, len(centres)), 4):
                four = _four(x, centres, centre, by_cosine)
                poison += ((four[0] + four[1]) + (four[2] + four[3])) * 0.0
                if min(four) < second:
                    for at in range(min(4, len(centres) - centre)):
                        if four[at] < first:
                            labels[row] = centre + at
                        first, second = min(first, four[at]), min(second, max(first, four[at]))
            firsts[row], seconds[row] = first, second
    # The second term is for the deciding distance, which is rounded once for each feature.
    error = (d / _LANES + 12) * np.finfo(centres.dtype).eps + d * 2.0**-50
    for row in range(n):
        square = lost = 0.0
        for at in range(d):
            square += rows[row, at] ** 2
            lost += (rows[row, at] - rounded[row, at]) ** 2
        first, second = firsts[row], seconds[row]
        if not by_cosine:
            first, second = np.sqrt(first), np.sqrt(second)
        doubt = error * (np.sqrt(square) if by_cosine else first) + np.sqrt(lost)
        doubt += np.sqrt(_SQUARES[0]) + poison
        if not (second - first > 2 * doubt and square < _SQUARES[1]):
            return False
    return True
