"""Deciding, in float64, the rows that the filter could not."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import ndarray

from gpukmeans.backends.cpu.distance import deciding_distance, distance
from gpukmeans.backends.cpu.jit import helper
from gpukmeans.backends.cpu.processor import TILE_ROWS
from gpukmeans.backends.cpu.scoring import Tile
from gpukmeans.backends.cpu.simd import bits, lane_numbers, minimum, splat, where
from gpukmeans.backends.cpu.simd_memory import load, store

_SAFE = 2.0**-20
"""A relative margin for rounding a distance to float32."""


@helper
def decide(X: ndarray, rows: ndarray, centres: ndarray, scale: float, tile: Tile) -> int:
    """Make the labels of a tile that was scored against every centre exact.

    A centre contends for a row if its lower bound is under the row's ceiling. Rows with several
    contenders measure each, and get tighter bounds. Returns the number of distances measured.
    """
    ceilings = load(tile.ceilings, 0, TILE_ROWS)
    unsure = (load(tile.seconds, 0, TILE_ROWS) <= ceilings) & (lane_numbers(TILE_ROWS) < len(rows))
    if bits(unsure) == 0:
        return 0
    lifts = load(tile.lifts, 0, TILE_ROWS)
    limits = where(unsure, ceilings, -np.inf)
    others = splat(np.float32(np.inf), TILE_ROWS)
    for at in (0, TILE_ROWS):
        store(tile.nearest, at, splat(np.inf, TILE_ROWS))
    doubt = 1 + (X.shape[1] + 8) * 2.0**-51
    measured = 0
    for centre in range(len(centres)):
        bounds = load(tile.floors, centre * TILE_ROWS, TILE_ROWS) + lifts
        contends = bounds <= limits
        others = minimum(where(contends, np.inf, bounds), others)
        slots = bits(contends)
        while slots:
            slot = trailing_zeros(slots)
            slots &= slots - 1
            measured += 1
            row, best = rows[slot], tile.nearest[0, slot]
            found = distance(X, row, centres, centre)
            wins = found < best
            if found <= best * doubt and best <= found * doubt:
                holder = deciding_distance(X, row, centres, tile.labels[slot])
                wins = deciding_distance(X, row, centres, centre) < holder
            tile.nearest[1, slot] = min(tile.nearest[1, slot], best if wins else found)
            if wins:
                tile.nearest[0, slot], tile.labels[slot] = found, centre

    store(tile.seconds, 0, where(unsure, others, load(tile.seconds, 0, TILE_ROWS)))
    slots = bits(unsure)
    while slots:
        slot = trailing_zeros(slots)
        slots &= slots - 1
        tile.ceilings[slot] = tile.nearest[0, slot] * scale * scale * (1 + _SAFE) + 2.0**-80
        runner_up = tile.nearest[1, slot] * scale * scale * (1 - _SAFE)
        tile.seconds[slot] = min(runner_up, np.float64(tile.seconds[slot]))
    return measured
