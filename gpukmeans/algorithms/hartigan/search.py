"""A search for the best clustering of a tiny problem.

Rows lie across the vector lanes. Between descents one centre jumps to a badly served row.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.hartigan.moves import MARGIN, pull
from gpukmeans.algorithms.seeding import TIE
from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.cross import PANEL, as_panels, as_points, distances_to_four
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import bits, lowest_bit, splat, where
from gpukmeans.backends.cpu.simd_memory import item, load, store

_WORK_A_CENTRE = 14_000
"""Panels weighed, times the cost of each. The search then takes about as long as seeding."""
_MOST_PASSES = 50


class _Rows(NamedTuple):
    """After `X`, arrays are padded with weightless rows to whole panels."""

    X: ndarray
    panels: ndarray
    weights: ndarray
    labels: ndarray
    choices: ndarray
    """Where each would rather be."""
    costs: ndarray
    kept_costs: ndarray
    """In the best clustering so far."""


def search(
    X: ndarray, weights: ndarray, centres: ndarray, rng: np.random.Generator, stands_for: int = 0
) -> ndarray:
    """Better centres for float64 rows of positive weight.

    It tries harder if they stand for many rows, beside whose cost its own is small.
    """
    (n, d), k, best = X.shape, len(centres), as_points(centres)
    floats, integers = np.zeros((3, padded(n, PANEL))), np.zeros((2, padded(n, PANEL)), np.int32)
    floats[0, :n] = weights
    rows = _Rows(X, as_panels(X, PANEL), floats[0], *integers, *floats[1:])
    jumps = rng.random(min(k * k + 4, 128))
    budget = max(_WORK_A_CENTRE * k // (d + 16), stands_for // 4)
    _search(rows, best, best.copy(), np.empty(k), jumps, budget)
    return best[:k, :d].copy()


@helper
def _join(rows: _Rows, row: int, centres: ndarray, masses: ndarray) -> None:
    rows.labels[row] = rows.choices[row]
    pull(rows.X, row, rows.weights[row], centres, masses, rows.labels[row])


@helper
def _weigh(rows: _Rows, panel: int, centres: ndarray, masses: ndarray) -> int:
    """Fill in a panel's choices and costs, and return a bit for each row that gains by moving.

    It is `move_gain` for every lane and centre, with fractions compared by cross-multiplying.
    """
    at = panel * PANEL
    weights, labels = load(rows.weights, at, PANEL), load(rows.labels, at, PANEL)
    price, divisor, choices = splat(1.0, PANEL), splat(0.0, PANEL), labels
    own_distance = own_mass = splat(0.0, PANEL)
    for first in range(0, len(masses), 4):
        four = distances_to_four(rows.panels, panel, centres, first)
        for j in range(4):
            if first + j < len(masses):
                is_own, mass = labels == first + j, item(masses, first + j)
                own_distance = where(is_own, four[j], own_distance)
                own_mass = where(is_own, mass, own_mass)
                offer, spread = four[j] * mass, where(is_own, 0.0, weights + mass)
                is_cheaper = offer * divisor < price * spread
                price, divisor = where(is_cheaper, offer, price), where(is_cheaper, spread, divisor)
                choices = where(is_cheaper, first + j, choices)
    store(rows.choices, at, choices)
    store(rows.costs, at, own_distance * weights)
    left = own_mass - weights
    pays = price * left < own_distance * own_mass * divisor * (1 - MARGIN)
    return bits(pays & (left > own_mass * MARGIN) & (weights > 0.0))


@helper
def _descend(rows: _Rows, centres: ndarray, masses: ndarray) -> int:
    """Give rows their nearest centre, then move them while that pays. Counts the panels weighed."""
    n_panels = len(rows.panels)
    for cluster in range(len(masses)):
        masses[cluster] = 1.0  # among equal masses, the cheapest to join is the nearest
    for panel in range(n_panels):
        store(rows.labels, panel * PANEL, splat(np.int32(-1), PANEL))
        _weigh(rows, panel, centres, masses)
    for cluster in range(len(masses)):
        masses[cluster] = 0.0
    for row in range(len(rows.X)):
        _join(rows, row, centres, masses)

    weighed, settled, panel = n_panels, 0, 0
    while settled < n_panels and weighed < _MOST_PASSES * len(rows.X):
        weighed += 1
        movers = _weigh(rows, panel, centres, masses)
        if movers != 0:
            row, settled = panel * PANEL + lowest_bit(movers), 0
            pull(rows.X, row, -rows.weights[row], centres, masses, rows.labels[row])
            _join(rows, row, centres, masses)
        else:
            settled += 1
            panel = panel + 1 if panel + 1 < n_panels else 0
    return weighed


@helper
def _copy(source: ndarray, target: ndarray) -> None:
    for at in range(0, source.size, PANEL):
        store(target, at, load(source, at, PANEL))


@kernel
def _search(
    rows: _Rows, best: ndarray, centres: ndarray, masses: ndarray, jumps: ndarray, budget: int
) -> None:
    """Improve `best`, until the jumps or the `budget` of panels run out. The rest is scratch."""
    least = np.inf
    for jump in range(len(jumps)):
        budget -= _descend(rows, centres, masses)
        inertia = 0.0
        for row in range(len(rows.X)):
            inertia += rows.costs[row]
        if inertia < least * (1 - TIE):
            least = inertia
            _copy(centres, best)
            _copy(rows.costs, rows.kept_costs)
        if budget < 0:
            break
        _copy(best, centres)
        row, left = 0, jumps[jump] * least
        while row + 1 < len(rows.X) and rows.kept_costs[row] < left:
            left -= rows.kept_costs[row]
            row += 1
        for feature in range(rows.X.shape[1]):
            centres[jump % len(masses), feature] = rows.X[row, feature]
