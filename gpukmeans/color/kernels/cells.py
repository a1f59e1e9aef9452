"""Summarising many colours by few: cutting colour space into cells."""

import numpy as np
from numpy import int64, uint64

from gpukmeans.backends.cpu.jit import helper, kernel


@helper
def _top_bit(value: int) -> int:
    bit = 0
    for step in (16, 8, 4, 2, 1):
        bit += step * (value >> (bit + step) != 0)
    return bit


@helper
def _urge(codes: np.ndarray, running: np.ndarray, start: int, stop: int) -> float:
    """Roughly a cell's squared error: its weight times the square of its width."""
    differing = int64(codes[start] ^ codes[stop - 1])
    if differing == 0:
        return 0.0
    bit = _top_bit(differing)
    return (running[stop] - running[start]) * ((1 + bit % 4) << (bit // 4 * 2))


@kernel
def cut(
    codes: np.ndarray,
    running: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    urges: np.ndarray,
    n_cells: int,
) -> None:
    """Halve the first `n_cells` runs of sorted Morton codes, worst first, until `starts` is full.

    `running` is the cumulative weight before each row. Cells are only ever added, so the first m
    starts are the cut into m cells. There must be at least as many rows as cells.
    """
    threshold = 0.0
    for cell in range(n_cells):
        urges[cell] = _urge(codes, running, starts[cell], stops[cell])
        threshold = max(threshold, urges[cell])
    while n_cells < len(starts):
        cell = 0
        while cell < n_cells < len(starts):
            if urges[cell] < threshold:
                cell += 1
                continue
            start, stop = starts[cell], stops[cell]
            bit = _top_bit(int64(codes[start] ^ codes[stop - 1]))
            below, span = start, stop - start
            while span > 1:
                half = span >> 1
                below += half * (1 - (int64(codes[uint64(below + half)]) >> bit & 1))
                span -= half
            stops[cell], starts[n_cells], stops[n_cells] = below + 1, below + 1, stop
            urges[cell] = _urge(codes, running, start, below + 1)
            urges[n_cells] = _urge(codes, running, below + 1, stop)
            n_cells += 1
        threshold *= 0.6


@kernel
def pool(points: np.ndarray, weights: np.ndarray, edges: np.ndarray, sheet: np.ndarray) -> None:
    """The runs of 3 or 4-column points between two edges, as a sheet of `clusters`."""
    last = points.shape[1] - 1
    for cell in range(len(edges) - 1):
        total = a = b = c = d = 0.0
        for row in range(uint64(edges[cell]), uint64(edges[cell + 1])):
            weight = weights[row]
            total += weight
            a += weight * points[row, 0]
            b += weight * points[row, 1]
            c += weight * points[row, 2]
            d += weight * points[row, uint64(last)]
        sheet[0, cell], sheet[1, cell], sheet[2, cell] = a / total, b / total, c / total
        sheet[3, cell], sheet[4, cell] = d / total if last == 3 else 0.0, 1 / total
