"""Summarising many colours by few: cutting colour space into cells, and merging cells."""

import numpy as np
from numpy import float32, int64, uint64

from gpukmeans.backends.cpu.jit import helper, kernel

_NEVER = float32(1e30)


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
def pool(
    points: np.ndarray,
    weights: np.ndarray,
    edges: np.ndarray,
    means: np.ndarray,
    totals: np.ndarray,
) -> None:
    """The weighted mean and the weight of each run of 3 or 4-column points between two edges."""
    last = points.shape[1] - 1
    for cell in range(len(totals)):
        total = a = b = c = d = 0.0
        for row in range(uint64(edges[cell]), uint64(edges[cell + 1])):
            weight = weights[row]
            total += weight
            a += weight * points[row, 0]
            b += weight * points[row, 1]
            c += weight * points[row, 2]
            d += weight * points[row, uint64(last)]
        totals[cell] = total
        means[cell, 0], means[cell, 1], means[cell, 2] = a / total, b / total, c / total
        means[cell, last] = d / total


@helper
def _cheapest(costs: np.ndarray, count: int) -> int:
    """Argmin of non-negative floats through their bits: unlike a float's, this one vectorises."""
    best = int64(2**63 - 1)
    for index in range(count):
        best = min(best, int64(float32(costs[index]).view(np.int32)) << 32 | index)
    return int(best & 0xFFFFFFFF)


@kernel
def merge(
    cells: np.ndarray, k: int, scratch: np.ndarray, costs: np.ndarray, partners: np.ndarray
) -> None:
    """Ward's method: merge the pair that adds the least squared error, until k cells remain.

    The rows of `cells` are four coordinates, 1 / weight, and a group that no merge crosses. The
    survivors end in the first k columns. `costs` starts at 0 and `partners` at -1. A merge never
    lowers another cell's cheapest cost, so an outdated one is renewed only when it comes first.
    Unlike `algorithms.merging`, it is vectorised across cells, which takes a fixed dimension.
    """
    count = cells.shape[1]
    while count > k:
        first = _cheapest(costs, count)
        second = partners[first]
        if second < 0:
            a, b, c, d = cells[0, first], cells[1, first], cells[2, first], cells[3, first]
            lightness, group = cells[4, first], cells[5, first]
            for other in range(count):
                distance = (cells[0, other] - a) ** 2 + (cells[1, other] - b) ** 2
                distance += (cells[2, other] - c) ** 2 + (cells[3, other] - d) ** 2
                cost = distance / (cells[4, other] + lightness)
                scratch[other] = cost if cells[5, other] == group else _NEVER
            scratch[first] = np.inf
            partners[first] = _cheapest(scratch, count)
            costs[first] = scratch[partners[first]]
            continue

        kept, gone = min(first, second), max(first, second)
        pull = cells[4, kept] / (cells[4, kept] + cells[4, gone])
        for row in range(4):
            cells[row, kept] += pull * (cells[row, gone] - cells[row, kept])
        cells[4, kept] = pull * cells[4, gone]
        costs[kept], partners[kept] = costs[first], -1
        count -= 1
        for row in range(6):
            cells[row, gone] = cells[row, count]
        costs[gone], partners[gone] = costs[count], partners[count]
        for other in range(count):
            partner = partners[other]
            outdated = (partner == kept) | (partner == gone)
            partners[other] = -1 if outdated else (gone if partner == count else partner)
