"""`Backend.best_cuts` on the CPU, by the steps of `array_api/cuts.py`."""

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import bare_kernel, helper
from gpukmeans.backends.cpu.simd import bits, lane_numbers, least, lowest_bit, maximum, where
from gpukmeans.backends.cpu.simd_memory import item, load

_LANES = 8


def best_cuts(running: ndarray, lows: ndarray, highs: ndarray) -> ndarray:
    widest, cuts = int((highs - lows).max()) + 1, highs.copy()
    sums = np.zeros((3, running.shape[1] + _LANES))
    sums[:, :-_LANES] = running
    origins = np.empty((len(lows), widest + 1), np.int32)
    _cut(sums, lows, highs, np.zeros((2, widest + _LANES)), origins, cuts)
    return cuts


@bare_kernel
def _cut(
    sums: ndarray, lows: ndarray, highs: ndarray, costs: ndarray, origins: ndarray, cuts: ndarray
) -> None:
    for cut in range(1, len(lows)):
        first, last, low, count = (
            lows[cut - 1],
            highs[cut - 1],
            lows[cut],
            highs[cut] - lows[cut] + 1,
        )
        best, before, totals, step = origins[cut], costs[(cut - 1) % 2], costs[cut % 2], 1
        best[0] = first
        while 2 * step <= count:
            step *= 2
        while step:
            for at in range(step, count + 1, 2 * step):
                stop = min(item(best, at + step) if at + step <= count else last, low + at - 2)
                cost, origin = _cheapest(
                    sums, before, first, item(best, at - step), stop, low + at - 1
                )
                totals[np.uint64(at - 1)], best[np.uint64(at)] = cost, origin
            step //= 2
    for cut in range(len(lows) - 1, 0, -1):
        cuts[cut - 1] = origins[cut, cuts[cut] - lows[cut] + 1]


@helper
def _cheapest(
    sums: ndarray, before: ndarray, first: int, start: int, stop: int, end: int
) -> tuple[float, int]:
    """The best place, from `start` to `stop`, to begin a cluster that ends at `end`."""
    line, cost, origin = sums.shape[1], np.inf, start
    for at in range(start, stop + 1, _LANES):
        weight = item(sums, end) - load(sums, at, _LANES)
        total = item(sums, line + end) - load(sums, line + at, _LANES)
        squares = item(sums, 2 * line + end) - load(sums, 2 * line + at, _LANES)
        found = load(before, at - first, _LANES) + (
            squares - total * (total / maximum(weight, 1e-300))
        )
        found = where(lane_numbers(_LANES) <= stop - at, found, np.inf)
        low = least(found)
        place = at + lowest_bit(bits(found == low) | 1 << _LANES - 1)
        cost, origin = min(low, cost), place if low < cost else origin
    return cost, origin
