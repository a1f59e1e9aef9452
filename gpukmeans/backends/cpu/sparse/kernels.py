"""Distances from sparse rows to dense centres.

|x|^2 - 2 x.c + |c|^2 touches only a row's stored values, but it cancels. Where it cannot be
trusted, the answer comes from direct differences over the non-zeros of the row and the centre, in
column order. Listing those is slow and seldom needed, so a kernel that lacks the centres' `lists`
writes UNSURE, says so, and is called again for those rows.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import (
    bits,
    convert,
    least,
    lowest_bit,
    minimum,
    multiply_add,
    splat,
    sqrt,
    total,
)
from gpukmeans.backends.cpu.simd_memory import item, load, store, store_first, store_transposed
from gpukmeans.backends.cpu.simd_rows import read_row
from gpukmeans.backends.cpu.sparse.rows import Csr

UNSURE = -1
NARROW, WIDE = 8, 32
"""The fewest and the most centres that one pass over a row serves."""
TRUSTED = 2.0**-10
"""An expanded distance above this share of |x|^2 + |c|^2 has lost at most ten bits."""
_FLOAT32_SQUARES = 1e-30, 1e36
"""Between these, float32 neither overflows nor loses anything that matters to underflow."""


@kernel
def fill_norms(centres: ndarray, out: ndarray) -> None:
    for centre in range(len(centres)):
        squares = splat(0.0, 32)
        for feature in range(0, centres.shape[1], 32):
            values = read_row(centres, centre, feature, 32)
            squares = multiply_add(values, values, squares)
        out[centre] = total(squares)


@helper
def _eight(centres: ndarray, centre: int, feature: int, across: ndarray) -> Any:
    return convert(read_row(centres, min(centre, len(centres) - 1), feature, 8), across.dtype)


@kernel
def lay_across(centres: ndarray, start: int, stop: int, across: ndarray) -> None:
    """Transpose some features of the centres, in squares of eight."""
    for tile in range(start, stop, 128):
        for first in range(0, len(centres), 8):
            for at in range(tile, min(tile + 128, stop), 8):
                square = (
                    _eight(centres, first, at, across),
                    _eight(centres, first + 1, at, across),
                    _eight(centres, first + 2, at, across),
                    _eight(centres, first + 3, at, across),
                    _eight(centres, first + 4, at, across),
                    _eight(centres, first + 5, at, across),
                    _eight(centres, first + 6, at, across),
                    _eight(centres, first + 7, at, across),
                )
                store_transposed(across, at * across.shape[1] + first, square)
        for first in range((len(centres) + 7) // 8 * 8, across.shape[1], 8):
            for at in range(tile, min(tile + 128, stop)):
                store(across, at * across.shape[1] + first, convert(splat(0.0, 8), across.dtype))


@helper
def _dots(rows: Csr, row: int, across: ndarray, first: int, lanes: int) -> tuple[Any, float]:
    """The row's products with some columns of `across`, in its dtype; and |x|^2."""
    dots, length = convert(splat(0.0, lanes), across.dtype), 0.0
    for at in range(item(rows.starts, row), item(rows.stops, row)):
        value = item(rows.values, at)
        line = load(across, np.int64(item(rows.columns, at)) * across.shape[1] + first, lanes)
        dots += line * value
        length += np.float64(value) * value
    return dots, length


@helper
def _dot(rows: Csr, row: int, centres: ndarray, centre: int) -> tuple[float, float]:
    """x.c and |x|^2."""
    dot = length = 0.0
    for at in range(item(rows.starts, row), item(rows.stops, row)):
        value = np.float64(item(rows.values, at))
        dot += value * item(centres, np.int64(centre) * centres.shape[1] + item(rows.columns, at))
        length += value * value
    return dot, length


@helper
def _deciding_distance(rows: Csr, row: int, lists: Csr, centre: int) -> float:
    """Features where both are zero add nothing, so this is the dense value to the bit."""
    a, a_stop = rows.starts[row], rows.stops[row]
    b, b_stop = lists.starts[centre], lists.stops[centre]
    result = 0.0
    while a < a_stop or b < b_stop:
        in_row = a < a_stop and (b == b_stop or item(rows.columns, a) <= item(lists.columns, b))
        in_centre = b < b_stop and (a == a_stop or item(lists.columns, b) <= item(rows.columns, a))
        gap = np.float64(item(rows.values, a)) if in_row else 0.0
        gap -= item(lists.values, b) if in_centre else 0.0
        result += gap * gap
        a, b = a + in_row, b + in_centre
    return result


@helper
def _float64_error(centres: ndarray) -> float:
    """A score, and the deciding distance, are off by less than this share of |x|^2 + |c|^2."""
    return 8 * (centres.shape[1] + 4) * 2.0**-53


@helper
def _filter(
    rows: Csr,
    row: int,
    across: ndarray,
    norms: ndarray,
    longest: float,
    error: float,
    floors: ndarray,
    lanes: int,
) -> tuple[int, float]:
    """Fill in float32 floors for |c|^2 - 2 x.c. Returns the label or UNSURE, and its ceiling."""
    error += (item(rows.stops, row) - item(rows.starts, row) + 8) * 2.0**-23
    lowest, length = splat(np.float32(np.inf), lanes), 0.0
    for first in range(0, across.shape[1], lanes):
        dots, length = _dots(rows, row, across, first, lanes)
        found = multiply_add(dots, -2.0, load(norms, first, lanes) * (1 - error))
        store(floors, first, found)
        lowest = minimum(found, lowest)
    if length + longest > _FLOAT32_SQUARES[1] or error > 0.1:
        return UNSURE, np.inf
    floor = np.float64(least(lowest))
    # The best centre is near the row, so a far one need not widen the margin.
    own_norm = min(longest, 9 * length + 4 * floor)
    ceiling = floor + 2 * error * (length + own_norm) + _FLOAT32_SQUARES[0]
    best = count = 0
    for first in range(0, across.shape[1], lanes):
        flags = bits(load(floors, first, lanes) <= ceiling)
        count += (flags != 0) + (flags & (flags - 1) != 0)
        best += (flags != 0) * (first + lowest_bit(flags | 1 << lanes))
    return best if count == 1 else UNSURE, ceiling


@helper
def _decide(
    rows: Csr, row: int, centres: ndarray, norms: ndarray, floors: ndarray, lists: Csr
) -> int:
    """The label among the centres whose float64 `floors` are not yet infinite."""
    error, best, lowest, second, length = _float64_error(centres), 0, np.inf, np.inf, 0.0
    for centre in range(len(centres)):
        if floors[centre] < np.inf:
            dot, length = _dot(rows, row, centres, centre)
            floors[centre] = floor = norms[centre] * (1 - error) - 2 * dot
            second = min(second, max(floor, lowest))
            if floor < lowest:
                best, lowest = centre, floor
    ceiling = lowest + 2 * error * (length + norms[best]) + 1e-300
    if second > ceiling:
        return best
    best, lowest = UNSURE, np.inf
    for centre in range(len(lists.starts)):
        if floors[centre] <= ceiling:
            found = _deciding_distance(rows, row, lists, centre)
            if found < lowest:
                best, lowest = centre, found
    return best


@kernel
def fill_labels(
    rows: Csr, centres: ndarray, norms: ndarray, across: ndarray, lists: Csr, out: ndarray
) -> bool:
    """A float32 filter, then float64 products for the centres it leaves, then differences."""
    (k, _), width, error = centres.shape, across.shape[1], _float64_error(centres)
    rough, floors = np.empty(width, np.float32), np.empty(width, np.float32)
    open_floors, longest = np.empty(k), 0.0
    for centre in range(width):
        rough[centre] = norms[centre] if centre < k else np.inf
        longest = max(longest, norms[min(centre, k - 1)])
    is_unsure, of_empty = False, UNSURE
    for row in range(len(out)):
        if width == NARROW:
            label, ceiling = _filter(rows, row, across, rough, longest, error, floors, NARROW)
        elif width == 16:
            label, ceiling = _filter(rows, row, across, rough, longest, error, floors, 16)
        else:
            label, ceiling = _filter(rows, row, across, rough, longest, error, floors, WIDE)
        if label == UNSURE:
            # Empty rows all tie between unit centres, and deciding one reads every centre.
            is_empty = rows.starts[row] == rows.stops[row]
            if is_empty and of_empty != UNSURE:
                label = of_empty
            else:
                for centre in range(k):
                    open_floors[centre] = np.inf if floors[centre] > ceiling else 0.0
                label = _decide(rows, row, centres, norms, open_floors, lists)
                of_empty = label if is_empty else of_empty
                is_unsure |= label == UNSURE
        out[row] = label
    return is_unsure


@helper
def _tabulate(
    rows: Csr,
    row: int,
    across: ndarray,
    norms: ndarray,
    first: int,
    out: ndarray,
    lanes: int,
) -> int:
    """Write some of a row's distances. Returns a bit for each that cannot be trusted."""
    dots, length = _dots(rows, row, across, first, lanes)
    squares = load(norms, first, lanes) + length
    found, k = multiply_add(dots, -2.0, squares), out.shape[1]
    store_first(out, row * k + first, sqrt(found), k - first)
    return bits(found < squares * TRUSTED) & ((1 << min(k - first, lanes)) - 1)


@kernel
def fill_table(rows: Csr, across: ndarray, norms: ndarray, lists: Csr, out: ndarray) -> bool:
    """Euclidean distances. `norms` is at least as long as `across` is wide."""
    is_unsure = False
    for row in range(len(out)):
        first = 0
        while first < across.shape[1]:
            left = across.shape[1] - first
            if left >= WIDE:
                doubts, step = _tabulate(rows, row, across, norms, first, out, WIDE), WIDE
            elif left >= 16:
                doubts, step = _tabulate(rows, row, across, norms, first, out, 16), 16
            else:
                doubts, step = _tabulate(rows, row, across, norms, first, out, 8), 8
            while doubts:
                centre, doubts = first + lowest_bit(doubts), doubts & (doubts - 1)
                if len(lists.starts):
                    out[row, centre] = np.sqrt(_deciding_distance(rows, row, lists, centre))
                else:
                    out[row, 0], is_unsure = UNSURE, True
            first += step
    return is_unsure


@kernel
def fill_distances(
    rows: Csr, centres: ndarray, norms: ndarray, labels: ndarray, lists: Csr, out: ndarray
) -> bool:
    is_unsure = False
    for row in range(len(out)):
        dot, length = _dot(rows, row, centres, labels[row])
        squares = length + item(norms, labels[row])
        found = squares - 2 * dot
        if found < TRUSTED * squares:
            found = (
                _deciding_distance(rows, row, lists, labels[row]) if len(lists.starts) else UNSURE
            )
            is_unsure |= found == UNSURE
        out[row] = found
    return is_unsure


@kernel
def decide_below(rows: Csr, lists: Csr, ceilings: ndarray, squares: ndarray) -> None:
    """Replace the squares up to each row's ceiling by deciding distances."""
    for row in range(len(squares)):
        for centre in range(squares.shape[1]):
            if squares[row, centre] <= ceilings[row]:
                squares[row, centre] = _deciding_distance(rows, row, lists, centre)


@kernel
def add_rows(
    rows: Csr, weights: ndarray, labels: ndarray, rounders: ndarray, sums: ndarray
) -> None:
    """Add weight * (row, 1) to the (limbs, k, d + 1) sums. A negative weight takes a row out."""
    for row in range(len(labels)):
        start, stop, label = rows.starts[row], rows.stops[row], np.uint64(labels[row])
        for at in range(start, stop + 1):
            term = weights[row] * (item(rows.values, at) if at < stop else 1.0)
            column = np.uint64(item(rows.columns, at) if at < stop else sums.shape[2] - 1)
            for limb in range(len(rounders)):
                piece = (term + rounders[limb]) - rounders[limb]
                sums[limb, label, column] += piece
                term -= piece


@kernel
def add_scaled(rows: Csr, factors: ndarray, labels: ndarray, centres: ndarray) -> None:
    """Add factor * row to each row's centre, in row order."""
    for row in range(len(labels)):
        label, factor = np.uint64(labels[row]), factors[row]
        for at in range(rows.starts[row], rows.stops[row]):
            centres[label, np.uint64(item(rows.columns, at))] += factor * item(rows.values, at)
