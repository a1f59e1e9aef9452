"""Unweighted medians that follow the rows which change cluster, on the CPU.

For each cluster and feature, a *window* holds consecutive values in sorted order from around the
median, and the number of values before them. A row that comes or goes changes one or the other. The
cluster's rows are read again only once a median has left its window.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper, kernel

_MOST_VALUES = 512


class Windows:
    def __init__(self, n_rows: int, k: int, d: int) -> None:
        self._values = np.zeros((k, d, min(max(n_rows // (8 * k), 2), _MOST_VALUES)))
        self._before, self._sizes = np.zeros((2, k, d), np.int64)
        self.counts = np.zeros(k, np.int64)

    def fill(self, cluster: int, features: slice, lines: ndarray) -> None:
        """From (features, rows) values of the whole cluster, which it reorders."""
        count = lines.shape[1]
        size = min(self._values.shape[2], count)
        before = (count - size) // 2
        if size < count:
            lines.partition(before)
            lines[:, before:].partition(size - 1)
        self._values[cluster, features, :size] = np.sort(lines[:, before : before + size])
        self._before[cluster, features], self._sizes[cluster, features] = before, size
        self.counts[cluster] = count

    def move(self, rows: ndarray, old: ndarray, new: ndarray) -> None:
        """Move float64 rows between clusters."""
        state = self._values, self._before, self._sizes, self.counts
        _move(np.ascontiguousarray(rows), old, new, *state)

    def middles(self) -> tuple[ndarray, ndarray]:
        """(k, d) medians, and whether each cluster's are known."""
        medians, is_known = np.empty(self._sizes.shape), np.empty(len(self._sizes), np.bool_)
        _fill_medians(self._values, self._before, self._sizes, self.counts, medians, is_known)
        return medians, is_known


@helper
def _insert(window: ndarray, size: int, value: float) -> int:
    """Add a value from between the window's ends. A full one drops its last. Returns its size."""
    at = size = min(size, len(window) - 1)
    while window[at - 1] > value:
        window[at] = window[at - 1]
        at -= 1
    window[at] = value
    return size + 1


@helper
def _remove(window: ndarray, size: int, value: float) -> int:
    for at in range(size - 1):
        window[at] = window[at + (window[at] >= value)]
    return size - 1


@kernel
def _move(
    rows: ndarray,
    old: ndarray,
    new: ndarray,
    values: ndarray,
    before: ndarray,
    sizes: ndarray,
    counts: ndarray,
) -> None:
    for row in range(len(rows)):
        for cluster, change in ((old[row], -1), (new[row], 1)):
            counts[cluster] += change
            for feature in range(rows.shape[1]):
                value, size = rows[row, feature], sizes[cluster, feature]
                first, last = values[cluster, feature, 0], values[cluster, feature, size - 1]
                before[cluster, feature] += change * (value < first)
                if (first <= value) & (value <= last) & (size > 0):
                    if change < 0:
                        sizes[cluster, feature] = _remove(values[cluster, feature], size, value)
                    elif value < last:
                        sizes[cluster, feature] = _insert(values[cluster, feature], size, value)


@kernel
def _fill_medians(
    values: ndarray,
    before: ndarray,
    sizes: ndarray,
    counts: ndarray,
    medians: ndarray,
    is_known: ndarray,
) -> None:
    for cluster in range(len(counts)):
        is_known[cluster] = True
        for feature in range(values.shape[1]):
            low = (counts[cluster] - 1) // 2 - before[cluster, feature]
            high = counts[cluster] // 2 - before[cluster, feature]
            if low >= 0 and high < sizes[cluster, feature]:
                total = values[cluster, feature, low] + values[cluster, feature, high]
                medians[cluster, feature] = total / 2
            else:
                medians[cluster, feature], is_known[cluster] = 0.0, False
