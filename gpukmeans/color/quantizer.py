"""The pipeline: count colours, fit a palette to their cells, map them, and paint the pixels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.color.protocol import Histogram, Usage
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import host_backend, select_backend
from gpukmeans.color import dither
from gpukmeans.color.cells import Cells, as_rows, count_colors
from gpukmeans.color.formats import palettes
from gpukmeans.color.formats.indexed import Indexed
from gpukmeans.color.mapping import Mapping, nearest_entries
from gpukmeans.color.palette import fewest_entries
from gpukmeans.color.picture import Picture
from gpukmeans.color.quality import fewest_colors, psnr_of, quality_of
from gpukmeans.color.settings import Settings
from gpukmeans.color.spaces import SPACES


def backend_for(stack: Array, settings: Settings) -> Backend:
    # A few operations a pixel: too little to repay starting a GPU for an image on the host.
    return select_backend(settings.backend, stack, math.prod(stack.shape))


def choose_mapping(
    backend: Backend,
    histogram: Histogram,
    settings: Settings,
    given: np.ndarray | None = None,
    is_animated: bool = False,
) -> tuple[Mapping, int]:
    """To a `given` palette or a fitted one, with its quality."""
    cells, space = Cells.of(backend, histogram, settings), SPACES[settings.space]
    if given is None:
        palette, quality = _fit(cells, settings, is_animated)
    elif cells.colors[-1, 3] == 255 > given[:, 3].max():
        raise ValueError("The image has opaque pixels, but the palette has no opaque colour.")
    else:
        lacks_invisible = cells.has_invisible and given[:, 3].min() > 0
        palette = np.pad(given, ((0, int(lacks_invisible)), (0, 0)))
        entries = nearest_entries(host_backend(), cells.colors, palette, space, cells.has_alpha)
        quality = quality_of(cells, palette, entries)

    if given is None and not settings.posterize and len(palette) == histogram.codes.shape[0]:
        labels = backend.asarray(np.arange(len(palette)))
    else:
        labels = nearest_entries(backend, histogram.colors, palette, space, cells.has_alpha)
    mapping = Mapping.of(backend, histogram, palette, labels)
    quality = quality if mapping.usage.error else 100
    return mapping.tidied(backend) if given is None else mapping, quality


def _fit(cells: Cells, settings: Settings, is_animated: bool) -> tuple[np.ndarray, int]:
    fewest, most = fewest_entries(cells), settings.n_colors
    if most < fewest:
        raise ValueError("An image with both opaque and transparent pixels needs 2 colours.")
    if is_animated and most == 256 < len(cells.colors) and not cells.has_invisible:
        most -= 1  # a GIF marks the pixels that stay as they were with the spare index
    return fewest_colors(cells, settings, fewest, most)


class Quantizer:
    """A picture with its palette. Its frames are painted as they are asked for, and not kept."""

    def __init__(self, picture: Picture, settings: Settings, given: np.ndarray | None) -> None:
        self.picture = picture if given is None else picture.in_srgb()
        self._settings = settings
        self.backend = backend = backend_for(self.picture.first_stack, settings)
        with backend.activate():
            self._histogram = count_colors(backend, self.picture.stacks)
            self._mapping, self.quality = choose_mapping(
                backend, self._histogram, settings, given, picture.timing is not None
            )
        self.palette = self._mapping.palette
        self.usage = self._mapping.usage
        """That of the dithered pixels, once they have all been painted."""

    @property
    def psnr(self) -> float:
        return psnr_of(self.usage.error / (6 * 255**2 * float(self.usage.counts.sum())))

    @property
    def shares(self) -> np.ndarray:
        return self.usage.counts / self.usage.counts.sum()

    def colors(self) -> list[dict[str, Any]]:
        return palettes.describe(self.picture.appearance.to_srgb(self.palette), self.shares)

    def indices(self) -> Iterator[Array]:
        """For each stack of frames. Run it with the backend active."""
        backend, mapping, settings = self.backend, self._mapping, self._settings
        known, channels = (backend, self._histogram), self.picture.shape[-1]
        if not (settings.dither and mapping.usage.error):
            yield from map(dither.painter(*known, mapping.labels, channels), self.picture.stacks)
            return
        method = dither.ordered if settings.dither_method == "ordered" else dither.floyd_steinberg
        paint = method(*known, mapping, SPACES[settings.space], channels, float(settings.dither))
        self.usage = Usage(np.zeros(len(self.palette)), 0.0)
        for stack in self.picture.stacks:
            indices = paint(stack)
            flat = backend.xp.reshape(indices, (-1,))
            counts, error = backend.color.usage(as_rows(backend, stack), None, flat, self.palette)
            self.usage = Usage(self.usage.counts + counts, self.usage.error + error)
            yield indices

    def indexed(self) -> Indexed:
        """For a file format to go through once, with the backend active."""
        frames = (frame for stack in self.indices() for frame in self.backend.to_host(stack))
        picture, speed = self.picture, self._settings.speed
        size = picture.shape[1:3]
        return Indexed(self.palette, frames, size, picture.appearance, picture.timing, speed)
