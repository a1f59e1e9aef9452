"""Cutting a sample's rows in two on the host, by Hartigan's single-row moves.

A tree takes hundreds of small cuts. Through the seam, each would be mostly overhead.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.distance import distance, prefetch_row
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import multiply_add
from gpukmeans.backends.cpu.simd_memory import read_row, store_first

_FEW_ROWS = 512
"""A larger set is first cut on about this many of its rows."""


@helper
def _pull(X: ndarray, row: int, weight: float, centres: ndarray, masses: ndarray, to: int) -> None:
    """Add a row to a mean, or with a negative weight take it out."""
    masses[to] += weight
    d, share = X.shape[1], weight / masses[to]
    for feature in range(0, d, 8):
        values, old = read_row(X, row, feature, 8), read_row(centres, to, feature, 8)
        new = values if share == 1 else multiply_add(values - old, share, old)
        store_first(centres, to * d + feature, new, d - feature)


@helper
def _deal(
    X: ndarray, weights: ndarray, rows: ndarray, step: int, centres: ndarray, work: tuple
) -> None:
    """Give every `step`-th row to its nearer centre, and make the centres their means."""
    sides, masses, means = work
    masses[0] = masses[1] = 0.0
    for at in range(0, len(rows), step):
        row = rows[at]
        prefetch_row(X, rows[min(at + 4 * step, len(rows) - 1)])
        sides[at] = distance(X, row, centres, 1) < distance(X, row, centres, 0)
        _pull(X, row, weights[row], means, masses, sides[at])
    for side in range(2):
        for feature in range(X.shape[1] if masses[side] else 0):
            centres[side, feature] = means[side, feature]


@helper
def move_gain(weight: float, own: float, other: float, old_mass: float, new_mass: float) -> float:
    """The inertia saved if a row moves and both means follow; 0 unless clearly positive."""
    left, joined = old_mass - weight, new_mass + weight
    leaving, joining = own * old_mass * joined, other * new_mass * left
    if joining < 0.999999 * leaving and left > 1e-6 * old_mass:
        return weight * ((leaving - joining) / (left * joined))
    return 0.0


@helper
def _improve(
    X: ndarray, weights: ndarray, rows: ndarray, step: int, centres: ndarray, work: tuple
) -> float:
    """One pass of moves. Returns the share of the inertia that it saved."""
    sides, masses, _ = work
    saved = inertia = 0.0
    for at in range(0, len(rows), step):
        row, old, new = rows[at], sides[at], 1 - sides[at]
        prefetch_row(X, rows[min(at + 4 * step, len(rows) - 1)])
        weight, own = weights[row], distance(X, row, centres, old)
        inertia += weight * own
        gain = move_gain(weight, own, distance(X, row, centres, new), masses[old], masses[new])
        if gain:
            saved += gain
            _pull(X, row, -weight, centres, masses, old)
            _pull(X, row, weight, centres, masses, new)
            sides[at] = new
    return saved / inertia if saved else 0.0


@kernel
def _halve(
    X: ndarray,
    weights: ndarray,
    rows: ndarray,
    centres: ndarray,
    max_iter: int,
    tol: float,
    work: tuple,
    errors: ndarray,
) -> None:
    sides, step = work[0], max(len(rows) // _FEW_ROWS, 1)
    while step:
        _deal(X, weights, rows, step, centres, work)
        for _ in range(max_iter):
            if _improve(X, weights, rows, step, centres, work) <= tol:
                break
        step = 1 if step > 1 else 0
    for at in range(len(rows)):
        errors[sides[at]] += weights[rows[at]] * distance(X, rows[at], centres, sides[at])


def halve(
    X: ndarray, weights: ndarray, rows: ndarray, start: ndarray, max_iter: int, tol: float
) -> tuple[ndarray, ndarray, ndarray]:
    """For `rows` of positive weight: two centres, each row's side, and each side's inertia.

    It stops when a pass saves at most `tol` of the inertia.
    """
    centres, errors = np.array(start, np.float64, order="C"), np.zeros(2)
    work = np.empty(len(rows), np.int64), np.empty(2), centres.copy()
    _halve(X, weights, rows, centres, int(max_iter), float(tol), work, errors)
    return centres, work[0], errors
