"""Clustering cells of colour space: Ward's merges, and Hartigan's moves.

Cells and clusters are the columns of a float32 *sheet*. Its rows are four coordinates and the
*lightness*, 1 / weight. Joining two columns then adds distance ** 2 / (sum of lightnesses) to the
squared error.

These stand beside the engine's own refinement because four float32 coordinates in Morton order
spare most distances. On Kodak photos' cells, a default `KMeans` fit takes 3 times as long for 16
colours and 6 times for 256, and ends with 1% less squared error.

Ward, "Hierarchical grouping to optimize an objective function", 1963.
Hartigan and Wong, "A k-means clustering algorithm", 1979.
"""

import numpy as np
from numpy import float32, float64, int64, ndarray, uint64

from gpukmeans.backends.color.protocol import APART
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import (
    Vector,
    bits,
    greatest,
    least,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, load, store

LIGHTNESS = 4
PADDING = 64
"""A sheet's width is a multiple of this."""
_BLOCK = 32
"""Cells scored together. Neighbours on the Morton curve have few clusters near them."""
_NEVER = float32(1e30)


@helper
def _distance(sheet: ndarray, column: int, others: ndarray, other: int) -> float32:
    """Squared, and practically infinite beyond `APART`."""
    result = float32(0)
    for axis in range(4):
        result += (sheet[axis, uint64(column)] - others[axis, uint64(other)]) ** 2
    return result if result < float32(APART**2) else _NEVER


@helper
def _cheapest(costs: ndarray, count: int) -> int:
    """Argmin of non-negative floats through their bits: unlike a float's, this one vectorises."""
    best = int64(2**63 - 1)
    for index in range(count):
        best = min(best, int64(float32(costs[index]).view(np.int32)) << 32 | index)
    return int(best & 0xFFFFFFFF)


@kernel
def ward(clusters: ndarray, k: int, scratch: ndarray, costs: ndarray, partners: ndarray) -> None:
    """Ward's method: merge the pair that adds the least squared error, until k clusters remain.

    The survivors end in the first k columns. `costs` has a 0 for each cluster, and `partners` a -1.
    A merge never lowers another's cheapest cost, so an outdated one is renewed only when it comes
    first.
    """
    count = len(costs)
    while count > k:
        first = _cheapest(costs, count)
        second = partners[first]
        if second < 0:
            for other in range(count):
                lightness = clusters[LIGHTNESS, other] + clusters[LIGHTNESS, uint64(first)]
                scratch[other] = _distance(clusters, first, clusters, other) / lightness
            scratch[first] = np.inf
            partners[first] = _cheapest(scratch, count)
            costs[first] = scratch[partners[first]]
            continue

        kept, gone = min(first, second), max(first, second)
        pull = clusters[LIGHTNESS, kept] / (clusters[LIGHTNESS, kept] + clusters[LIGHTNESS, gone])
        for axis in range(4):
            clusters[axis, kept] += pull * (clusters[axis, gone] - clusters[axis, kept])
        clusters[LIGHTNESS, kept] = pull * clusters[LIGHTNESS, gone]
        costs[kept], partners[kept] = costs[first], -1
        count -= 1
        for row in range(5):
            clusters[row, gone] = clusters[row, count]
        costs[gone], partners[gone] = costs[count], partners[count]
        for other in range(count):
            partner = partners[other]
            outdated = (partner == kept) | (partner == gone)
            partners[other] = -1 if outdated else (gone if partner == count else partner)


@helper
def _row(cells: ndarray, row: int, start: int) -> Vector:
    return load(cells, row * cells.shape[1] + start, _BLOCK)


@helper
def _block_distances(cells: ndarray, start: int, clusters: ndarray, cluster: int) -> Vector:
    result = splat(float32(0), _BLOCK)
    for axis in range(4):
        offsets = _row(cells, axis, start) - item(clusters, axis * clusters.shape[1] + cluster)
        result = multiply_add(offsets, offsets, result)
    return result


@helper
def _measure_gaps(cells: ndarray, start: int, clusters: ndarray, k: int, gaps: ndarray) -> None:
    """Each cluster's squared distance to the box around a block of cells."""
    a, b, c, d = (
        _row(cells, 0, start),
        _row(cells, 1, start),
        _row(cells, 2, start),
        _row(cells, 3, start),
    )
    low = least(a), least(b), least(c), least(d)
    high = greatest(a), greatest(b), greatest(c), greatest(d)
    for first in range(0, k, _BLOCK):
        result = splat(float32(0), _BLOCK)
        for axis in range(4):
            places = _row(clusters, axis, first)
            offsets = places - minimum(maximum(places, low[axis]), high[axis])
            result = multiply_add(offsets, offsets, result)
        store(gaps, first, result)


@helper
def _wishes(
    cells: ndarray, start: int, clusters: ndarray, k: int, own: Vector, gaps: ndarray, reach: float
) -> tuple[Vector, float]:
    """The cheapest cluster for each cell of a block, among those within `reach` of its box; and
    the reach that would do: the longest way from a cell to its nearest."""
    lightness = _row(cells, LIGHTNESS, start)
    wishes = own
    nearest = best = splat(float32(np.inf), _BLOCK)
    for first in range(0, k, PADDING):
        near = bits(load(gaps, first, PADDING) <= reach)
        near &= -1 if k - first >= PADDING else (1 << k - first) - 1
        while near:
            cluster = first + lowest_bit(near)
            near &= near - 1
            distances = _block_distances(cells, start, clusters, cluster)
            other = item(clusters, LIGHTNESS * clusters.shape[1] + cluster)
            # Staying costs what joining the rest of the cluster would.
            sums = where(own == cluster, maximum(lightness - other, 0), lightness + other)
            costs = distances / sums
            wishes = where(costs < best, cluster, wishes)
            best, nearest = minimum(costs, best), minimum(distances, nearest)
    return wishes, greatest(nearest)


@helper
def _add(cells: ndarray, cell: int, sign: float, sums: ndarray, cluster: int) -> None:
    weight = sign / float64(cells[LIGHTNESS, uint64(cell)])
    for axis in range(4):
        sums[uint64(cluster), axis] += weight * cells[axis, uint64(cell)]
    sums[uint64(cluster), 4] += weight


@helper
def _centre(sums: ndarray, clusters: ndarray, cluster: int) -> None:
    clusters[LIGHTNESS, uint64(cluster)] = lightness = 1 / sums[uint64(cluster), 4]
    for axis in range(4):
        clusters[axis, uint64(cluster)] = sums[uint64(cluster), axis] * lightness


@helper
def _pays(cells: ndarray, cell: int, clusters: ndarray, old: int, new: int) -> bool:
    """Whether a move lowers the error, as the clusters are now. It never empties one."""
    lightness = cells[LIGHTNESS, uint64(cell)]
    staying = lightness - clusters[LIGHTNESS, uint64(old)]
    joining = lightness + clusters[LIGHTNESS, uint64(new)]
    return staying > lightness * 1e-3 and (
        _distance(cells, cell, clusters, new) * staying
        < _distance(cells, cell, clusters, old) * joining
    )


@kernel
def hartigan(
    cells: ndarray,
    n_cells: int,
    clusters: ndarray,
    n_passes: int,
    labels: ndarray,
    sums: ndarray,
    gaps: ndarray,
    reaches: ndarray,
    wishes: ndarray,
) -> float:
    """Hartigan's method: move single cells, allowing for how both means then move.

    Lloyd's would stall early, since a cell is a fair part of its cluster. `labels` starts at -1,
    and `sums` (k, 5) at 0. Returns the squared error.
    """
    k = len(sums)
    for cluster in range(k):  # infinitely heavy, so that the first pass finds the nearest
        clusters[LIGHTNESS, cluster] = 0
    for number in range(1 + n_passes):
        n_moves = 0
        for block, start in enumerate(range(0, n_cells, _BLOCK)):
            _measure_gaps(cells, start, clusters, k, gaps)
            if number == 0:
                any_near = _cheapest(gaps, k)
                reaches[block] = greatest(_block_distances(cells, start, clusters, any_near))
            own = load(labels, start, _BLOCK)
            wanted, reaches[block] = _wishes(cells, start, clusters, k, own, gaps, reaches[block])
            store(wishes, 0, wanted)
            restless = ~bits(wanted == own) & (1 << min(_BLOCK, n_cells - start)) - 1
            while restless:
                cell = start + lowest_bit(restless)
                restless &= restless - 1
                old, new = item(labels, cell), item(wishes, cell - start)
                if number and not _pays(cells, cell, clusters, old, new):
                    continue
                labels[uint64(cell)] = new
                n_moves += 1
                _add(cells, cell, 1.0, sums, new)
                if number:
                    _add(cells, cell, -1.0, sums, old)
                    _centre(sums, clusters, old)
                    _centre(sums, clusters, new)
        for cluster in range(k if number == 0 else 0):
            clusters[LIGHTNESS, cluster] = 1  # if it got no cell, it waits for one
            if sums[cluster, 4]:
                _centre(sums, clusters, cluster)
        if n_moves <= n_cells // 1024:
            break
    error = 0.0
    for cell in range(n_cells):
        error += _distance(cells, cell, clusters, labels[cell]) / cells[LIGHTNESS, cell]
    return error
