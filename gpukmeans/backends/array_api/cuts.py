"""`Backend.best_cuts` in NumPy: the oracle for its kernel."""

import numpy as np
from numpy import ndarray


def best_cuts(running: ndarray, lows: ndarray, highs: ndarray) -> ndarray:
    """A later end never has an earlier best start, so each is sought between two known ones."""
    costs, origins = np.zeros(1), []
    for first, last, low, high in zip(lows, highs, lows[1:], highs[1:], strict=False):
        count = int(high - low + 1)
        # Counted from 1, with the limits of the search on both sides.
        best, totals = np.full(2 * count + 1, last), np.empty(count)
        best[0] = first
        for level in reversed(range(count.bit_length())):
            at = np.arange(1 << level, count + 1, 2 << level)
            starts = best[at - (1 << level)]
            lengths = np.minimum(best[at + (1 << level)], low + at - 2) - starts + 1
            edges = lengths.cumsum() - lengths
            tried = np.arange(lengths.sum()) + (starts - edges).repeat(lengths)
            weight, total, squares = running[:, (low + at - 1).repeat(lengths)] - running[:, tried]
            found = costs[tried - first] + (squares - total * (total / np.maximum(weight, 1e-300)))
            totals[at - 1] = least = np.minimum.reduceat(found, edges)
            is_least = found == least.repeat(lengths)
            best[at] = np.minimum.reduceat(np.where(is_least, tried, last), edges)
        costs = totals
        origins.append(best[1:])
    cuts = highs.copy()
    for cut in reversed(range(len(origins))):
        cuts[cut] = origins[cut][cuts[cut + 1] - lows[cut + 1]]
    return cuts
