"""`Block.descend` for few rows or few features: all steps in one kernel, and no filter.

Setting up the filter and returning to Python after each step would be most of the time.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.cross import PANEL, as_panels
from gpukmeans.backends.cpu.distance import distance
from gpukmeans.backends.cpu.hartigan import (
    Clusters,
    cost_to_join,
    joining_share,
    saving_by_leaving,
    survey,
)
from gpukmeans.backends.cpu.jit import bare_kernel, helper
from gpukmeans.backends.cpu.simd import (
    bits,
    convert,
    lane_numbers,
    lowest_bit,
    minimum,
    splat,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, load, lookup, store
from gpukmeans.backends.cpu.sums import Sums, move_row, write_means
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import Descent, Shortlists
from gpukmeans.parallel import thread_count

_NO_LOCKS = np.empty(0, np.int32)


def is_small(n: int, d: int, width: int) -> bool:
    """Whether a step over n rows with lists of that width is quicker here."""
    cycles = n * width * (d + 1) / 6
    if cycles <= 100_000 + 30 * min(n, 16_000):
        return True
    return n * d <= 1 << 20 and cycles * thread_count() <= 40 * n


def descend_small(
    X: ndarray,
    weights: ndarray | None,
    limb_split: LimbSplit,
    centres: ndarray,
    shortlists: Shortlists,
    steps: int,
    hartigan: bool,
) -> Descent:
    """X and `weights` are those of the listed rows."""
    (n, d), k, X = X.shape, len(centres), X.astype(np.float64, copy=False)
    length, width = padded(n, PANEL), shortlists.centres.shape[1]
    pulls, distances = np.ones((2, length))
    if weights is not None:
        pulls[:n] = weights
    clusters = Clusters(
        np.zeros(length, np.int32), centres.copy(), np.zeros(k), np.zeros(k, np.int32)
    )
    limbs = np.zeros((len(limb_split.rounders), k, padded(d + 1, 8)))
    sums = Sums(limbs, np.array(limb_split.rounders), _NO_LOCKS)
    lists = (np.ascontiguousarray(some, np.int32) for some in shortlists[1:])
    rows, scratch = (X, as_panels(X, PANEL), pulls), np.empty((width + 2, PANEL))
    flat_sums = limbs.reshape(-1, limbs.shape[2])
    _descend(rows, *lists, clusters, sums, flat_sums, scratch, steps, hartigan, distances)
    return Descent(clusters.labels[:n], distances[:n], clusters.centres, clusters.masses)


@bare_kernel
def _descend(
    rows: tuple,
    groups: ndarray,
    lists: ndarray,
    clusters: Clusters,
    sums: Sums,
    flat_sums: ndarray,
    table: ndarray,
    steps: int,
    hartigan: bool,
    distances: ndarray,
) -> None:
    idle = 0
    for step in range(steps):
        turn = 2 * (step % 2) - 1 if hartigan and step else 0
        moved = stop = 0
        while stop < len(groups):
            start, order = stop, lists[groups[stop]]
            while stop < len(groups) and item(groups, stop) == item(groups, start):
                stop += 1
            last_change, inverse_mass = survey(order, clusters)
            if last_change + 1 + hartigan >= step:
                for base in range(start - start % PANEL, stop, PANEL):
                    lanes = lane_numbers(PANEL)
                    slots = bits((lanes >= start - base) & (lanes < stop - base))
                    moved += _step_panel(
                        rows, base, slots, order, clusters, sums, table, inverse_mass, step, turn
                    )
        idle = 0 if moved else idle + 1
        if idle > hartigan:
            break
        _, centres, masses, changed = clusters
        write_means(flat_sums, centres, masses, changed, step, 0, len(centres))
    for row in range(len(groups)):
        distances[row] = distance(rows[0], row, clusters.centres, clusters.labels[row])


@helper
def _step_panel(
    rows: tuple,
    base: int,
    slots: int,
    order: ndarray,
    clusters: Clusters,
    sums: Sums,
    table: ndarray,
    inverse_mass: float,
    step: int,
    turn: int,
) -> int:
    """Move those of the panel's rows that have a bit in `slots`, and count them."""
    (X, panels, weights), (labels, centres, masses, changed) = rows, clusters
    d, held = X.shape[1], load(labels, base, PANEL)
    held = held if turn else splat(np.int32(-1), PANEL)
    own = nearest = splat(np.inf, PANEL)
    choices = held
    for place in range(len(order)):
        centre, total = item(order, place), splat(0.0, PANEL)
        for feature in range(d):
            column = load(panels, base * d + feature * PANEL, PANEL)
            gap = column - item(centres, centre * d + feature)
            total += gap * gap
        store(table, place * PANEL, total)
        own, total = where(held == centre, total, own), where(held == centre, np.inf, total)
        choices, nearest = where(total < nearest, centre, choices), minimum(total, nearest)
    if turn:
        pulls, mass = load(weights, base, PANEL), lookup(masses, held)
        slots &= bits(nearest < own * (mass / (mass - pulls)) * (pulls * inverse_mass + 1.0))
    elif step:
        slots &= ~bits(choices == load(labels, base, PANEL))
    spare, moved = len(order) * PANEL, 0
    store(table, spare, own)
    store(table, spare + PANEL, convert(choices, np.float64))
    while slots:
        slot = lowest_bit(slots)
        slots &= slots - 1
        row, new = base + slot, np.int32(item(table, spare + PANEL + slot))
        old, weight = item(labels, row) if step else new, item(weights, row)
        if turn:
            new, least, own_distance = old, np.inf, item(table, spare + slot)
            leaving = saving_by_leaving(own_distance, weight, item(masses, old))
            reach = leaving * (1.001 + weight * inverse_mass)
            for place in range(len(order)):
                centre, found = item(order, place), item(table, place * PANEL + slot)
                if found <= reach and centre != old:
                    share = joining_share(weight, item(masses, centre))
                    cost = cost_to_join(centre - old, found, share, own_distance, leaving, turn)
                    new, least = (centre, cost) if cost < least else (new, least)
        if new != old or not step:
            move_row(X, row, weight, old, new, sums)
            labels[row], changed[old], changed[new] = new, step, step
            moved += 1
    return moved
