"""Deciding, in float64, the rows that the filter could not."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.distance import beats, distance, prefetch_row
from gpukmeans.backends.cpu.jit import helper
from gpukmeans.backends.cpu.processor import TILE_ROWS
from gpukmeans.backends.cpu.scoring import UNDERFLOW, Tile
from gpukmeans.backends.cpu.simd import bits, lane_numbers, lowest_bit, minimum, splat, where
from gpukmeans.backends.cpu.simd_memory import load, store

_SAFE = 2.0**-20
"""A relative margin for rounding a distance to float32."""


@helper
def bound_above(squared_distance: float, scale: float) -> float:
    return squared_distance * scale * scale * (1 + _SAFE) + UNDERFLOW


@helper
def _list_contests(k: int, unsure: Any, tile: Tile) -> int:
    """List the centres whose lower bound is under a ceiling, and leave them out of `seconds`."""
    lifts = load(tile.lifts, 0, TILE_ROWS)
    limits = where(unsure, load(tile.ceilings, 0, TILE_ROWS), -np.inf)
    others = splat(np.float32(np.inf), TILE_ROWS)
    for slot in range(TILE_ROWS):  # a row's own centre is measured already
        tile.floors[np.uint64(tile.labels[slot] * TILE_ROWS + slot)] = np.inf
    count = 0
    for centre in range(k):
        bounds = load(tile.floors, centre * TILE_ROWS, TILE_ROWS) + lifts
        contends = bounds <= limits
        others = minimum(where(contends, np.inf, bounds), others)
        tile.contests[np.uint64(count), 0] = centre
        tile.contests[np.uint64(count), 1] = bits(contends)
        count += bits(contends) != 0
    store(tile.seconds, 0, where(unsure, others, load(tile.seconds, 0, TILE_ROWS)))
    return count


@helper
def _challenge(
    X: ndarray, row: int, centres: ndarray, centre: int, scale: float, tile: Tile, slot: int
) -> None:
    """Give the row to `centre` if that is nearer than its present one."""
    found, best, holder = distance(X, row, centres, centre), tile.nearest[slot], tile.labels[slot]
    wins = beats(X, row, centres, centre, found, holder, best)
    loser = max(found, best) * scale * scale * (1 - _SAFE)
    tile.seconds[slot] = min(loser, np.float64(tile.seconds[slot]))
    tile.nearest[slot] = found if wins else best
    tile.labels[slot] = centre if wins else holder
    tile.ceilings[slot] = bound_above(tile.nearest[slot], scale)


@helper
def decide(X: ndarray, rows: ndarray, centres: ndarray, scale: float, tile: Tile) -> int:
    """Make the labels of a tile that was scored against every centre exact.

    An unsure row measures its favourite, which lowers its ceiling, and then every centre whose
    lower bound is still under that. Returns the number of distances measured.
    """
    seconds, is_row = load(tile.seconds, 0, TILE_ROWS), lane_numbers(TILE_ROWS) < len(rows)
    slots = bits((seconds <= load(tile.ceilings, 0, TILE_ROWS)) & is_row)
    if slots == 0:
        return 0
    measured = 0
    while slots:
        slot = lowest_bit(slots)
        slots &= slots - 1
        tile.nearest[slot] = distance(X, rows[slot], centres, tile.labels[slot])
        tile.ceilings[slot] = min(bound_above(tile.nearest[slot], scale), tile.ceilings[slot])
        measured += 1

    unsure = (seconds <= load(tile.ceilings, 0, TILE_ROWS)) & is_row
    count = _list_contests(len(centres), unsure, tile) if bits(unsure) else 0
    for contest in range(count):
        centre, slots = tile.contests[contest, 0], tile.contests[contest, 1]
        prefetch_row(centres, tile.contests[min(contest + 2, count - 1), 0])
        while slots:
            slot = lowest_bit(slots)
            slots &= slots - 1
            _challenge(X, rows[slot], centres, centre, scale, tile, slot)
            measured += 1
    return measured
