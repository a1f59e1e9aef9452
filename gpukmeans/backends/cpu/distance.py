"""Kernels for float64 distances by direct differences, and other single passes over rows."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import bare_kernel, helper, kernel
from gpukmeans.backends.cpu.simd import (
    greatest,
    least,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    splat,
    total,
    totals,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, load, store, store_first
from gpukmeans.backends.cpu.simd_rows import prefetch, read_row
from gpukmeans.parallel import Plan

_UNLISTED = np.empty(0, np.int64)


@helper
def rows_ahead(X: ndarray) -> int:
    """How many rows ahead to prefetch: about 2,000 values."""
    return 1 + 2048 // X.shape[1]


@helper
def prefetch_row(X: ndarray, row: int) -> None:
    for feature in range(0, X.shape[1], 8):
        prefetch(X, row, feature)


@helper
def distance(X: ndarray, row: int, centres: ndarray, centre: int) -> float:
    """Squared distance, added up in whatever order is fast."""
    d = X.shape[1]
    feature = 0
    result = 0.0
    if d >= 32:
        wide = splat(0.0, 32)
        while feature + 32 <= d:
            gaps = read_row(X, row, feature, 32) - load(centres, centre * d + feature, 32)
            wide = multiply_add(gaps, gaps, wide)
            feature += 32
        result = total(wide)
    narrow = splat(0.0, 8)
    while feature < d:
        gap = read_row(X, row, feature, 8) - read_row(centres, centre, feature, 8)
        narrow = multiply_add(gap, gap, narrow)
        feature += 8
    return result + total(narrow)


@helper
def deciding_distance(X: ndarray, row: int, centres: ndarray, centre: int) -> float:
    result = 0.0
    for feature in range(X.shape[1]):
        gap = total(read_row(X, row, feature, 1) - read_row(centres, centre, feature, 1))
        result += gap * gap
    return result


@helper
def beats(
    X: ndarray, row: int, centres: ndarray, centre: int, found: float, holder: int, best: float
) -> bool:
    """Whether a centre at `distance` `found` takes the row from its holder, at `best`."""
    doubt = 1 + (X.shape[1] + 8) * 2.0**-51
    if (found <= best * doubt) & (best <= found * doubt):
        ours = deciding_distance(X, row, centres, centre)
        theirs = deciding_distance(X, row, centres, holder)
        return ours < theirs or (ours == theirs and centre < holder)
    return found < best


@kernel
def assign_directly(X: ndarray, centres: ndarray, labels: ndarray) -> None:
    """For so few rows that setting up the filter would take longer."""
    for row in range(X.shape[0]):
        holder, best = 0, np.inf
        for centre in range(len(centres)):
            found = distance(X, row, centres, centre)
            if beats(X, row, centres, centre, found, holder, best):
                holder, best = centre, found
        labels[row] = holder


@helper
def _add_squares(
    sums: Any, X: ndarray, row: int, later: int, centres: ndarray, centre: int, feature: int
) -> Any:
    prefetch(X, later, feature)
    gaps = read_row(X, row, feature, 8) - read_row(centres, centre, feature, 8)
    return sums + gaps * gaps  # not fused, so that `exact.lane_sum` gives the same bits


@helper
def _row_at(rows: ndarray, first: int, at: int, last: int) -> int:
    return item(rows, first + min(at, last)) if len(rows) else first + min(at, last)


def pass_cycles(d: int) -> float:
    """A rough cost of one row in a pass that reads it in float64."""
    return 8 + d * 0.7


def own_distances(
    X: Any, centres: ndarray, labels: ndarray, rows: ndarray = _UNLISTED, first: int = 0
) -> ndarray:
    """From each of the `rows` to its centre. With none listed, they are those of X from `first`."""
    result = np.empty(len(labels))
    Plan.of(len(labels), pass_cycles(X.shape[1])).run(
        lambda _, start, stop: _fill_distances(
            X, rows, first + start, centres, labels[start:stop], result[start:stop]
        )
    )
    return result


@bare_kernel
def _fill_distances(
    X: ndarray, rows: ndarray, first: int, centres: ndarray, labels: ndarray, out: ndarray
) -> None:
    """Four rows go together, as one alone would wait for its own sums."""
    last, ahead = len(out) - 1, 4 * (1 + rows_ahead(X) // 4)
    for at in range(0, len(out), 4):
        i, j, k = min(at + 1, last), min(at + 2, last), min(at + 3, last)
        a, b = _row_at(rows, first, at, last), _row_at(rows, first, i, last)
        c, e = _row_at(rows, first, j, last), _row_at(rows, first, k, last)
        p, q = _row_at(rows, first, at + ahead, last), _row_at(rows, first, i + ahead, last)
        r, s = _row_at(rows, first, j + ahead, last), _row_at(rows, first, k + ahead, last)
        sum_a = sum_b = sum_c = sum_e = splat(0.0, 8)
        for feature in range(0, X.shape[1], 8):
            sum_a = _add_squares(sum_a, X, a, p, centres, item(labels, at), feature)
            sum_b = _add_squares(sum_b, X, b, q, centres, item(labels, i), feature)
            sum_c = _add_squares(sum_c, X, c, r, centres, item(labels, j), feature)
            sum_e = _add_squares(sum_e, X, e, s, centres, item(labels, k), feature)
        store_first(out, at, totals((sum_a, sum_b, sum_c, sum_e)), len(out) - at)


@kernel
def fill_rows(X: ndarray, rows: ndarray, out: ndarray) -> None:
    d = X.shape[1]
    for i in range(len(rows)):
        for feature in range(0, d, 8):
            store_first(out, i * d + feature, read_row(X, rows[i], feature, 8), d - feature)


@kernel
def fill_lengths(X: ndarray, first: int, squares: ndarray, out: ndarray) -> None:
    """`Block.squared_lengths`. `squares` is scratch for a power of two of values, 16 or more."""
    ahead, half = rows_ahead(X), len(squares) // 2
    for i in range(len(out)):
        prefetch_row(X, first + i + ahead)
        for at in range(0, half, 8):
            low = read_row(X, first + i, at, 8)
            high = read_row(X, first + i, at + half, 8) if at + half < X.shape[1] else low * 0.0
            store(squares, at, low * low + high * high)
        width = half // 2
        while width >= 8:
            for at in range(0, width, 8):
                store(squares, at, load(squares, at, 8) + load(squares, at + width, 8))
            width //= 2
        evens = (squares[0] + squares[4]) + (squares[2] + squares[6])
        out[i] = evens + ((squares[1] + squares[5]) + (squares[3] + squares[7]))


@kernel
def find_value_range(X: ndarray) -> tuple[float, float]:
    """The largest magnitude, or NaN unless all are finite, and the least that is not zero."""
    largest, smallest, poison = splat(0.0, 16), splat(np.inf, 16), splat(0.0, 16)
    for row in range(X.shape[0]):
        for feature in range(0, X.shape[1], 16):
            prefetch(X, row, feature + 2048)
            prefetch(X, row, feature + 2056)
            sizes = magnitude(read_row(X, row, feature, 16))
            largest = maximum(sizes, largest)
            smallest = minimum(where(sizes > 0.0, sizes, np.inf), smallest)
            poison += sizes - sizes
    return greatest(largest) + total(poison), least(smallest)


@kernel
def add_moments(
    X: ndarray, weights: ndarray, start: int, stop: int, anchor: ndarray, reach: float, out: ndarray
) -> None:
    """`Block.moments` for some rows. `out` has 8 spare elements before its last two."""
    squares, count = 0.0, 0.0
    ahead = rows_ahead(X)
    for row in range(start, stop):
        prefetch_row(X, row + ahead)
        square = distance(X, row, anchor, 0)
        if square <= reach:
            weight = weights[row] if len(weights) else 1.0
            squares += weight * square
            count += weight
            for feature in range(0, X.shape[1], 8):
                offsets = read_row(X, row, feature, 8) - read_row(anchor, 0, feature, 8)
                store(out, feature, multiply_add(offsets, weight, load(out, feature, 8)))
    out[-2], out[-1] = squares, count
