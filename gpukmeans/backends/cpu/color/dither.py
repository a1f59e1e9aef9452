"""Dithering, which looks for entries only around the one nearest to the true colour.

Points have four float32 coordinates.

Floyd and Steinberg, "An adaptive algorithm for spatial grey scale", 1976.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int64

from gpukmeans.backends.color.protocol import CANDIDATES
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
    total,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, load, store

RING = CANDIDATES
_BAND = 8
"""Rows diffused together."""


class Rules(NamedTuple):
    """Where dithering departs from the textbook. Spans are those of `Pairs`."""

    strength: float
    unseen: float = 3.1
    """A squared error of one level in each channel. Dithering so little only swells the file."""
    reach: float = 0.7
    """The error that a pixel takes in, in spans: enough to tip it to its partner. More would make
    stray dots."""
    masking: float = 11.0
    """How well texture hides bands. With less, dithering adds more grain than it removes bands."""
    smooth: float = 10.0
    """The texture that rounding to 8 bits gives a gradient, which hides nothing."""
    run_error: float = 8.0
    """The squared error worth repeating the entry to the left, since runs compress well."""
    run_most: float = 20.0
    """Texture adds to that, up to this."""
    run_spans: float = 0.3
    """A second limit on it, in squared spans."""
    still: float = 16.0
    """The squared change between frames that counts as a camera's noise."""


class Rings(NamedTuple):
    """For each of k entries, the entries nearest to it, itself first, in rings of `RING`."""

    points: np.ndarray
    """(k, 4)"""
    entries: np.ndarray
    """(rings, k, RING) int32"""
    columns: np.ndarray
    """(rings, k, 4, RING): the points of those entries."""
    beyond: np.ndarray
    """(rings, k): the squared distance to the nearest entry of the later rings."""


@helper
def _offsets(columns: np.ndarray, ring: int, axis: int, point: np.ndarray, at: int) -> Vector:
    return load(columns, (4 * ring + axis) * RING, RING) - item(point, at + axis)


@helper
def _nearest(near: Rings, home: int, target: np.ndarray, at: int, left: int, bonus: float) -> int:
    """The entry nearest to a target, where `left` counts as nearer by a bonus. A ring twice as far
    from `home` as the target is cannot hold that."""
    radius = load(target, at, 4) - load(near.points, 4 * home, 4)
    limit = float32(4) * total(radius * radius)
    best, place, ring = float32(np.inf), 0, home
    while True:
        is_left = load(near.entries, ring * RING, RING) == left
        distances = where(is_left, -bonus, splat(float32(0), RING))
        for axis in range(4):
            offsets = _offsets(near.columns, ring, axis, target, at)
            distances = multiply_add(offsets, offsets, distances)
        shortest = least(distances)
        if shortest < best:
            best, place = shortest, ring * RING + lowest_bit(bits(distances == shortest))
        if item(near.beyond, ring) >= limit:
            return item(near.entries, place)
        ring += len(near.points)


@helper
def _texture(colors: np.ndarray, points: np.ndarray, y: int, x: int) -> float:
    """How far a pixel lies from the mean of its neighbours across, and down: 0 in a gradient."""
    height, width = colors.shape
    at = y * width + x
    twice = load(points, 4 * int64(item(colors, at)), 4) * float32(2)
    squared = splat(float32(0), 4)
    across, down = (min(x, 1), min(width - 1 - x, 1)), (min(y, 1), min(height - 1 - y, 1))
    for before, after in across, (down[0] * width, down[1] * width):
        bend = load(points, 4 * int64(item(colors, at - before)), 4) - twice
        bend += load(points, 4 * int64(item(colors, at + after)), 4)
        squared = multiply_add(bend, bend, squared)
    return total(squared)


@helper
def _squared(point: Vector, points: np.ndarray, row: int) -> float:
    offsets = point - load(points, 4 * row, 4)
    return total(offsets * offsets)


@helper
def _same_alpha(points: np.ndarray, first: int, second: int) -> bool:
    return item(points, 4 * first + 3) == item(points, 4 * second + 3)


@kernel
def diffuse(
    colors: np.ndarray,
    points: np.ndarray,
    labels: np.ndarray,
    spans: np.ndarray,
    near: Rings,
    rules: Rules,
    errors: np.ndarray,
    earlier: np.ndarray,
    indices: np.ndarray,
    rows: tuple[int, int],
    steps: tuple[int, int],
) -> None:
    """Floyd-Steinberg on a tile of (height, width) `colors`, which index the next three arrays.

    After an animation's first frame, `indices` holds the last frame's, and `earlier` the colours
    for which they were chosen. Until then `earlier` is empty.

    Each row runs two pixels behind the one above, so their work does not wait on each other and
    the processor overlaps it. A tile is a range of `rows`, and of the `steps` that the first of
    them takes. The result is that of going row by row. `errors` is (2, width + 2, 4), for even and
    odd rows: a pixel overwrites the error of the one two rows up, which has been used by then.
    """
    width = colors.shape[1]
    line = 4 * (width + 2)
    share = rules.strength / float32(16)
    for top in range(rows[0], rows[1], _BAND):
        n_rows, lag = min(_BAND, rows[1] - top), 2 * (top - rows[0])
        for step in range(max(steps[0] - lag, 0), min(steps[1] - lag, width + 2 * n_rows)):
            for row in range(max(0, (step - width + 2) >> 1), min(n_rows, (step >> 1) + 1)):
                y, x = top + row, step - 2 * row
                here = (y & 1) * line + 4 * (x + 1)
                above = (~y & 1) * line + 4 * (x + 1)
                at = y * width + x
                color = int64(item(colors, at))
                entry = home = int64(item(labels, color))
                point = load(points, 4 * color, 4)
                miss = _squared(point, near.points, home)
                is_free = miss > 0
                if len(earlier):
                    before = int64(item(earlier, at))
                    is_still = _squared(point, points, before) <= rules.still
                    if is_free & is_still & _same_alpha(points, color, before):
                        entry, is_free = int64(item(indices, at)), False
                    else:
                        earlier[np.uint64(y), np.uint64(x)] = color
                if is_free:
                    span = item(spans, color)
                    error = multiply_add(load(errors, above, 4), 5, load(errors, above - 4, 4))
                    error = multiply_add(load(errors, above + 4, 4), 3, error)
                    error = multiply_add(load(errors, here - 4, 4), 7, error)
                    # A close match absorbs the error: flat areas get no speckles.
                    reach = span * rules.reach * float32(miss > rules.unseen)
                    texture = max(_texture(colors, points, y, x) - rules.smooth, float32(1e-9))
                    fade = reach * reach / (texture * rules.masking)
                    error = error * (share * min(float32(1), fade))
                    point += maximum(minimum(error, reach), -reach)
                    store(errors, here, point)
                    left = int64(item(indices, at - 1)) if x else -1
                    bonus = min(rules.run_error + texture, rules.run_most)
                    bonus = min(bonus, rules.run_spans * span * span)
                    entry = _nearest(near, home, errors, here, left, bonus)
                store(errors, here, point - load(near.points, 4 * entry, 4))
                indices[np.uint64(y), np.uint64(x)] = entry


@kernel
def pair(
    points: np.ndarray,
    labels: np.ndarray,
    near: Rings,
    partners: np.ndarray,
    mixes: np.ndarray,
    spans: np.ndarray,
) -> None:
    for color in range(len(labels)):
        home = int64(labels[color])
        along = squared = splat(float32(0), RING)
        for axis in range(4):
            offsets = _offsets(near.columns, home, axis, near.points, 4 * home)
            along += offsets * (item(points, 4 * color + axis) - item(near.points, 4 * home + axis))
            squared += offsets * offsets
        mix = along / (squared + 1e-6)
        mixes[color] = most = greatest(mix)
        partner = int64(item(near.entries, home * RING + lowest_bit(bits(mix == most))))
        partners[color], length = partner, float32(0)
        for axis in range(4):
            length += (near.points[partner, axis] - near.points[home, axis]) ** 2
        spans[color] = np.sqrt(length)
