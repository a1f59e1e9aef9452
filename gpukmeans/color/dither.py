"""Dithering: trading a palette's bands for grain. Each method turns stacks of frames into indices.

Opaque pixels stay opaque, and colours that are in the palette stay as they are.

Bayer, "An optimum method for two-level rendition of continuous-tone pictures", 1973.
"""

from collections.abc import Callable

import numpy as np

from gpukmeans.arrays import Array, padded, slabs
from gpukmeans.backends.color.protocol import CANDIDATES, Histogram, Neighbours
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import host_color_kernels
from gpukmeans.color.cells import as_rows
from gpukmeans.color.mapping import Mapping
from gpukmeans.color.spaces import Space

Painter = Callable[[Array], Array]
"""From (frames, height, width, channels) pixels to (frames, height, width) values."""

_MOST_NEIGHBOURS = 4 * CANDIDATES
_PATTERN_SIDE = 8


def painter(backend: Backend, histogram: Histogram, values: Array, channels: int) -> Painter:
    """Each pixel gets the value of its colour."""
    paint = backend.color.painter(histogram, values, channels)
    return lambda stack: backend.xp.reshape(paint(as_rows(backend, stack)), tuple(stack.shape[:-1]))


def floyd_steinberg(
    backend: Backend,
    histogram: Histogram,
    mapping: Mapping,
    space: Space,
    channels: int,
    strength: float,
) -> Painter:
    """On the host, as each pixel waits for the last."""
    labels, points = (
        backend.to_host(mapping.labels),
        space.points(backend.to_host(histogram.colors)),
    )
    neighbours = neighbours_of(mapping.palette, space)
    diffuse = host_color_kernels().diffuser(points, labels, neighbours, strength)
    rows = backend.asarray(np.arange(len(labels), dtype=np.uint32))
    rows_of = painter(backend, histogram, rows, channels)

    def paint(stack: Array) -> Array:
        frames = (backend.to_host(rows_of(stack[at, ...])) for at in range(stack.shape[0]))
        return backend.asarray(np.stack([diffuse(frame) for frame in frames]))

    return paint


def ordered(
    backend: Backend,
    histogram: Histogram,
    mapping: Mapping,
    space: Space,
    channels: int,
    strength: float,
) -> Painter:
    """Each colour is a mix of two entries, laid out by a Bayer pattern."""
    xp = backend.xp
    neighbours = Neighbours(*map(backend.asarray, neighbours_of(mapping.palette, space)))
    pairs = backend.color.pair(space.points(histogram.colors), mapping.labels, neighbours)
    levels = xp.astype(xp.round(pairs.mixes * (strength * _PATTERN_SIDE**2)), xp.uint8)
    level_of, partner_of, entry_of = (
        painter(backend, histogram, values, channels)
        for values in (levels, pairs.partners, mapping.labels)
    )

    def paint(stack: Array) -> Array:
        pattern = backend.asarray(_bayer())
        for axis, length in enumerate(stack.shape[1:3]):
            places = backend.asarray(np.arange(length) % _PATTERN_SIDE)
            pattern = xp.take(pattern, places, axis=axis)
        return xp.where(pattern < level_of(stack), partner_of(stack), entry_of(stack))

    return paint


def _bayer() -> np.ndarray:
    pattern = np.zeros((1, 1), np.uint8)
    while len(pattern) < _PATTERN_SIDE:
        pattern = np.block([[4 * pattern, 4 * pattern + 2], [4 * pattern + 3, 4 * pattern + 1]])
    return pattern


def neighbours_of(palette: np.ndarray, space: Space) -> Neighbours:
    """An opaque entry has no translucent neighbours."""
    k, points = len(palette), space.points(palette)
    listed = min(k, _MOST_NEIGHBOURS)
    is_translucent = palette[:, 3] < 255
    entries = np.repeat(np.arange(k, dtype=np.int32)[:, None], padded(listed, CANDIDATES), axis=1)
    squared = np.full(entries.shape, np.inf, np.float32)
    for some in slabs(k, (1 << 20) // k):
        found = sum((column[some, None] - column) ** 2 for column in points.T)
        found = np.where(is_translucent & ~is_translucent[some, None], np.inf, found)
        # Non-negative floats sort as their bits do, and the index breaks ties.
        ranks = np.sort(found.view(np.int32).astype(np.int64) << 32 | np.arange(k))[:, :listed]
        squared[some, :listed] = (ranks >> 32).astype(np.int32).view(np.float32)
        np.copyto(entries[some, :listed], ranks & 0xFFFFFFFF, where=squared[some, :listed] < np.inf)
    return Neighbours(points, entries, squared)
