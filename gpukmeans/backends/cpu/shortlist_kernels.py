"""Kernels that compare rows with the centres on their shortlists.

Rows are encoded once, a tile at a time. Each run of rows that share a list is scored by the filter,
and float64 measures only the centres whose lower bound leaves them a chance.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.deciding import bound_above
from gpukmeans.backends.cpu.distance import beats, distance, prefetch_row
from gpukmeans.backends.cpu.encoding import Codes, Frame, encode
from gpukmeans.backends.cpu.hartigan import (
    Clusters,
    cost_to_join,
    joining_share,
    saving_by_leaving,
    survey,
)
from gpukmeans.backends.cpu.jit import bare_kernel, helper
from gpukmeans.backends.cpu.processor import TILE_ROWS
from gpukmeans.backends.cpu.scoring import Filter, Tile, score
from gpukmeans.backends.cpu.simd import (
    bits,
    convert,
    lane_numbers,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, load, lookup, store
from gpukmeans.backends.cpu.sums import Sums, move_row
from gpukmeans.backends.protocol import MOVE_MARGIN, Neighbours

PENDING = 4 * TILE_ROWS
_SAFE = 1 + 2.0**-20
"""Covers the float32 roundings in a limit."""
_TINY = 2.0**-30
"""Stands in for a factor of zero, which would turn an infinite limit into NaN."""


class Listed(NamedTuple):
    """`Shortlists` for the kernels."""

    rows: ndarray
    """With the slack that `encode` needs."""
    groups: ndarray
    centres: ndarray
    """Padded with k to a multiple of four."""


@bare_kernel
def encode_tiles(
    X: ndarray, listed: Listed, first: int, frame: Frame, precision: int, to: Codes, out: ndarray
) -> None:
    """Fill `out` with the tiles from `first`: their words, then norms, units and residuals."""
    lines = out.shape[1]
    for number in range(len(out)):
        at, base = (first + number) * TILE_ROWS, number * lines * TILE_ROWS
        encode(X, listed.rows[at : min(at + TILE_ROWS, len(listed.groups))], frame, precision, to)
        for line in range(0, (lines - 3) * TILE_ROWS, TILE_ROWS):
            store(out, base + line, load(to.words, line, TILE_ROWS))
        store(out, base + (lines - 3) * TILE_ROWS, load(to.norms, 0, TILE_ROWS))
        store(out, base + (lines - 2) * TILE_ROWS, load(to.units, 0, TILE_ROWS))
        store(out, base + (lines - 1) * TILE_ROWS, load(to.residuals, 0, TILE_ROWS))


@helper
def _codes(lines: ndarray) -> Codes:
    last = len(lines) - 1
    return Codes(lines, lines[last - 2], lines[last - 1], lines[last])


@helper
def _run_end(groups: ndarray, start: int) -> int:
    """Where the rows that share a list with `start` end, or their tile does."""
    stop, last = start + 1, min(start - start % TILE_ROWS + TILE_ROWS, len(groups))
    while stop < last and item(groups, stop) == item(groups, start):
        stop += 1
    return stop


@helper
def _lanes(start: int, stop: int) -> Any:
    numbers = lane_numbers(TILE_ROWS)
    return (numbers >= start % TILE_ROWS) & (numbers <= (stop - 1) % TILE_ROWS)


@helper
def _prefetch_lanes(X: ndarray, rows: ndarray, base: int, slots: int) -> None:
    while slots:
        prefetch_row(X, rows[base + lowest_bit(slots)])
        slots &= slots - 1


@helper
def _threshold(floors: ndarray, length: int, count: int, minima: ndarray) -> Any:
    """A value with at least `count` of each lane's floors at or under it, and few more.

    The floors are dealt into classes, and it is the `count`-th lowest of their minima.
    """
    classes, lowest = min(4 * count, length), 4 * count * TILE_ROWS
    for line in range(5 * count):
        store(minima, line * TILE_ROWS, splat(np.float32(np.inf), TILE_ROWS))
    for first in range(0, length, classes):
        for line in range(min(classes, length - first)):
            floor = load(floors, (first + line) * TILE_ROWS, TILE_ROWS)
            at = line * TILE_ROWS
            store(minima, at, minimum(floor, load(minima, at, TILE_ROWS)))
    for line in range(classes):
        value = load(minima, line * TILE_ROWS, TILE_ROWS)
        for rank in range(min(line + 1, count)):
            held = load(minima, lowest + rank * TILE_ROWS, TILE_ROWS)
            store(minima, lowest + rank * TILE_ROWS, minimum(value, held))
            value = maximum(value, held)
    return load(minima, lowest + (count - 1) * TILE_ROWS, TILE_ROWS)


class Pending(NamedTuple):
    """Pairs to measure. They go in batches, so that no distance waits for a branch on the last."""

    pairs: ndarray
    """(2, PENDING): positions among the listed rows, and centres."""
    distances: ndarray


@helper
def _insert_pending(
    X: ndarray, rows: ndarray, centres: ndarray, pending: Pending, count: int, found: Neighbours
) -> None:
    """Give each centre its place among its row's nearest, if it has one."""
    pairs, width = pending.pairs, found.labels.shape[1]
    for pair in range(count):
        row = item(rows, item(pairs, pair))
        pending.distances[pair] = distance(X, row, centres, item(pairs, PENDING + pair))
    for pair in range(count):
        at, centre, square = item(pairs, pair), item(pairs, PENDING + pair), pending.distances[pair]
        labels, squares, row, place = found.labels[at], found.distances[at], item(rows, at), width
        while place and beats(
            X, row, centres, centre, square, item(labels, place - 1), item(squares, place - 1)
        ):
            place -= 1
        for later in range(width - 1, place, -1):
            to = np.uint64(later)
            labels[to], squares[to] = item(labels, later - 1), item(squares, later - 1)
        if place < width:
            labels[place], squares[place] = centre, square


@bare_kernel
def rank_tiles(
    X: ndarray,
    listed: Listed,
    first: int,
    codes: ndarray,
    scale: float,
    coded: Filter,
    centres: ndarray,
    tile: Tile,
    minima: ndarray,
    pending: Pending,
    found: Neighbours,
) -> int:
    """Fill in the nearest centres for the tiles from `first`. Counts the distances measured."""
    labels, distances = found
    count, measured, start = labels.shape[1], 0, first * TILE_ROWS
    while start < min((first + len(codes)) * TILE_ROWS, len(listed.groups)):
        stop, base = _run_end(listed.groups, start), start - start % TILE_ROWS
        order, lanes = listed.centres[listed.groups[start]], _lanes(start, stop)
        score(_codes(codes[start // TILE_ROWS - first]), X.shape[1], coded, order, tile)
        for at in range(start, stop):
            for rank in range(count):
                distances[at, rank] = np.inf
        # The likely ones come first. The last of them then sets a limit for all the others.
        if count == 1:
            for at in range(start, stop):
                labels[at, 0] = tile.labels[at - base]
                distances[at, 0] = distance(X, listed.rows[at], centres, labels[at, 0])
            measured += stop - start
            lanes = lanes & (load(tile.seconds, 0, TILE_ROWS) <= load(tile.ceilings, 0, TILE_ROWS))
        threshold = splat(np.float32(-np.inf), TILE_ROWS)
        if count > 1:
            threshold = _threshold(tile.floors, len(order), count, minima)
        lifts, limits = load(tile.lifts, 0, TILE_ROWS), threshold
        for is_rest in range(count == 1, 2 if bits(lanes) else 0):
            if is_rest:
                for at in range(start, stop):
                    tile.ceilings[at - base] = bound_above(distances[at, count - 1], scale)
                limits = load(tile.ceilings, 0, TILE_ROWS)
            waiting = 0
            for place in range(len(order)):
                floors = load(tile.floors, place * TILE_ROWS, TILE_ROWS)
                is_open = (floors > threshold) & (floors + lifts <= limits)
                slots = bits((is_open if is_rest else floors <= threshold) & lanes)
                while slots:
                    pending.pairs[0, np.uint64(waiting)] = base + lowest_bit(slots)
                    pending.pairs[1, np.uint64(waiting)] = item(order, place)
                    slots &= slots - 1
                    waiting += 1
                if waiting > PENDING - TILE_ROWS or place == len(order) - 1:
                    _insert_pending(X, listed.rows, centres, pending, waiting, found)
                    measured, waiting = measured + waiting, 0
        start = stop
    return measured


@helper
def _list_rivals(
    order: ndarray,
    masses: ndarray,
    own: Any,
    limits: Any,
    reaches: Any,
    inverse_mass: float,
    tile: Tile,
) -> tuple[int, int]:
    """List the places in `order` that may cost a lane less than its limit, and those lanes.

    The lightest cluster, which has that `inverse_mass`, may be further by a lane's reach.
    """
    lifts, count, everyone = load(tile.lifts, 0, TILE_ROWS), 0, 0
    for place in range(len(order)):
        centre = item(order, place)
        mass = item(masses, centre)
        share = max(_SAFE / (mass * inverse_mass), _TINY) if mass > 0 else _TINY
        bounds = load(tile.floors, place * TILE_ROWS, TILE_ROWS) + lifts
        slots = bits((bounds < multiply_add(reaches, share, limits)) & (own != centre))
        tile.contests[np.uint64(count), 0] = place
        tile.contests[np.uint64(count), 1] = slots
        count += slots != 0
        everyone |= slots
    return count, everyone


@helper
def _choose(
    X: ndarray,
    row: int,
    slot: int,
    weight: float,
    turn: int,
    order: ndarray,
    contests: ndarray,
    scale: float,
    clusters: Clusters,
    tile: Tile,
) -> int:
    """Settle a lane's label in float64. `turn` is 0 in a plain step. Counts the distances."""
    _, centres, masses, _ = clusters
    own = holder = tile.labels[slot]
    least = own_distance = distance(X, row, centres, own)
    if turn:
        least = saving_by_leaving(own_distance, weight, masses[own])
    leaving, measured = least, 1
    for contest in range(len(contests)):
        if not contests[contest, 1] >> slot & 1:
            continue
        place = contests[contest, 0]
        centre, bound = order[place], item(tile.floors, place * TILE_ROWS + slot) + tile.lifts[slot]
        share = joining_share(weight, item(masses, centre)) if turn else 1.0
        if bound * share > bound_above(least, scale):
            continue
        found = distance(X, row, centres, centre)
        measured += 1
        if not turn:
            if beats(X, row, centres, centre, found, holder, least):
                holder, least = centre, found
        else:
            cost = cost_to_join(centre - own, found, share, own_distance, leaving, turn)
            if cost < (least if holder != own else np.inf):
                holder, least = centre, cost
    tile.labels[slot] = holder
    return measured


@bare_kernel
def step_tiles(
    X: ndarray,
    weights: ndarray,
    listed: Listed,
    first: int,
    codes: ndarray,
    scale: float,
    coded: Filter,
    clusters: Clusters,
    sums: Sums,
    tile: Tile,
    step: int,
    hartigan: bool,
) -> tuple[int, int, int]:
    """One step of `descend` for the tiles from `first`. Counts rows, distances and moves.

    `weights` has one for each listed row, and is padded to whole tiles.
    """
    labels, _, masses, changed = clusters
    turn = 2 * (step % 2) - 1 if hartigan and step else 0
    scored = measured = moved = 0
    leaving, pulls = splat(np.float32(_SAFE), TILE_ROWS), splat(0.0, TILE_ROWS)
    stop = first * TILE_ROWS
    while stop < min((first + len(codes)) * TILE_ROWS, len(listed.groups)):
        start, stop = stop, _run_end(listed.groups, stop)
        order, base = listed.centres[listed.groups[start]], start - start % TILE_ROWS
        held = load(labels, base, TILE_ROWS)
        if turn and start == base:
            pulls, mass = load(weights, base, TILE_ROWS), lookup(masses, held)
            factors = where(mass - pulls > mass * MOVE_MARGIN, mass / (mass - pulls), 0.0)
            leaving = convert(factors * _SAFE, np.float32)
        last_change, inverse_mass = survey(order, clusters)
        if last_change + 1 + hartigan < step:
            continue
        score(_codes(codes[start // TILE_ROWS - first]), X.shape[1], coded, order, tile)
        scored += stop - start

        lanes, favourites = _lanes(start, stop), load(tile.labels, 0, TILE_ROWS)
        own = held if turn else favourites
        store(tile.labels, 0, own)
        is_first = own == favourites
        rivals = where(is_first, load(tile.seconds, 0, TILE_ROWS), load(tile.firsts, 0, TILE_ROWS))
        limits = where(is_first, load(tile.ceilings, 0, TILE_ROWS), np.inf) * leaving
        reaches = limits * convert(multiply_add(pulls, inverse_mass, _TINY), np.float32)
        unsure = lanes & (leaving > 0.0) & (rivals < limits + reaches)
        if bits(unsure):
            limits = where(unsure, limits, -np.inf)
            reaches = where(unsure, reaches, 0.0)
            count, slots = _list_rivals(order, masses, own, limits, reaches, inverse_mass, tile)
            _prefetch_lanes(X, listed.rows, base, slots)
            while slots:
                slot = lowest_bit(slots)
                slots &= slots - 1
                row, weight = listed.rows[base + slot], weights[base + slot]
                contests = tile.contests[:count]
                measured += _choose(
                    X, row, slot, weight, turn, order, contests, scale, clusters, tile
                )

        slots = bits(lanes) & ~(bits(load(tile.labels, 0, TILE_ROWS) == held) if step else 0)
        while slots:
            at = base + lowest_bit(slots)
            slots &= slots - 1
            new = tile.labels[at - base]
            old = labels[at] if step else new
            move_row(X, listed.rows[at], weights[at], old, new, sums)
            labels[at], changed[old], changed[new] = new, step, step
            moved += 1
    return scored, measured, moved
