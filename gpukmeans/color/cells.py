"""An image's colours, counted on its device and summarised for the host as a bounded list."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.color import morton
from gpukmeans.backends.color.protocol import COUNT_BITS, Histogram
from gpukmeans.backends.protocol import Backend
from gpukmeans.color.settings import Settings

_FEWEST_FLAT = 16
"""Fewer pixels make no flat colour."""
_MOST_FLAT = 32
_PURE = np.array([[0, 0, 0, 255], [255, 255, 255, 255]])
_PURE_CODES = morton.codes_of(np, _PURE)
_NEAR_CODES = np.pad(morton.LEVEL_CODES, ((0, 0), (1, 1)), constant_values=-(1 << 40))


def as_rows(backend: Backend, pixels: Array) -> Array:
    """(..., channels) pixels of any library as (n, channels) on the backend."""
    return backend.xp.reshape(backend.asarray(pixels), (-1, pixels.shape[-1]))


def count_colors(backend: Backend, stacks: Iterable[Array]) -> Histogram:
    parts: list[Histogram] = []
    for stack in stacks:
        pixels = as_rows(backend, stack)
        for rows in slabs(pixels.shape[0], (1 << COUNT_BITS) - 1):
            parts.append(backend.color.histogram(pixels[rows, :]))
            # Joining only as often as the list doubles keeps both time and memory in proportion.
            if sum(part.codes.shape[0] for part in parts) > 2 * parts[0].codes.shape[0]:
                parts = [morton.joined(backend.xp, *parts)]
    return morton.joined(backend.xp, *parts) if len(parts) > 1 else parts[0]


class Cells(NamedTuple):
    """Boxes of colour space in Morton order, finest where the pixels are. All on the host.

    The invisible, translucent and opaque colours never share one. An image with few colours has a
    cell for each.
    """

    colors: np.ndarray
    """(n, 4) float32: the mean levels."""
    histogram: Histogram
    """Of the means rounded down, which lie in the same boxes."""
    flat: np.ndarray
    """The cells that are flat colours, the commonest first."""

    @classmethod
    def of(cls, backend: Backend, histogram: Histogram, settings: Settings) -> "Cells":
        k = settings.n_colors
        edges = backend.color.cut(histogram, round((4096 + 46 * k) * settings.effort))
        means, counts = map(backend.to_host, backend.color.pool(histogram, edges))
        levels = (means >> 8).astype(np.uint8)
        boxes = Histogram(morton.codes_of(np, levels), levels, counts.astype(np.int64))
        is_one_color = (means & 255).view(np.uint64)[:, 0] == 0
        return cls(means / np.float32(256), boxes, _flat_colors(boxes, is_one_color))

    @property
    def has_alpha(self) -> bool:
        return bool(self.histogram.codes[0] < morton.OPAQUE)

    @property
    def prized(self) -> np.ndarray:
        """The cells in which an error shows most: flat colours, and pure black and white."""
        rows = np.searchsorted(self.histogram.codes, _PURE_CODES).clip(max=len(self.colors) - 1)
        return np.array(
            sorted({*self.flat, *rows[np.all(self.colors[rows] == _PURE, axis=1)]}), int
        )

    @property
    def has_invisible(self) -> bool:
        return bool(self.histogram.codes[0] == 0)


def box_sums(histogram: Histogram, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box of 16 levels a side that holds cells, their values' sum and their number."""
    starts = np.flatnonzero(np.diff(histogram.codes >> 16, prepend=-1))
    return np.add.reduceat(values, starts), np.diff(starts, append=len(values))


def _flat_colors(histogram: Histogram, is_one_color: np.ndarray) -> np.ndarray:
    """The colours of backgrounds, lines and fills. Unlike a photo's or a gradient's, each is far
    commoner than many, fills much of its box, and outweighs all those a level away."""
    codes, colors, counts = histogram
    in_box = np.repeat(*box_sums(histogram, counts))
    fewest = max(_FEWEST_FLAT, 8 * np.partition(counts, len(counts) // 4)[len(counts) // 4])
    flat = np.flatnonzero(is_one_color & (counts >= fewest) & (5 * counts > in_box) & (codes > 0))
    flat = flat[np.argsort(-counts[flat], kind="stable")[: 4 * _MOST_FLAT]]
    near = np.zeros((len(flat), 1), np.int64)
    for channel, table in enumerate(_NEAR_CODES):
        steps = table[colors[flat, channel, None] + np.arange(3)]
        near = (near[:, :, None] + steps[:, None]).reshape(len(flat), 3 * near.shape[1])
    rows = np.searchsorted(codes, near).clip(max=len(codes) - 1)
    around = np.sum(counts[rows] * (codes[rows] == near), axis=1) - counts[flat]
    return flat[counts[flat] > 2 * around][:_MOST_FLAT]
