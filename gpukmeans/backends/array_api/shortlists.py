"""`Block.nearest_centres` and `Block.descend` in array API code: the oracle for their kernels."""

import math
from typing import TYPE_CHECKING, Any

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.exact import LimbSplit, coarsen
from gpukmeans.backends.protocol import MOVE_MARGIN, Descent, Neighbours, Shortlists

if TYPE_CHECKING:
    from gpukmeans.backends.array_api.block import ArrayApiBlock


def nearest_centres(
    block: "ArrayApiBlock", centres: Array, count: int, shortlists: Shortlists | None = None
) -> Neighbours:
    xp, device = block.xp, block.backend.device
    if shortlists is None:
        shortlists = Shortlists(
            xp.arange(block.n_rows, dtype=xp.int64, device=device),
            xp.zeros(block.n_rows, dtype=xp.int32, device=device),
            xp.arange(centres.shape[0], dtype=xp.int32, device=device)[None, :],
        )
    shape = shortlists.rows.shape[0], count
    found = Neighbours(block.empty(shape, xp.int32), block.empty(shape, xp.float64))
    for part in _slabs(block, shortlists):
        candidates, distances = _measure(block, centres, shortlists, part)
        best = xp.argsort(distances, axis=1, stable=True)[:, :count]
        found.labels[part, :] = xp.take_along_axis(candidates, best, axis=1)
        found.distances[part, :] = xp.take_along_axis(distances, best, axis=1)
    return found


def descend(
    block: "ArrayApiBlock",
    limb_split: LimbSplit,
    centres: Array,
    shortlists: Shortlists,
    steps: int,
    hartigan: bool,
) -> Descent:
    xp, backend, (k, d) = block.xp, block.backend, centres.shape
    rows = shortlists.rows
    weights = xp.ones_like(rows, dtype=xp.float64)
    weights = weights if block.weights is None else xp.take(block.weights, rows)
    sums = xp.zeros((len(limb_split.rounders), k, d + 1), dtype=xp.float64, device=backend.device)
    labels, masses, idle = xp.full_like(shortlists.groups, -1), sums[0, :, 0], 0
    for step in range(steps):
        idle += 1
        for part in _slabs(block, shortlists):
            old, (candidates, costs) = labels[part], _measure(block, centres, shortlists, part)
            if step and hartigan:
                costs = _hartigan_costs(xp, candidates, costs, old, weights[part], masses, step)
            new = xp.take_along_axis(candidates, xp.argmin(costs, axis=1)[:, None], axis=1)[:, 0]
            if xp.any(moves := new != old):
                x = xp.astype(block.take(rows[part][moves]), xp.float64)
                limb_split.move(xp, sums, x, weights[part][moves], old[moves], new[moves])
                labels[part], idle = new, 0
        means = backend.means(sums[None, ...], centres[None, ...], False)
        centres, masses = means.centres[0, ...], means.weights[0, :]
        if idle == 2:
            break
    distances = xp.empty_like(weights)
    for part in _slabs(block, shortlists):
        x = xp.astype(block.take(rows[part]), xp.float64)
        distances[part] = xp.sum((x - xp.take(centres, labels[part], axis=0)) ** 2, axis=1)
    return Descent(labels, distances, centres, masses)


def _hartigan_costs(
    xp: Any,
    candidates: Array,
    distances: Array,
    labels: Array,
    weights: Array,
    masses: Array,
    step: int,
) -> Array:
    """What joining each candidate costs: infinite unless the row may, but finite for its own."""
    labels, weights = labels[:, None], weights[:, None]
    is_own, masses = candidates == labels, _gather(xp, masses, candidates)
    own, mass = (xp.sum(xp.where(is_own, v, 0.0), axis=1)[:, None] for v in (distances, masses))
    can_leave = mass - weights > MOVE_MARGIN * mass
    leaving = xp.where(can_leave, own * (mass / xp.where(can_leave, mass - weights, 1.0)), 0.0)
    joined = xp.where(masses > 0, masses + xp.minimum(weights, masses), 1.0)
    joining = distances * xp.where(masses > 0, masses / joined, 1.0)
    has_turn = (candidates > labels) if step % 2 else (candidates < labels)
    is_open = (has_turn | (distances < own * (1 - MOVE_MARGIN))) & ~is_own
    costs = xp.where(is_open & (joining < leaving * (1 - MOVE_MARGIN)), coarsen(joining), math.inf)
    return xp.where(is_own, xp.finfo(xp.float64).max, costs)


def _slabs(block: "ArrayApiBlock", shortlists: Shortlists) -> Any:
    width = max(shortlists.centres.shape[1], 2 * (block.n_features + 1))
    return slabs(shortlists.rows.shape[0], block.backend.slab_cells // width)


def _measure(
    block: "ArrayApiBlock", centres: Array, shortlists: Shortlists, part: slice
) -> tuple[Array, Array]:
    """Some rows' candidates, and the deciding distance to each."""
    xp, lists = block.xp, shortlists.centres
    x = xp.astype(block.take(shortlists.rows[part]), xp.float64)
    if lists.shape[0] > 1:
        lists = xp.take(lists, shortlists.groups[part], axis=0)
    total = 0.0
    for feature in range(block.n_features):
        difference = x[:, feature, None] - _gather(xp, centres[:, feature], lists)
        total += difference * difference
    return xp.broadcast_to(lists, (x.shape[0], lists.shape[1])), total


def _gather(xp: Any, values: Array, indices: Array) -> Array:
    return xp.reshape(xp.take(values, xp.reshape(indices, (-1,))), indices.shape)
