"""Float64 distances between every pair from two sets: `transform` and k-means++ potentials."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import convert, minimum, multiply_add, splat, sqrt, total
from gpukmeans.backends.cpu.simd_memory import item, load, store, store_first
from gpukmeans.backends.cpu.simd_rows import prefetch, read_row

PANEL = 16
"""One set lies across the vector lanes, in panels of this many."""
GROUP = 128
"""Potentials are totalled for fixed groups of rows, which makes a draw quick."""


def as_panels(rows: ndarray, multiple: int) -> ndarray:
    """(panels, d, PANEL), padded with zeros to a `multiple` of rows."""
    n, d = rows.shape
    dtype = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
    panels = np.zeros(((n + -n % multiple) // PANEL, d, PANEL), dtype)
    full, rest = divmod(n, PANEL)
    by_row = panels.transpose(0, 2, 1)
    by_row[:full] = rows[: n - rest].reshape(full, PANEL, d)
    by_row[full : full + 1, :rest] = rows[n - rest :]
    return panels


def as_points(rows: ndarray) -> ndarray:
    """Float64 rows, padded with zeros to multiples of four rows and eight features."""
    n, d = rows.shape
    points = np.zeros((padded(n, 4), padded(d, 8)))
    points[:n, :d] = rows
    return points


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


@kernel
def try_candidates(
    panels: ndarray,
    weights: ndarray,
    candidates: ndarray,
    current: ndarray,
    first_group: int,
    last_group: int,
    points: ndarray,
    tried: ndarray,
    group_totals: ndarray,
) -> None:
    """Fill (runs, trials, n) `tried` and its totals for some groups. `points` is scratch."""
    runs, trials, n = tried.shape
    for run in range(runs):
        for trial in range(trials):
            panel, lane = divmod(candidates[run, trial], PANEL)
            for feature in range(panels.shape[1]):
                points[trial, feature] = panels[panel, feature, lane]
        for group in range(first_group, last_group):
            for trial in range(0, trials, 4):
                for at in range(group * GROUP, (group + 1) * GROUP, PANEL):
                    four = distances_to_four(panels, at // PANEL, points, trial)
                    factors, before = load(weights, at, PANEL), load(current, run * n + at, PANEL)
                    for j in range(4):
                        if trial + j < trials:
                            after = minimum(four[j] * factors, before)
                            store(tried, (run * trials + trial + j) * n + at, after)
            for trial in range(trials):
                start = (run * trials + trial) * n + group * GROUP
                group_totals[run, trial, group] = total(load(tried, start, GROUP))


@kernel
def keep_trial(
    trial: ndarray,
    candidates: ndarray,
    tried: ndarray,
    group_totals: ndarray,
    current: ndarray,
    current_totals: ndarray,
    chosen: ndarray,
) -> None:
    runs, trials, n = tried.shape
    for run in range(runs):
        chosen[run] = candidates[run, trial[run]]
        for group in range(n // GROUP):
            current_totals[run, group] = group_totals[run, trial[run], group]
        for at in range(0, n, PANEL):
            store(current, run * n + at, load(tried, (run * trials + trial[run]) * n + at, PANEL))


@helper
def _first_beyond(values: ndarray, start: int, stop: int, target: float) -> tuple[int, float]:
    """Where the running sum passes `target`, and what is left of it there. Never on a zero."""
    found, left = start, 0.0
    for at in range(start, stop):
        value = item(values, at)
        if value > 0:
            found, left = at, target
            if value > target:
                break
            target -= value
    return found - start, left


@kernel
def draw_rows(current: ndarray, totals: ndarray, uniforms: ndarray, out: ndarray) -> None:
    groups = totals.shape[1]
    for run in range(len(out)):
        whole = 0.0
        for group in range(groups):
            whole += totals[run, group]
        for trial in range(out.shape[1]):
            target = uniforms[run, trial] * whole
            group, left = _first_beyond(totals, run * groups, (run + 1) * groups, target)
            start = (run * groups + group) * GROUP
            out[run, trial] = group * GROUP + _first_beyond(current, start, start + GROUP, left)[0]
