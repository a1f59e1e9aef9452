"""Manhattan distances on the CPU. Rows lie across the lanes, so sums are in feature order."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.cross import PANEL
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import magnitude, maximum, minimum, splat, total, where
from gpukmeans.backends.cpu.simd_memory import item, load, store_first
from gpukmeans.backends.cpu.simd_rows import prefetch, read_row


@helper
def _distances(panels: ndarray, panel: int, centres: ndarray, centre: int) -> Any:
    d, totals = centres.shape[1], splat(0.0, PANEL)
    for feature in range(d):
        column = load(panels, (panel * d + feature) * PANEL, PANEL)
        totals += magnitude(column - item(centres, centre * d + feature))
    return totals


@kernel
def fill_table(panels: ndarray, centres: ndarray, out: ndarray) -> None:
    k, n = out.shape
    for panel in range(len(panels)):
        for centre in range(k):
            found = _distances(panels, panel, centres, centre)
            store_first(out, centre * n + panel * PANEL, found, n - panel * PANEL)


@kernel
def fill_two_nearest(
    panels: ndarray, centres: ndarray, labels: ndarray, firsts: ndarray, seconds: ndarray
) -> None:
    for panel in range(len(panels)):
        best, first, second = splat(0.0, PANEL), splat(np.inf, PANEL), splat(np.inf, PANEL)
        for centre in range(len(centres)):
            found = _distances(panels, panel, centres, centre)
            best = where(found < first, centre, best)
            first, second = minimum(found, first), minimum(maximum(found, first), second)
        at = panel * PANEL
        store_first(labels, at, best, len(labels) - at)
        store_first(firsts, at, first, len(labels) - at)
        store_first(seconds, at, second, len(labels) - at)


@kernel
def fill_distances(X: ndarray, first: int, centres: ndarray, labels: ndarray, out: ndarray) -> None:
    for row in range(len(out)):
        totals = splat(0.0, 8)
        for at in range(0, X.shape[1], 8):
            gaps = read_row(X, first + row, at, 8) - read_row(centres, labels[row], at, 8)
            totals += magnitude(gaps)
        out[row] = total(totals)


@kernel
def fill_lines(X: ndarray, rows: ndarray, first: int, lines: ndarray) -> None:
    """(features, rows) values, from feature `first` on."""
    for at in range(len(rows)):
        prefetch(X, rows[min(at + 16, len(rows) - 1)], first)
        for line in range(len(lines)):
            lines[line, at] = total(read_row(X, rows[at], first + line, 1))


@kernel
def group_rows(labels: ndarray, edges: ndarray, order: ndarray) -> None:
    """A counting sort, which needs no memory but its results. `edges` are k + 2 zeros."""
    for label in labels:
        edges[label + 2] += 1
    for cluster in range(2, len(edges)):
        edges[cluster] += edges[cluster - 1]
    for row in range(len(labels)):
        order[edges[labels[row] + 1]] = row
        edges[labels[row] + 1] += 1
