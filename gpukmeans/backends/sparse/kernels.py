"""Distances from sparse rows to dense centres.

|x|^2 - 2 x.c + |c|^2 touches only a row's stored values, but it cancels. Where it cannot be
trusted, the answer comes from direct differences over the non-zeros of the row and the centre.
Listing the centres' non-zeros is slow and seldom needed, so a kernel that lacks the lists writes
UNSURE, and is called again for those rows.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import multiply_add, splat
from gpukmeans.backends.cpu.simd_memory import item, load, prefetch, store

UNSURE = -1
LANES = 8
_TRUSTED = 2.0**-10
"""An expanded distance above this share of |x|^2 + |c|^2 has lost at most ten bits."""
_AHEAD = 8


class Csr(NamedTuple):
    """Columns rise strictly within a row."""

    values: ndarray
    columns: ndarray
    starts: ndarray


@kernel
def find_squared_lengths(rows: Csr, out: ndarray) -> None:
    for row in range(len(out)):
        total = 0.0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            total += np.float64(item(rows.values, at)) ** 2
        out[row] = total


@kernel
def lay_across(centres: ndarray, start: int, stop: int, across: ndarray, norms: ndarray) -> None:
    """Fill some (d, LANES) panels of `across`, and add up each |c|^2 in feature order."""
    k, d = centres.shape
    for panel in range(start, stop):
        first, totals = panel * LANES, splat(0.0, LANES)
        for tile in range(0, d, 128):
            end = min(tile + 128, d)
            for lane in range(LANES):
                centre = min(first + lane, k - 1)
                for feature in range(tile, end):
                    across[np.uint64(panel), np.uint64(feature), np.uint64(lane)] = item(
                        centres, centre * d + feature
                    )
            for feature in range(tile, end):
                values = load(across, (panel * d + feature) * LANES, LANES)
                totals += values * values
        store(norms, first, totals)


@kernel
def fill_dots(rows: Csr, which: ndarray, across: ndarray, out: ndarray, first: int) -> None:
    """One panel's dot products, from column `first` of `out`. A panel's busy lines fit a cache."""
    last = len(rows.columns) - 1
    for slot in range(len(which)):
        even = odd = splat(0.0, LANES)
        at, stop = rows.starts[which[slot]], rows.starts[which[slot] + 1]
        while at < stop:
            prefetch(across, item(rows.columns, min(at + _AHEAD, last)), 0)
            line = load(across, np.int64(item(rows.columns, at)) * LANES, LANES)
            even, odd = odd, multiply_add(line, np.float64(item(rows.values, at)), even)
            at += 1
        store(out, slot * out.shape[1] + first, even + odd)


@helper
def _deciding_distance(rows: Csr, row: int, lists: Csr, centre: int) -> float:
    """Features where both are zero add nothing, so this is the dense value to the bit."""
    a, a_stop = rows.starts[row], rows.starts[row + 1]
    b, b_stop = lists.starts[centre], lists.starts[centre + 1]
    total = 0.0
    while a < a_stop or b < b_stop:
        in_row = a < a_stop and (b == b_stop or rows.columns[a] <= lists.columns[b])
        in_centre = b < b_stop and (a == a_stop or lists.columns[b] <= rows.columns[a])
        gap = np.float64(rows.values[a]) if in_row else 0.0
        gap -= lists.values[b] if in_centre else 0.0
        total += gap * gap
        a, b = a + in_row, b + in_centre
    return total


@helper
def _settle(rows: Csr, row: int, lists: Csr, centre: int, squares: float, dot: float) -> float:
    estimate = squares - 2 * dot
    if estimate >= _TRUSTED * squares:
        return estimate
    return _deciding_distance(rows, row, lists, centre) if len(lists.starts) else float(UNSURE)


@kernel
def fill_labels(
    rows: Csr,
    which: ndarray,
    lengths: ndarray,
    dots: ndarray,
    norms: ndarray,
    error: float,
    lists: Csr,
    out: ndarray,
) -> None:
    """A score is off by less than error * (|x|^2 + |c|^2)."""
    for slot in range(len(which)):
        row, best, least, second = which[slot], 0, np.inf, np.inf
        is_empty = rows.starts[row] == rows.starts[row + 1]
        for centre in range(len(norms)):
            floor = norms[centre] * (1.0 if is_empty else 1 - error) - 2 * dots[slot, centre]
            second = min(second, max(floor, least))
            if floor < least:
                best, least = centre, floor
        ceiling = least + 2 * error * (lengths[row] + norms[best]) + 1e-300
        # The norms are an empty row's deciding distances.
        if second <= ceiling and not is_empty:
            best, least = UNSURE, np.inf
            for centre in range(len(norms) if len(lists.starts) else 0):
                if norms[centre] * (1 - error) - 2 * dots[slot, centre] <= ceiling:
                    found = _deciding_distance(rows, row, lists, centre)
                    if found < least:
                        best, least = centre, found
        out[slot] = best


@kernel
def fill_table(
    rows: Csr,
    which: ndarray,
    lengths: ndarray,
    dots: ndarray,
    norms: ndarray,
    lists: Csr,
    out: ndarray,
) -> None:
    for slot in range(len(which)):
        row = which[slot]
        for centre in range(len(norms)):
            squares = lengths[row] + norms[centre]
            out[slot, centre] = _settle(rows, row, lists, centre, squares, dots[slot, centre])


@kernel
def fill_distances(
    rows: Csr,
    which: ndarray,
    lengths: ndarray,
    centres: ndarray,
    labels: ndarray,
    norms: ndarray,
    lists: Csr,
    out: ndarray,
) -> None:
    for slot in range(len(which)):
        row, centre, dot = which[slot], labels[slot], 0.0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            position = np.int64(centre) * centres.shape[1] + item(rows.columns, at)
            dot += item(rows.values, at) * item(centres, position)
        out[slot] = _settle(rows, row, lists, centre, lengths[row] + norms[centre], dot)


@kernel
def add_rows(
    rows: Csr, which: ndarray, weights: ndarray, labels: ndarray, rounders: ndarray, sums: ndarray
) -> None:
    """Add weight * (row, 1) to the (limbs, k, d + 1) sums. A negative weight takes a row out."""
    for slot in range(len(which)):
        start, stop = rows.starts[which[slot]], rows.starts[which[slot] + 1]
        label = np.uint64(labels[slot])
        for at in range(start, stop + 1):
            term = weights[slot] * (item(rows.values, at) if at < stop else 1.0)
            column = np.uint64(item(rows.columns, at) if at < stop else sums.shape[2] - 1)
            for limb in range(len(rounders)):
                piece = (term + rounders[limb]) - rounders[limb]
                sums[limb, label, column] += piece
                term -= piece


@kernel
def add_scaled(rows: Csr, factors: ndarray, labels: ndarray, centres: ndarray) -> None:
    """Add factor * row to each row's centre, in row order."""
    for row in range(len(labels)):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            place = np.uint64(labels[row]), np.uint64(item(rows.columns, at))
            centres[place] += factors[row] * item(rows.values, at)
