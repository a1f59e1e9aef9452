"""Rows and centres in the filter's low precision.

A vector is first moved into a *frame*, near the origin and scaled to suit float32. At a precision
of 32 its float32 values are its code. At 16 or 8 it is divided by a *unit* of its own and rounded
to integers, and the length of what rounding lost is kept as its *residual*.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.jit import helper
from gpukmeans.backends.cpu.processor import HAS_INTEGER_DOT, TILE_ROWS
from gpukmeans.backends.cpu.simd import (
    convert,
    magnitude,
    maximum,
    multiply_add,
    rint,
    splat,
    sqrt,
)
from gpukmeans.backends.cpu.simd_memory import load, store, store_transposed
from gpukmeans.backends.cpu.simd_rows import prefetch, read_row

ROUNDING = 2.0**-24
BYTE_SIGNS = np.int32(-0x7F7F7F80)
"""0x80 in each byte of a word: what turns its bytes from signed to unsigned and back."""
QUEUE_SLACK = 2 * TILE_ROWS
"""`encode` reads this many entries past the end of a list of rows. They must name real rows."""
_ROOM = 2.0**16
_SHORT_SIGNS = np.int32(-0x7FFF8000)
_SHORTEST = 2.0**-50


class Frame(NamedTuple):
    """value * scale + shift puts every row and centre within 2**51, so squares fit float32."""

    scale: float
    shift: ndarray
    limit: float
    """A row whose squared length in the frame is not within this does not fit."""

    @classmethod
    def around(cls, centres: ndarray, largest_value: float | None) -> "Frame":
        """With no `largest_value`, it leaves room for rows far beyond the centres."""
        (k, d), largest = centres.shape, max(float(centres.max()), -float(centres.min()))
        largest = _ROOM * largest if largest_value is None else max(largest, largest_value)
        scale = math.ldexp(1.0, min(50 - math.frexp(largest)[1], 400))
        # The mean of the middle half stays among the rows when a few centres are far away.
        some = np.sort(centres[:: 1 + k // 16], axis=0)
        middle = some[len(some) // 4 : len(some) - len(some) // 4]
        shift = np.zeros(padded(d, 8))
        shift[:d] = middle.sum(axis=0) * (-scale / len(middle))
        return cls(scale, shift, 2.0**102 if largest_value is None else math.inf)


class Codes(NamedTuple):
    """A tile of encoded vectors, one in each lane. All arrays are float32."""

    words: ndarray
    """(d padded to a multiple of 8, TILE_ROWS); integer codes fill only the first lines."""
    norms: ndarray
    """Squared lengths in the frame."""
    units: ndarray
    residuals: ndarray


@helper
def word_count(d: int, precision: int) -> int:
    return (d * precision + 31) // 32


@helper
def _framed(X: ndarray, rows: ndarray, slot: int, ahead: int, feature: int, frame: Frame) -> Any:
    prefetch(X, rows[np.uint64(slot + ahead)], feature + 7)
    values = read_row(X, rows[np.uint64(slot)], feature, 8)
    return convert(multiply_add(values, frame.scale, load(frame.shift, feature, 8)), np.float32)


@helper
def _round_to_integers(d: int, precision: int, largest: Any, to: Codes) -> None:
    lengths = sqrt(load(to.norms, 0, TILE_ROWS))
    # Bytes are limited by their range, 16-bit codes by that of their dot product.
    units = maximum(largest * (1 / 127) if precision == 8 else lengths * (1 / 32000), _SHORTEST)
    per_unit = 1.0 / units
    lost = splat(np.float32(0), TILE_ROWS)
    each = 32 // precision
    for word in range(word_count(d, precision)):
        signs = BYTE_SIGNS if precision == 8 else _SHORT_SIGNS
        packed = splat(signs, TILE_ROWS)
        for part in range(each):
            values = load(to.words, (word * each + part) * TILE_ROWS, TILE_ROWS)
            whole = rint(values * per_unit)
            error = multiply_add(whole, 0.0 - units, values)
            lost = multiply_add(error, error, lost)
            # Offset by the sign bits, no field is negative, so none borrows from its neighbour.
            packed += convert(whole, np.int32) << part * precision
        store(to.words, word * TILE_ROWS, packed ^ signs)
    store(to.units, 0, units)
    store(to.residuals, 0, sqrt(lost) * 1.01 + lengths * (4 * ROUNDING) + _SHORTEST)


@helper
def encode(X: ndarray, rows: ndarray, frame: Frame, precision: int, to: Codes) -> None:
    """Encode at most TILE_ROWS rows. Spare lanes keep meaningless values."""
    d = X.shape[1]
    ahead = max(8, min(TILE_ROWS, 4096 // d))
    # Spare lanes of integer codes would otherwise be read as floats, some of them slow ones.
    for slot in range(0, len(rows) if precision == 32 else TILE_ROWS, 8):
        for next_slot in range(slot + ahead, slot + ahead + 8):
            prefetch(X, rows[np.uint64(next_slot)], 0)
        for feature in range(0, d, 8):
            square = (
                _framed(X, rows, slot, ahead, feature, frame),
                _framed(X, rows, slot + 1, ahead, feature, frame),
                _framed(X, rows, slot + 2, ahead, feature, frame),
                _framed(X, rows, slot + 3, ahead, feature, frame),
                _framed(X, rows, slot + 4, ahead, feature, frame),
                _framed(X, rows, slot + 5, ahead, feature, frame),
                _framed(X, rows, slot + 6, ahead, feature, frame),
                _framed(X, rows, slot + 7, ahead, feature, frame),
            )
            store_transposed(to.words, feature * TILE_ROWS + slot, square)
    norms = largest = splat(np.float32(0), TILE_ROWS)
    for feature in range(d):
        values = load(to.words, feature * TILE_ROWS, TILE_ROWS)
        norms = multiply_add(values, values, norms)
        largest = maximum(magnitude(values), largest)
    store(to.norms, 0, norms)
    if HAS_INTEGER_DOT and precision < 32:
        _round_to_integers(d, precision, largest, to)
