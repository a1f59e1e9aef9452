"""The fused kernel: skip the rows that bounds vouch for, assign the rest, move those that changed.

Each row keeps an upper bound on the distance to its centre and a lower bound on the distance to
any other (Hamerly). When centres drift the bounds widen, and while upper < lower the label stands.
A few fast centres would ruin every lower bound, so a row that only those *movers* threaten is
scored against them alone.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.deciding import decide
from gpukmeans.backends.cpu.distance import distance
from gpukmeans.backends.cpu.encoding import QUEUE_SLACK, Frame, encode
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.processor import TILE_ROWS
from gpukmeans.backends.cpu.scoring import Filter, Tile, score
from gpukmeans.backends.cpu.simd import bits, lane_numbers, lowest_bit, maximum, sqrt, where
from gpukmeans.backends.cpu.simd_memory import item, load, lookup, store
from gpukmeans.backends.cpu.sums import Sums, move_row, saving

QUEUE_ROWS = 1 << 14
"""Rows are swept in runs short enough for their bounds to stay in the cache."""
GAIN_ROWS = 256
"""Gains are kept for fixed runs of rows, so that their sum does not depend on the threads."""
_UP, _DOWN = 1 + 2.0**-21, 1 - 2.0**-21
"""Factors that undo float32 rounding in the safe direction."""


class Rows(NamedTuple):
    """Per-row state, padded to a multiple of 64. For a plain assignment only `labels` has size."""

    labels: ndarray
    upper: ndarray
    lower: ndarray
    gains: ndarray


class Drift(NamedTuple):
    """How far the centres have moved in the frame. `each` is empty on the first step."""

    each: ndarray
    most: float
    movers: ndarray
    most_without_movers: float


@helper
def _enqueue(first_row: int, flags: int, queue: ndarray, count: int) -> int:
    while flags:
        queue[np.uint64(count)] = first_row + lowest_bit(flags)
        flags &= flags - 1
        count += 1
    return count


@helper
def _widen_bounds(start: int, stop: int, rows: Rows, drift: Drift, queue: ndarray) -> int:
    """Queue the rows that only movers threaten. Their lower bounds leave the movers out."""
    count = 0
    for at in range(start, stop, 16):
        own = lookup(drift.each, load(rows.labels, at, 16))
        upper, old = (load(rows.upper, at, 16) + own) * _UP, load(rows.lower, at, 16)
        lower, hopeful = (old - drift.most) * _DOWN, (old - drift.most_without_movers) * _DOWN
        threatened = (upper >= lower) & (upper < hopeful) & (lane_numbers(16) < stop - at)
        store(rows.upper, at, upper)
        store(rows.lower, at, where(threatened, hopeful, lower))
        count = _enqueue(at, bits(threatened), queue, count)
    return count


@helper
def _queue_open_rows(start: int, stop: int, rows: Rows, queue: ndarray) -> int:
    count = 0
    for at in range(start, stop, 64):
        is_open = load(rows.upper, at, 64) >= load(rows.lower, at, 64)
        count = _enqueue(at, bits(is_open & (lane_numbers(64) < stop - at)), queue, count)
    return count


@helper
def _take_roots(bounds: ndarray, safety: float) -> None:
    store(bounds, 0, sqrt(maximum(load(bounds, 0, TILE_ROWS), 0.0)) * safety)


@helper
def _bound_by_movers(batch: ndarray, tile: Tile, rows: Rows) -> None:
    _take_roots(tile.firsts, _DOWN)
    _take_roots(tile.seconds, _DOWN)
    for slot in range(len(batch)):
        row = batch[slot]
        other = tile.seconds[slot] if tile.labels[slot] == rows.labels[row] else tile.firsts[slot]
        rows.lower[row] = min(rows.lower[row], other)


@helper
def _relabel(
    X: ndarray,
    weights: ndarray,
    centres: ndarray,
    batch: ndarray,
    tile: Tile,
    rows: Rows,
    sums: Sums,
    is_first: bool,
) -> None:
    _take_roots(tile.ceilings, _UP)
    _take_roots(tile.seconds, _DOWN)
    changed = 0
    for slot in range(len(batch)):
        row, label = batch[slot], item(tile.labels, slot)
        rows.upper[row], rows.lower[row] = item(tile.ceilings, slot), item(tile.seconds, slot)
        if is_first:
            rows.labels[row] = label
            move_row(X, row, weights[row] if len(weights) else 1.0, label, label, sums)
        changed |= (rows.labels[row] != label) << slot
    while changed:
        slot = lowest_bit(changed)
        changed &= changed - 1
        row, label = batch[slot], item(tile.labels, slot)
        weight = weights[row] if len(weights) else 1.0
        move_row(X, row, weight, rows.labels[row], label, sums)
        saved = weight * saving(X, row, rows.labels[row], label, centres)
        rows.gains[np.uint64(row) // np.uint64(GAIN_ROWS)] += saved
        rows.labels[row] = label


@kernel
def sweep(
    X: ndarray,
    weights: ndarray,
    start: int,
    stop: int,
    centres: ndarray,
    everyone: ndarray,
    frame: Frame,
    coded: Filter,
    drift: Drift,
    rows: Rows,
    sums: Sums,
    tile: Tile,
    queue: ndarray,
) -> tuple[int, int]:
    """Update rows from `start`, a multiple of GAIN_ROWS. Returns how many were scored against
    every centre, and how many float64 distances that took. It stops at a row beyond the frame."""
    is_first = len(drift.each) == 0
    scored = measured = 0
    # Each run of rows has two rounds. They share one call of `score`, which is slow to compile.
    for turn in range(2 * ((stop - start + QUEUE_ROWS - 1) // QUEUE_ROWS)):
        first, only_movers = start + turn // 2 * QUEUE_ROWS, turn % 2 == 0
        last = min(first + QUEUE_ROWS, stop)
        if only_movers:
            count = 0 if is_first else _widen_bounds(first, last, rows, drift, queue)
        elif is_first:
            count = last - first
            for i in range(count):
                queue[i] = first + i
        else:
            count = _queue_open_rows(first, last, rows, queue)
        for i in range(count, count + QUEUE_SLACK):
            queue[i] = first
        for at in range(0, count, TILE_ROWS):
            batch = queue[at : min(at + TILE_ROWS, count)]
            encode(X, batch, frame, coded.precision, tile.codes)
            if ~bits(load(tile.codes.norms, 0, TILE_ROWS) <= frame.limit) << 64 - len(batch):
                return scored, measured
            score(tile.codes, X.shape[1], coded, drift.movers if only_movers else everyone, tile)
            if only_movers:
                _bound_by_movers(batch, tile, rows)
                continue
            scored += len(batch)
            measured += decide(X, batch, centres, frame.scale, tile)
            if len(rows.upper):
                _relabel(X, weights, centres, batch, tile, rows, sums, is_first)
            else:
                store(rows.labels, first + at, load(tile.labels, 0, TILE_ROWS))
    return scored, measured


@kernel
def measure_drift(centres: ndarray, previous: ndarray, scale: float, out: ndarray) -> float:
    """Fill `out` with upper bounds on each centre's move, catch `previous` up, return the most."""
    most = 0.0
    for centre in range(len(centres)):
        bound = np.sqrt(distance(centres, centre, previous, centre)) * scale * _UP
        has_moved = False
        for feature in range(centres.shape[1]):
            has_moved |= previous[centre, feature] != centres[centre, feature]
            previous[centre, feature] = centres[centre, feature]
        # Zero means that the sweep may be skipped, so no real move may underflow to it.
        out[centre] = bound + 2.0**-100 * has_moved
        most = max(most, np.float64(out[centre]))
    return most
