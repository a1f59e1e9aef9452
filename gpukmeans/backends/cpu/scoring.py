"""The filter: for a tile of rows, a floor under the squared distance to each centre.

With t a row and c a centre in the frame, and their codes T and C,

    floor = (1 - g) |c|^2 - 2 T.C - 2 |c| blur,   blur = r + p (|t| + r)

where g covers every float32 rounding, r is the row's residual, and p is the largest ratio of a
centre's residual to its length. Adding (1 - g) |t|^2 gives a lower bound on the distance, and
adding 2 g (|t|^2 + |c|^2) + 4 |c| blur to that gives an upper bound. Float codes have no blur.

Rows lie across the vector lanes, so the running minimum needs no work between lanes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.encoding import ROUNDING, Codes, Frame, encode
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.processor import HAS_INT8_DOT, HAS_INT16_DOT, TILE_ROWS
from gpukmeans.backends.cpu.simd import (
    convert,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    where,
)
from gpukmeans.backends.cpu.simd_dot import add_dot
from gpukmeans.backends.cpu.simd_memory import item, load, lookup, store, transpose

_UNDERFLOW = 2.0**-80
"""More than all that float32 can lose to underflow in one distance."""
_BYTE_OFFSETS = np.int32(-0x7F7F7F80)
"""0x80 in each byte: the offset that makes a centre's bytes unsigned."""


class Filter(NamedTuple):
    """Centres ready for scoring. One more than k: the last pads the list and is never nearest."""

    precision: int
    codes: Codes
    """`norms` hold (1 - g) |c|^2, and `residuals` |c|. The factor -2 is in `units`, or in float
    `words`."""
    worst_ratio: ndarray
    """(1,): p."""


class Tile(NamedTuple):
    """One worker's scratch. Arrays without a shape here hold a value for each row of the tile."""

    codes: Codes
    columns: ndarray
    """(width, TILE_ROWS): `codes.words` transposed."""
    floors: ndarray
    """(k + 4, TILE_ROWS), in the order scored."""
    labels: ndarray
    """The centre with the lowest floor."""
    ceilings: ndarray
    """An upper bound on the squared distance to that centre."""
    firsts: ndarray
    """A lower bound on the squared distance to any centre."""
    seconds: ndarray
    """The same without that centre."""
    lifts: ndarray
    """What turns a floor into a lower bound."""
    nearest: ndarray
    """(2, TILE_ROWS) float64: the two least distances measured while deciding."""


@helper
def _relative_error(d: int) -> float:
    """g: d roundings in each norm, 2d in the product, and the rest in the frame and the sums."""
    return (3 * d + 32) * ROUNDING / max(1 - 4 * d * ROUNDING, ROUNDING)


@kernel
def prepare_filter(centres: ndarray, everyone: ndarray, frame: Frame, target: Filter) -> None:
    k, d = centres.shape
    codes, width = target.codes, target.codes.words.shape[1]
    encode(centres, everyone, k, frame, target.precision, codes)
    ratio = 0.0
    for centre in range(k):
        # Stretching a short centre keeps its ratio small, and the bounds true.
        length = math.sqrt(codes.norms[centre]) * (1 + _relative_error(d)) + 2.0**-35
        ratio = max(ratio, codes.residuals[centre] / length)
        codes.residuals[centre] = length
        codes.norms[centre] *= 1 - _relative_error(d)
        codes.units[centre] *= -2
    target.worst_ratio[0] = 1.01 * ratio
    codes.norms[k] = np.inf
    if target.precision == 32:
        for at in range(0, k * width, 8):
            store(codes.words, at, load(codes.words, at, 8) * -2.0)
    elif target.precision == 8:
        integers = codes.words.view(np.int32)
        for at in range(0, k * width, 8):
            store(integers, at, load(integers, at, 8) ^ _BYTE_OFFSETS)


@helper
def _keep(floor: Any, centre: int, first: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    """Update the two lowest floors, and the label of the lowest."""
    label = where(floor < first, centre, label)
    return minimum(floor, first), minimum(maximum(floor, first), second), label


def _make_scorer(precision: int) -> Any:
    """A function that scores a tile against four centres at a time, all sums in registers."""
    if precision == 32:

        def begin(codes: Codes, centre: int, offsets: Any) -> Any:
            return splat(codes.norms[centre], TILE_ROWS)

        def add(sums: Any, column: Any, word: Any) -> Any:
            return multiply_add(column, word, sums)

        def end(sums: Any, codes: Codes, centre: int, units: Any, blurs: Any) -> Any:
            return sums
    else:

        def begin(codes: Codes, centre: int, offsets: Any) -> Any:
            return offsets

        def add(sums: Any, column: Any, word: Any) -> Any:
            return add_dot(sums, column, word, precision)

        def end(sums: Any, codes: Codes, centre: int, units: Any, blurs: Any) -> Any:
            base = multiply_add(blurs, -2 * codes.residuals[centre], codes.norms[centre])
            return multiply_add(convert(sums, np.float32) * units, codes.units[centre], base)

    begin, add, end = helper(begin), helper(add), helper(end)

    @helper
    def scorer(tile: Tile, n_words: int, codes: Codes, order: ndarray, blurs: Any) -> Any:
        width = codes.words.shape[1]
        units = load(tile.codes.units, 0, TILE_ROWS)
        first = second = splat(np.float32(np.inf), TILE_ROWS)
        label = offsets = splat(np.int32(0), TILE_ROWS)
        if precision == 8:
            for word in range(n_words):
                column = load(tile.columns, word * TILE_ROWS, TILE_ROWS)
                offsets = add(offsets, column, _BYTE_OFFSETS)
            offsets = 0 - offsets
        for at in range(0, len(order), 4):
            a, b, c, e = order[at], order[at + 1], order[at + 2], order[at + 3]
            sum_a, sum_b = begin(codes, a, offsets), begin(codes, b, offsets)
            sum_c, sum_e = begin(codes, c, offsets), begin(codes, e, offsets)
            for word in range(n_words):
                column = load(tile.columns, word * TILE_ROWS, TILE_ROWS)
                sum_a = add(sum_a, column, item(codes.words, a * width + word))
                sum_b = add(sum_b, column, item(codes.words, b * width + word))
                sum_c = add(sum_c, column, item(codes.words, c * width + word))
                sum_e = add(sum_e, column, item(codes.words, e * width + word))
            floor = end(sum_a, codes, a, units, blurs)
            store(tile.floors, at * TILE_ROWS, floor)
            first, second, label = _keep(floor, a, first, second, label)
            floor = end(sum_b, codes, b, units, blurs)
            store(tile.floors, (at + 1) * TILE_ROWS, floor)
            first, second, label = _keep(floor, b, first, second, label)
            floor = end(sum_c, codes, c, units, blurs)
            store(tile.floors, (at + 2) * TILE_ROWS, floor)
            first, second, label = _keep(floor, c, first, second, label)
            floor = end(sum_e, codes, e, units, blurs)
            store(tile.floors, (at + 3) * TILE_ROWS, floor)
            first, second, label = _keep(floor, e, first, second, label)
        return first, second, label

    return scorer


_score_floats, _score_shorts, _score_bytes = map(_make_scorer, (32, 16, 8))


@helper
def score(
    X: ndarray, rows: ndarray, frame: Frame, centres: Filter, order: ndarray, tile: Tile
) -> None:
    """Fill the tile for up to TILE_ROWS rows and the centres in `order`, a multiple of four."""
    d, precision = X.shape[1], centres.precision
    n_words = (d * precision + 31) // 32
    encode(X, rows, len(rows), frame, precision, tile.codes)
    width = tile.codes.words.shape[1]
    for slot in range(0, len(rows), 8):
        for word in range(0, n_words, 8):
            transpose(tile.codes.words, slot * width + word, tile.columns, word * TILE_ROWS + slot)

    norms = load(tile.codes.norms, 0, TILE_ROWS)
    blurs = splat(np.float32(0), TILE_ROWS)
    if HAS_INT16_DOT and precision < 32:
        residuals = load(tile.codes.residuals, 0, TILE_ROWS)
        blurs = multiply_add(sqrt(norms) + residuals, centres.worst_ratio[0], residuals)
    if HAS_INT8_DOT and precision == 8:
        first, second, label = _score_bytes(tile, n_words, centres.codes, order, blurs)
    elif HAS_INT16_DOT and precision == 16:
        first, second, label = _score_shorts(tile, n_words, centres.codes, order, blurs)
    else:
        first, second, label = _score_floats(tile, n_words, centres.codes, order, blurs)

    error = _relative_error(d)
    lifts = norms * (1 - error) - _UNDERFLOW
    store(tile.labels, 0, label)
    store(tile.lifts, 0, lifts)
    store(tile.firsts, 0, first + lifts)
    store(tile.seconds, 0, second + lifts)
    lengths = lookup(centres.codes.residuals, label)
    margins = (norms + lengths * lengths) * (2 * error) + lengths * blurs * 4.0 + 2 * _UNDERFLOW
    store(tile.ceilings, 0, first + lifts + margins)
