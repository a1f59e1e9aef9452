"""Kernels for float64 distances by direct differences, and other single passes over rows."""

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import (
    greatest,
    least,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    splat,
    total,
    where,
)
from gpukmeans.backends.cpu.simd_memory import load, store, store_first
from gpukmeans.backends.cpu.simd_rows import prefetch, read_row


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
    """Squared distance, with the bits of `exact.lane_sum`. So no multiply-add is fused."""
    d = X.shape[1]
    feature = 0
    result = 0.0
    if d >= 32:
        wide = splat(0.0, 32)
        while feature + 32 <= d:
            gaps = read_row(X, row, feature, 32) - load(centres, centre * d + feature, 32)
            wide += gaps * gaps
            feature += 32
        result = total(wide)
    narrow = splat(0.0, 8)
    while feature < d:
        gap = read_row(X, row, feature, 8) - read_row(centres, centre, feature, 8)
        narrow += gap * gap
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


@kernel
def fill_distances(X: ndarray, first: int, centres: ndarray, labels: ndarray, out: ndarray) -> None:
    ahead = rows_ahead(X)
    for i in range(len(out)):
        prefetch_row(X, first + i + ahead)
        out[i] = distance(X, first + i, centres, labels[i])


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
