"""Float64 distances between every pair from two sets."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded, read_only
from gpukmeans.backends.cpu.jit import bare_kernel, helper, kernel
from gpukmeans.backends.cpu.simd import convert, multiply_add, splat, sqrt
from gpukmeans.backends.cpu.simd_memory import item, load, store, store_first
from gpukmeans.backends.cpu.simd_rows import prefetch, read_row

PANEL = 16
"""One set lies across the vector lanes, in panels of this many."""


def as_panels(rows: ndarray, multiple: int) -> ndarray:
    """(panels, d, PANEL), padded with zeros to a `multiple` of rows."""
    n, d = rows.shape
    dtype = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    panels = np.zeros((padded(n, multiple) // PANEL, d, PANEL), dtype)
    _fill_panels(read_only(np.ascontiguousarray(rows, dtype)), panels)
    return panels


@bare_kernel
def _fill_panels(rows: ndarray, panels: ndarray) -> None:
    n, d = rows.shape
    for panel in range((n + PANEL - 1) // PANEL):
        for feature in range(d):
            for lane in range(min(PANEL, n - panel * PANEL)):
                panels[panel, feature, lane] = item(rows, (panel * PANEL + lane) * d + feature)


@helper
def distances_to_four(panels: ndarray, panel: int, points: ndarray, first: int) -> Any:
    """Squared distances from a panel to four consecutive float64 points."""
    d, width = panels.shape[1], points.shape[1]
    a = b = c = e = splat(0.0, PANEL)
    for feature in range(d):
        column = convert(load(panels, (panel * d + feature) * PANEL, PANEL), np.float64)
        at = first * width + feature
        gap_a, gap_b = column - item(points, at), column - item(points, at + width)
        gap_c, gap_e = column - item(points, at + 2 * width), column - item(points, at + 3 * width)
        a, b = multiply_add(gap_a, gap_a, a), multiply_add(gap_b, gap_b, b)
        c, e = multiply_add(gap_c, gap_c, c), multiply_add(gap_e, gap_e, e)
    return a, b, c, e


@kernel
def fill_pairwise(
    X: ndarray, start: int, stop: int, panels: ndarray, points: ndarray, out: ndarray
) -> None:
    """`points` is scratch for a multiple of four rows, their length padded to a multiple of 8."""
    k = out.shape[1]
    for first in range(start, stop, len(points)):
        count = min(len(points), stop - first)
        for i in range(count):
            for feature in range(0, X.shape[1], 8):
                prefetch(X, first + i + len(points), feature)
                store(points, i * points.shape[1] + feature, read_row(X, first + i, feature, 8))
        for panel in range(len(panels)):
            for i in range(0, count, 4):
                four = distances_to_four(panels, panel, points, i)
                for j in range(min(4, count - i)):
                    at = (first + i + j) * k + panel * PANEL
                    store_first(out, at, sqrt(four[j]), k - panel * PANEL)
