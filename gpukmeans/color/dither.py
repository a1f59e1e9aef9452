"""Dithering: trading a palette's bands for grain."""

from functools import partial

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.select import select_backend
from gpukmeans.color.histogram import Histogram
from gpukmeans.color.kernels.dither import RING, Neighbours, diffuse, pair
from gpukmeans.color.mapping import Mapping
from gpukmeans.color.pixels import Pixels, open_pixels
from gpukmeans.color.spaces import Space
from gpukmeans.color.wavefront import in_wavefront

_MOST_RINGS = 4
_PATTERN_SIDE = 8
_REACH = 0.55
"""A pixel takes in just enough error to tip it to its partner. More would make stray dots."""


class Ditherer:
    """Opaque pixels stay opaque, and colours that are in the palette stay as they are."""

    def __init__(self, histogram: Histogram, mapping: Mapping, space: Space) -> None:
        self._histogram, self._labels = histogram, mapping.labels
        self._points = space.points(histogram.colors, with_alpha=True)
        self._near = _neighbours(mapping.palette, space)
        self._partners = np.empty_like(self._labels)
        self._mixes, self._spans = np.empty((2, len(self._labels)), np.float32)
        pair(self._points, self._labels, self._near, self._partners, self._mixes, self._spans)

    def floyd_steinberg(
        self, pixels: Pixels, shape: tuple[int, int, int], strength: float
    ) -> Array:
        """Indices for (frames, height, width). Each pixel waits for the last, so on the host."""
        backend = pixels.backend
        on_host = backend.to_host(pixels.pixels)
        numbers = np.arange(len(self._labels), dtype=np.uint32)
        colors = open_pixels(select_backend("cpu", on_host, 0), on_host)
        frames = colors.paint(self._histogram, numbers).reshape(shape)
        indices = np.empty(shape, self._labels.dtype)
        reaches = self._spans * _REACH
        for frame, output in zip(frames, indices, strict=True):
            errors = np.zeros((2, shape[2] + 2, 4), np.float32)
            known = (frame, self._points, self._labels, reaches, self._near, strength)
            in_wavefront(partial(diffuse, *known, errors, output), *frame.shape)
        return backend.asarray(indices)

    def ordered(self, pixels: Pixels, shape: tuple[int, int, int], strength: float) -> Array:
        """Each colour is a mix of two entries, laid out by a Bayer pattern. On the device."""
        backend, xp = pixels.backend, pixels.backend.xp
        levels = np.rint(self._mixes * (strength * _PATTERN_SIDE**2)).astype(np.uint8)
        level, partner, nearest = (
            xp.reshape(pixels.paint(self._histogram, values), shape)
            for values in (levels, self._partners, self._labels)
        )
        pattern = backend.asarray(_bayer())
        for axis, length in enumerate(shape[1:]):
            pattern = xp.take(
                pattern, backend.asarray(np.arange(length) % _PATTERN_SIDE), axis=axis
            )
        return xp.where(pattern < level, partner, nearest)


def _bayer() -> np.ndarray:
    pattern = np.zeros((1, 1), np.uint8)
    while len(pattern) < _PATTERN_SIDE:
        pattern = np.block([[4 * pattern, 4 * pattern + 2], [4 * pattern + 3, 4 * pattern + 1]])
    return pattern


def _neighbours(palette: np.ndarray, space: Space) -> Neighbours:
    k, points = len(palette), space.points(palette, with_alpha=True)
    n_rings = min(_MOST_RINGS, -(-k // RING))
    listed = min(k, n_rings * RING)
    is_translucent = palette[:, 3] < 255
    # Places left over, or barred, hold the entry itself at an infinite distance.
    entries = np.repeat(np.arange(k, dtype=np.int32)[:, None], n_rings * RING, axis=1)
    squared = np.full((k, n_rings * RING + 1), np.inf, np.float32)
    for some in slabs(k, (1 << 20) // k):
        found = sum((column[some, None] - column) ** 2 for column in points.T)
        found = np.where(is_translucent & ~is_translucent[some, None], np.inf, found)
        # Non-negative floats sort as their bits do, and the index breaks ties.
        ranks = np.sort(found.view(np.int32).astype(np.int64) << 32 | np.arange(k))[:, :listed]
        squared[some, :listed] = (ranks >> 32).astype(np.int32).view(np.float32)
        np.copyto(entries[some, :listed], ranks & 0xFFFF, where=squared[some, :listed] < np.inf)
    rings = np.ascontiguousarray(entries.reshape(k, n_rings, RING).swapaxes(0, 1))
    return Neighbours(
        points=points,
        entries=rings,
        columns=np.ascontiguousarray(points.take(rings, axis=0).swapaxes(2, 3)),
        beyond=np.ascontiguousarray(squared[:, RING::RING].T),
    )
