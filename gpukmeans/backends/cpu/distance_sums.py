"""Each row's summed Euclidean distance to each cluster, without storing a distance.

A *strip* of rows lies across the vector lanes, and every row passes by it, four at a time. Both are
measured from the strip's mean. One task owns a strip's sums, so threads cannot change them.

With one labelling, a distance serves both of its rows: a strip skips the rows of earlier strips,
and hands *mirrored* sums to the rows of later ones, which are added up in strip order.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import aligned_empty, padded, slabs
from gpukmeans.backends.array_api.cluster_sums import CANCELLED
from gpukmeans.backends.cpu.distance import prefetch_row
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.processor import TILE_ROWS
from gpukmeans.backends.cpu.simd import bits, multiply_add, splat, sqrt, total, where
from gpukmeans.backends.cpu.simd_memory import item, load, store
from gpukmeans.backends.cpu.simd_rows import read_row
from gpukmeans.parallel import Plan, share

LANES = TILE_ROWS // 2
_STRIP_CELLS = 3 << 15
"""A strip stays in the second-level cache."""
_NO_MIRROR = np.empty((0, 0))


def distance_sums(
    X: Any, order: ndarray, labels: ndarray, weights: ndarray, n_clusters: int, rows: slice
) -> ndarray:
    """`Block.distance_sums`, given the fields of `Memberships`."""
    n_rows = rows.stop - rows.start
    n, d = X.shape
    height = min(max(_STRIP_CELLS // d // LANES, 1), 256 // LANES) * LANES
    strips = [slice(rows.start + at.start, rows.start + at.stop) for at in slabs(n_rows, height)]
    sums = _aligned((-(-n_rows // LANES), n_clusters, LANES))
    is_mirrored = labels.shape[1] == 1 and len(strips) > 1
    mirrors: dict[int, ndarray] = {}

    def task(first: int, _: int, index: int) -> None:
        strip = strips[first + index]
        out = sums[(strip.start - rows.start) // LANES :][: height // LANES]
        panels, points = _aligned((len(out), 2 * d + 3, LANES)), _aligned((5, padded(d, 8) + 8))
        _pack_strip(X, order[strip], labels[strip], weights[strip], points, panels)
        add = partial(_add_distances, X, order, labels, weights, points, panels, out)
        if not is_mirrored:
            add(0, n, _NO_MIRROR)
            return
        spanned = labels[strip.stop - 1, 0] - labels[strip.start, 0] + 1
        mirrors[first + index] = mirror = np.zeros((spanned, rows.stop - strip.stop))
        add(0, rows.start, _NO_MIRROR)
        add(strip.start, strip.stop, _NO_MIRROR)
        add(strip.stop, rows.stop, mirror)
        add(rows.stop, n, _NO_MIRROR)

    workers = Plan.of(n_rows, n * (1 + d / 16) / 4).workers
    result = np.zeros((n_clusters, n_rows))
    for wave in slabs(len(strips), 16 * workers):
        share(partial(task, wave.start), wave.stop - wave.start, workers)
        for index in sorted(mirrors):
            mirror, strip = mirrors.pop(index), strips[index]
            result[labels[strip.start, 0] :][: len(mirror), strip.stop - rows.start :] += mirror
    result += sums.transpose(1, 0, 2).reshape(n_clusters, -1)[:, :n_rows]
    return result


def _aligned(shape: tuple[int, ...]) -> ndarray:
    """Zeros that start on a cache line: a vector that straddles two costs two loads."""
    array = aligned_empty(math.prod(shape), np.float64).reshape(shape)
    array.fill(0)
    return array


@helper
def _pack_point(X: ndarray, row: int, points: ndarray, slot: int) -> None:
    """Put the row minus the origin, which is `points[4]`, in a slot, and its norm at the end."""
    width = points.shape[1]
    norms = splat(0.0, 8)
    for feature in range(0, width - 8, 8):
        offsets = read_row(X, row, feature, 8) - load(points, 4 * width + feature, 8)
        norms = multiply_add(offsets, offsets, norms)
        store(points, slot * width + feature, offsets)
    points[slot, width - 1] = total(norms)


@kernel
def _pack_strip(
    X: ndarray, strip: ndarray, labels: ndarray, weights: ndarray, points: ndarray, panels: ndarray
) -> None:
    """Set the origin. A row's lane gets d offsets, d values, squared norm, cluster and weight."""
    d, width = X.shape[1], points.shape[1]
    for feature in range(0, d, 8):
        first, offsets = read_row(X, strip[0], feature, 8), splat(0.0, 8)
        for row in strip:
            offsets += read_row(X, row, feature, 8) - first
        store(points, 4 * width + feature, first + offsets / len(strip))
    for at in range(len(panels) * LANES):
        # Spare lanes repeat the last row, with no weight.
        row, panel, lane = min(at, len(strip) - 1), at // LANES, at % LANES
        _pack_point(X, strip[row], points, 0)
        for feature in range(d):
            panels[panel, feature, lane] = points[0, feature]
            panels[panel, d + feature, lane] = total(read_row(X, strip[row], feature, 1))
        panels[panel, 2 * d, lane] = points[0, width - 1]
        panels[panel, 2 * d + 1, lane] = labels[row, 0] - labels[0, 0]
        panels[panel, 2 * d + 2, lane] = weights[row] if row == at else 0.0


@helper
def _finish(dots: Any, panels: ndarray, base: int, norm: float, X: ndarray, row: int) -> Any:
    """Distances from dot products, or from the values' differences if those lost too much."""
    d = X.shape[1]
    norms = load(panels, base + 2 * d * LANES, LANES) + norm
    squares = multiply_add(dots, -2.0, norms)
    if bits(squares < norms * CANCELLED):
        squares = splat(0.0, LANES)
        for feature in range(d):
            value = total(read_row(X, row, feature, 1))
            gaps = load(panels, base + (d + feature) * LANES, LANES) - value
            squares = multiply_add(gaps, gaps, squares)
    return sqrt(squares)


@helper
def _dot_four(panels: ndarray, base: int, points: ndarray) -> Any:
    width = points.shape[1]
    a = b = c = e = splat(0.0, LANES)
    for feature in range((panels.shape[1] - 3) // 2):
        column = load(panels, base + feature * LANES, LANES)
        a = multiply_add(column, item(points, feature), a)
        b = multiply_add(column, item(points, width + feature), b)
        c = multiply_add(column, item(points, 2 * width + feature), c)
        e = multiply_add(column, item(points, 3 * width + feature), e)
    return a, b, c, e


@helper
def _add(sums: ndarray, panel: int, cluster: int, distances: Any) -> None:
    at = (panel * sums.shape[1] + cluster) * LANES
    store(sums, at, load(sums, at, LANES) + distances)


@helper
def _add_mirrored(panels: ndarray, base: int, four: Any, mirror: ndarray, column: int) -> None:
    """Add four passing rows' distances to each cluster in the panel, whose lanes are sorted."""
    at = base + (panels.shape[1] - 2) * LANES
    for cluster in range(int(item(panels, at)), int(item(panels, at + LANES - 1)) + 1):
        shares = where(load(panels, at, LANES) == cluster, load(panels, at + LANES, LANES), 0.0)
        for slot in range(4):
            if column + slot < mirror.shape[1]:
                mirror[cluster, column + slot] += total(four[slot] * shares)


@kernel
def _add_distances(
    X: ndarray,
    order: ndarray,
    labels: ndarray,
    weights: ndarray,
    points: ndarray,
    panels: ndarray,
    sums: ndarray,
    start: int,
    stop: int,
    mirror: ndarray,
) -> None:
    """Pass the sorted rows from `start` to `stop` by a strip."""
    last, labellings, width = stop - 1, labels.shape[1], points.shape[1]
    for i in range(start, stop, 4):
        # Past the end, the last row comes again with no weight.
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for slot in range(4):
            _pack_point(X, item(order, min(i + slot, last)), points, slot)
        for panel in range(len(panels)):
            if panel < 4:
                prefetch_row(X, item(order, min(i + 4 + panel, last)))
            base = panel * panels.shape[1] * LANES
            a, b, c, e = _dot_four(panels, base, points)
            a = _finish(a, panels, base, item(points, width - 1), X, item(order, i))
            b = _finish(b, panels, base, item(points, 2 * width - 1), X, item(order, j))
            c = _finish(c, panels, base, item(points, 3 * width - 1), X, item(order, k))
            e = _finish(e, panels, base, item(points, 4 * width - 1), X, item(order, m))
            if len(mirror):
                _add_mirrored(panels, base, (a, b, c, e), mirror, i - start)
            a, b = a * item(weights, i), b * (item(weights, j) * (j - i))
            c, e = c * (item(weights, k) * (k - j)), e * (item(weights, m) * (m - k))
            together = (a + b) + (c + e)
            for labelling in range(labellings):
                of_a = item(labels, i * labellings + labelling)
                of_b = item(labels, j * labellings + labelling)
                of_c = item(labels, k * labellings + labelling)
                of_e = item(labels, m * labellings + labelling)
                if (of_a == of_b) & (of_b == of_c) & (of_c == of_e):
                    _add(sums, panel, of_a, together)
                else:
                    _add(sums, panel, of_a, a)
                    _add(sums, panel, of_b, b)
                    _add(sums, panel, of_c, c)
                    _add(sums, panel, of_e, e)
