"""Each row's summed Euclidean distance to each cluster, without storing a distance.

A *strip* of rows lies across the vector lanes, and every row passes by it, four at a time. Both are
measured from the strip's mean. One task owns a strip's sums, so threads cannot change them.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.encoding import padded
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.processor import TILE_ROWS
from gpukmeans.backends.cpu.simd import bits, multiply_add, splat, sqrt, total
from gpukmeans.backends.cpu.simd_memory import item, load, prefetch, read_row, store
from gpukmeans.backends.cpu.threads import Plan
from gpukmeans.metrics.distances import CANCELLED

LANES = TILE_ROWS // 2
_STRIP_CELLS = 1 << 16
"""A strip stays in the second-level cache."""


def distance_sums(
    block: Any, order: ndarray, codes: ndarray, weights: ndarray, n_clusters: int, rows: slice
) -> ndarray:
    """(n_clusters, rows). `codes` (n, labellings), `weights` and `rows` follow `order`."""
    X, chosen = block._X, order[rows]
    n, d = X.shape
    height = min(max(_STRIP_CELLS // d // LANES, 1), 256 // LANES)
    n_panels = -(-len(chosen) // LANES)
    sums = np.zeros((n_panels, n_clusters, LANES))

    def task(_: int, start: int, stop: int) -> None:
        for first in range(start, stop, height):
            strip = chosen[first * LANES : (first + height) * LANES]
            out = sums[first : first + height]
            panels, points = _aligned((len(out), d + 1, LANES)), _aligned((5, padded(d, 8) + 8))
            _pack_strip(X, strip, points, panels)
            _add_distances(X, order, codes, weights, points, panels, out)

    Plan.of(n_panels, n * LANES * (1 + d / 16 + codes.shape[1] / 8), multiple=height).run(task)
    return sums.transpose(1, 0, 2).reshape(n_clusters, -1)[:, : len(chosen)]


def _aligned(shape: tuple[int, ...]) -> ndarray:
    """Zeros that start on a cache line: a vector that straddles two costs two loads."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][:size].reshape(shape)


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
def _pack_strip(X: ndarray, strip: ndarray, points: ndarray, panels: ndarray) -> None:
    """Set the origin, and fill (panels, d + 1, LANES) with the rows' offsets and squared norms."""
    d, width = X.shape[1], points.shape[1]
    for feature in range(0, d, 8):
        first, offsets = read_row(X, strip[0], feature, 8), splat(0.0, 8)
        for row in strip:
            offsets += read_row(X, row, feature, 8) - first
        store(points, 4 * width + feature, first + offsets / len(strip))
    for at in range(len(strip)):
        _pack_point(X, strip[at], points, 0)
        for feature in range(d):
            panels[at // LANES, feature, at % LANES] = points[0, feature]
        panels[at // LANES, d, at % LANES] = points[0, width - 1]


@helper
def _directly(panels: ndarray, base: int, points: ndarray, slot: int) -> Any:
    squares = splat(0.0, LANES)
    for feature in range(panels.shape[1] - 1):
        gaps = load(panels, base + feature * LANES, LANES) - points[slot, feature]
        squares = multiply_add(gaps, gaps, squares)
    return squares


@helper
def _finish(dots: Any, panels: ndarray, base: int, points: ndarray, slot: int) -> Any:
    """Distances from dot products, or from differences if those lost too many digits."""
    norms = load(panels, base + (panels.shape[1] - 1) * LANES, LANES)
    norms += item(points, (slot + 1) * points.shape[1] - 1)
    squares = multiply_add(dots, -2.0, norms)
    if bits(squares < norms * CANCELLED):
        squares = _directly(panels, base, points, slot)
    return sqrt(squares)


@helper
def _dot_four(panels: ndarray, base: int, points: ndarray) -> Any:
    width = points.shape[1]
    a = b = c = e = splat(0.0, LANES)
    for feature in range(panels.shape[1] - 1):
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


@kernel
def _add_distances(
    X: ndarray,
    order: ndarray,
    codes: ndarray,
    weights: ndarray,
    points: ndarray,
    panels: ndarray,
    sums: ndarray,
) -> None:
    last, labellings = len(order) - 1, codes.shape[1]
    for i in range(0, len(order), 4):
        # Past the end, the last row comes again with no weight.
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for slot in range(4):
            _pack_point(X, item(order, min(i + slot, last)), points, slot)
            prefetch(X, item(order, min(i + slot + 8, last)), 0)
        for panel in range(len(panels)):
            base = panel * panels.shape[1] * LANES
            a, b, c, e = _dot_four(panels, base, points)
            a = _finish(a, panels, base, points, 0) * item(weights, i)
            b = _finish(b, panels, base, points, 1) * (item(weights, j) * (j - i))
            c = _finish(c, panels, base, points, 2) * (item(weights, k) * (k - j))
            e = _finish(e, panels, base, points, 3) * (item(weights, m) * (m - k))
            together = (a + b) + (c + e)
            for labelling in range(labellings):
                of_a = item(codes, i * labellings + labelling)
                of_b = item(codes, j * labellings + labelling)
                of_c = item(codes, k * labellings + labelling)
                of_e = item(codes, m * labellings + labelling)
                if (of_a == of_b) & (of_b == of_c) & (of_c == of_e):
                    _add(sums, panel, of_a, together)
                else:
                    _add(sums, panel, of_a, a)
                    _add(sums, panel, of_b, b)
                    _add(sums, panel, of_c, c)
                    _add(sums, panel, of_e, e)
