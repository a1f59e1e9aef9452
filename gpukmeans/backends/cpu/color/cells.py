"""Summarising many colours by few: cutting colour space into cells."""

import numpy as np
from numpy import int64, uint64

from gpukmeans.backends.color.morton import ALWAYS, WIDTHS
from gpukmeans.backends.cpu.jit import helper, kernel


@helper
def _top_bit(value: int) -> int:
    return int(np.float64(value | 1).view(np.int64) >> 52) - 1023


@helper
def _set_box(
    codes: np.ndarray, running: np.ndarray, boxes: np.ndarray, box: int, start: int, stop: int
) -> None:
    differing = codes[uint64(start)] ^ codes[uint64(stop - 1)]
    bit = uint64(_top_bit(differing))
    gain = (running[uint64(stop)] - running[uint64(start)]) * WIDTHS[bit]
    boxes[box, 0], boxes[box, 1] = start, stop
    boxes[box, 2] = 0 if differing == 0 else gain if bit < 32 else ALWAYS + int64(bit)


@kernel
def split(
    codes: np.ndarray, running: np.ndarray, n_cells: int, boxes: np.ndarray, gains: np.ndarray
) -> None:
    """Fill in the zeroed `gains` of at least the best `n_cells` - 1 splits, from the root down.

    Each round halves every box whose gain reaches a threshold, so no better split stays unseen.
    `running` is the count before each row, and `boxes` has room for a start, stop and gain a row.
    """
    _set_box(codes, running, boxes, 0, 0, len(codes))
    count, threshold = 1, boxes[0, 2]
    while count < n_cells:
        box, best_left = 0, 0
        while box < count:
            start, stop, gain = boxes[box, 0], boxes[box, 1], boxes[box, 2]
            if gain < threshold:
                box, best_left = box + 1, max(best_left, gain)
                continue
            bit = _top_bit(codes[uint64(start)] ^ codes[uint64(stop - 1)])
            below, span = start, stop - start
            while span > 1:
                half = span >> 1
                below += half * (1 - (codes[uint64(below + half)] >> bit & 1))
                span -= half
            gains[uint64(below)] = gain
            _set_box(codes, running, boxes, box, start, below + 1)
            _set_box(codes, running, boxes, count, below + 1, stop)
            count += 1
        threshold = best_left - best_left // 3


@kernel
def pool(
    colors: np.ndarray, counts: np.ndarray, edges: np.ndarray, means: np.ndarray, totals: np.ndarray
) -> None:
    for cell in range(len(totals)):
        total = cover = red = green = blue = 0
        for row in range(uint64(edges[cell]), uint64(edges[cell + 1])):
            weight = counts[row] * colors[row, 3]
            total += counts[row]
            cover += weight
            red += weight * colors[row, 0]
            green += weight * colors[row, 1]
            blue += weight * colors[row, 2]
        for channel, level in enumerate((red, green, blue)):
            means[cell, channel] = uint64(256 * level) // uint64(max(cover, 1))
        means[cell, 3], totals[cell] = uint64(256 * cover) // uint64(total), total
