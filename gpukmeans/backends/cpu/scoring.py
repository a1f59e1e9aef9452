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

from gpukmeans.backends.cpu.encoding import BYTE_SIGNS, ROUNDING, Codes, Frame, encode, word_count
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.processor import (
    HAS_ARM_DOT,
    HAS_INT8_DOT,
    HAS_INT16_DOT,
    HAS_INTEGER_DOT,
    TILE_ROWS,
)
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
from gpukmeans.backends.cpu.simd_memory import item, load, lookup, store

UNDERFLOW = 2.0**-80
"""More than all that float32 can lose to underflow in one distance."""


class Filter(NamedTuple):
    """Centres ready for scoring. One more than k: the last pads the list and is never nearest."""

    precision: int
    words: ndarray
    """(k + 1, words): float codes times -2, signed 16-bit codes, or bytes (unsigned on x86)."""
    units: ndarray
    """Times -2."""
    biases: ndarray
    """(1 - g) |c|^2"""
    lengths: ndarray
    """At least |c|."""
    worst_ratio: ndarray
    """(1,): p."""


class Tile(NamedTuple):
    """One worker's scratch. Arrays without a shape here hold a value for each row of the tile."""

    codes: Codes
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
    """float64: while deciding, the least distance measured."""
    contests: ndarray
    """(k + 4, 2) int64: while deciding, centres and the lanes that they contend for."""


@helper
def _relative_error(d: int) -> float:
    """g: d roundings in each norm, 2d in the product, and the rest in the frame and the sums."""
    return (3 * d + 32) * ROUNDING / max(1 - 4 * d * ROUNDING, ROUNDING)


@kernel
def prepare_filter(
    centres: ndarray, everyone: ndarray, frame: Frame, codes: Codes, target: Filter
) -> None:
    """Encode the centres. `everyone` lists them, and `codes` is scratch."""
    k, d = centres.shape
    precision, error = target.precision, _relative_error(d)
    n_words = word_count(d, precision)
    source_bits, target_bits = codes.words.view(np.int32), target.words.view(np.int32)
    ratio = 0.0
    for first in range(0, k, TILE_ROWS):
        encode(centres, everyone[first : min(first + TILE_ROWS, k)], frame, precision, codes)
        for centre in range(first, min(first + TILE_ROWS, k)):
            lane = centre - first
            # Stretching a short centre keeps its ratio small, and the bounds true.
            length = math.sqrt(codes.norms[lane]) * (1 + error) + 2.0**-35
            ratio = max(ratio, codes.residuals[lane] / length)
            target.lengths[centre] = length
            target.biases[centre] = codes.norms[lane] * (1 - error)
            target.units[centre] = codes.units[lane] * -2
            if precision == 32:
                for word in range(n_words):
                    target.words[centre, word] = codes.words[word, lane] * -2
            else:
                signs = BYTE_SIGNS if precision == 8 and not HAS_ARM_DOT else 0
                for word in range(n_words):
                    target_bits[centre, word] = source_bits[word, lane] ^ signs
    target.worst_ratio[0] = 1.01 * ratio
    target.biases[k] = np.inf


@helper
def _keep(floor: Any, centre: int, first: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    """Update the two lowest floors, and the label of the lowest."""
    label = where(floor < first, centre, label)
    return minimum(floor, first), minimum(maximum(floor, first), second), label


def _make_scorer(precision: int) -> Any:
    """A function that scores a tile against four centres at a time, all sums in registers."""
    if precision == 32:

        def begin(centres: Filter, centre: int, offsets: Any) -> Any:
            return splat(centres.biases[centre], TILE_ROWS)

        def add(sums: Any, column: Any, word: Any) -> Any:
            return multiply_add(column, word, sums)

        def end(sums: Any, centres: Filter, centre: int, units: Any, blurs: Any) -> Any:
            return sums
    else:

        def begin(centres: Filter, centre: int, offsets: Any) -> Any:
            return offsets

        def add(sums: Any, column: Any, word: Any) -> Any:
            return add_dot(sums, column, word, precision)

        def end(sums: Any, centres: Filter, centre: int, units: Any, blurs: Any) -> Any:
            base = multiply_add(blurs, -2 * centres.lengths[centre], centres.biases[centre])
            return multiply_add(convert(sums, np.float32) * units, centres.units[centre], base)

    begin, add, end = helper(begin), helper(add), helper(end)

    @helper
    def scorer(codes: Codes, floors: ndarray, centres: Filter, order: ndarray, blurs: Any) -> Any:
        n_words = centres.words.shape[1]
        units = load(codes.units, 0, TILE_ROWS)
        first = second = splat(np.float32(np.inf), TILE_ROWS)
        label = offsets = splat(np.int32(0), TILE_ROWS)
        if precision == 8 and not HAS_ARM_DOT:  # what the centres gained by being unsigned
            for word in range(n_words):
                column = load(codes.words, word * TILE_ROWS, TILE_ROWS)
                offsets = add(offsets, column, BYTE_SIGNS)
            offsets = 0 - offsets
        for at in range(0, len(order), 4):
            a, b, c, e = order[at], order[at + 1], order[at + 2], order[at + 3]
            sum_a, sum_b = begin(centres, a, offsets), begin(centres, b, offsets)
            sum_c, sum_e = begin(centres, c, offsets), begin(centres, e, offsets)
            for word in range(n_words):
                column = load(codes.words, word * TILE_ROWS, TILE_ROWS)
                sum_a = add(sum_a, column, item(centres.words, a * n_words + word))
                sum_b = add(sum_b, column, item(centres.words, b * n_words + word))
                sum_c = add(sum_c, column, item(centres.words, c * n_words + word))
                sum_e = add(sum_e, column, item(centres.words, e * n_words + word))
            floor = end(sum_a, centres, a, units, blurs)
            store(floors, at * TILE_ROWS, floor)
            first, second, label = _keep(floor, a, first, second, label)
            floor = end(sum_b, centres, b, units, blurs)
            store(floors, (at + 1) * TILE_ROWS, floor)
            first, second, label = _keep(floor, b, first, second, label)
            floor = end(sum_c, centres, c, units, blurs)
            store(floors, (at + 2) * TILE_ROWS, floor)
            first, second, label = _keep(floor, c, first, second, label)
            floor = end(sum_e, centres, e, units, blurs)
            store(floors, (at + 3) * TILE_ROWS, floor)
            first, second, label = _keep(floor, e, first, second, label)
        return first, second, label

    return scorer


_score_floats, _score_shorts, _score_bytes = map(_make_scorer, (32, 16, 8))


@helper
def score(codes: Codes, d: int, centres: Filter, order: ndarray, tile: Tile) -> None:
    """Fill the tile for encoded rows and the centres in `order`, a multiple of four."""
    precision = centres.precision
    norms = load(codes.norms, 0, TILE_ROWS)
    blurs = splat(np.float32(0), TILE_ROWS)
    if HAS_INTEGER_DOT and precision < 32:
        residuals = load(codes.residuals, 0, TILE_ROWS)
        blurs = multiply_add(sqrt(norms) + residuals, centres.worst_ratio[0], residuals)
    if HAS_INT8_DOT and precision == 8:
        first, second, label = _score_bytes(codes, tile.floors, centres, order, blurs)
    elif HAS_INT16_DOT and precision == 16:
        first, second, label = _score_shorts(codes, tile.floors, centres, order, blurs)
    else:
        first, second, label = _score_floats(codes, tile.floors, centres, order, blurs)

    error = _relative_error(d)
    lifts = norms * (1 - error) - UNDERFLOW
    store(tile.labels, 0, label)
    store(tile.lifts, 0, lifts)
    store(tile.firsts, 0, first + lifts)
    store(tile.seconds, 0, second + lifts)
    lengths = lookup(centres.lengths, label)
    margins = (norms + lengths * lengths) * (2 * error) + lengths * blurs * 4.0 + 2 * UNDERFLOW
    store(tile.ceilings, 0, first + lifts + margins)
