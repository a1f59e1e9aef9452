"""Manhattan distances on the CPU. Rows lie across the lanes, so sums are in feature order."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.block import usual
from gpukmeans.backends.cpu.cross import PANEL, as_panels
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import magnitude, maximum, minimum, splat, total, where
from gpukmeans.backends.cpu.simd_memory import item, load, store_first
from gpukmeans.backends.cpu.simd_rows import read_row


def table(x: ndarray, centres: ndarray) -> ndarray:
    out = np.empty((len(centres), len(x)))
    _fill_table(as_panels(x, PANEL), usual(centres), out)
    return out.T


def two_nearest(x: ndarray, centres: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    found = np.empty(len(x), np.int32), np.empty(len(x)), np.empty(len(x))
    _fill_two_nearest(as_panels(x, PANEL), usual(centres), *found)
    return found


def to_own(x: ndarray, centres: ndarray, labels: ndarray) -> ndarray:
    out = np.empty(len(x))
    _fill_own(np.ascontiguousarray(x), usual(centres), labels.astype(np.int32), out)
    return out


@helper
def _distances(panels: ndarray, panel: int, centres: ndarray, centre: int) -> Any:
    d, totals = centres.shape[1], splat(0.0, PANEL)
    for feature in range(d):
        column = load(panels, (panel * d + feature) * PANEL, PANEL)
        totals += magnitude(column - item(centres, centre * d + feature))
    return totals


@kernel
def _fill_table(panels: ndarray, centres: ndarray, out: ndarray) -> None:
    k, n = out.shape
    for panel in range(len(panels)):
        for centre in range(k):
            found = _distances(panels, panel, centres, centre)
            store_first(out, centre * n + panel * PANEL, found, n - panel * PANEL)


@kernel
def _fill_two_nearest(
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
def _fill_own(x: ndarray, centres: ndarray, labels: ndarray, out: ndarray) -> None:
    for row in range(len(x)):
        totals = splat(0.0, 8)
        for at in range(0, x.shape[1], 8):
            totals += magnitude(read_row(x, row, at, 8) - read_row(centres, labels[row], at, 8))
        out[row] = total(totals)
