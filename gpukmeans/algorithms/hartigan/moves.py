"""When moving a row pays, and how a mean follows it."""

from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper
from gpukmeans.backends.cpu.simd import multiply_add
from gpukmeans.backends.cpu.simd_memory import store_first
from gpukmeans.backends.cpu.simd_rows import read_row

MARGIN = 1e-6
"""Leaving must save this much more than joining costs, which rounding could not explain."""


@helper
def move_gain(weight: float, own: float, other: float, old_mass: float, new_mass: float) -> float:
    """The inertia saved if a row moves and both means follow; 0 unless clearly positive."""
    left, joined = old_mass - weight, new_mass + weight
    leaving, joining = own * old_mass * joined, other * new_mass * left
    if joining < (1 - MARGIN) * leaving and left > MARGIN * old_mass:
        return weight * ((leaving - joining) / (left * joined))
    return 0.0


@helper
def pull(X: ndarray, row: int, weight: float, centres: ndarray, masses: ndarray, to: int) -> None:
    """Add a row to a mean, or with a negative weight take it out."""
    masses[to] += weight
    d, share = centres.shape[1], weight / masses[to] if weight else 0.0
    for feature in range(0, d, 8):
        values, old = read_row(X, row, feature, 8), read_row(centres, to, feature, 8)
        new = values if share == 1 else multiply_add(values - old, share, old)
        store_first(centres, to * d + feature, new, d - feature)
