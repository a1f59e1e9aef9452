"""Giving each distinct colour its nearest palette entry."""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.protocol import Backend
from gpukmeans.color.histogram import Histogram
from gpukmeans.color.pixels import Tally, tally_colors
from gpukmeans.color.spaces import Space


class Mapping(NamedTuple):
    """All on the host."""

    palette: np.ndarray
    """(k, 4) uint8"""
    labels: np.ndarray
    """The entry for each colour of the histogram: in the smallest type that holds it."""
    tally: Tally

    @classmethod
    def of(cls, histogram: Histogram, palette: np.ndarray, labels: np.ndarray) -> "Mapping":
        labels = labels.astype(_index_type(len(palette)))
        return cls(
            palette, labels, tally_colors(histogram.colors, histogram.counts, labels, palette)
        )

    @classmethod
    def exact(cls, histogram: Histogram) -> "Mapping":
        """An entry for each colour. Hidden colour may be private, so the invisible entry is black,
        unless the visible ones are one colour at several alphas: then it is that colour."""
        palette = histogram.colors.copy()
        if palette[0, 3] == 0 and len(palette) > 2 and np.all(palette[1:, :3] == palette[-1, :3]):
            palette[0, :3] = palette[-1, :3]
        return cls(palette, np.arange(len(palette)), Tally(histogram.counts, 0.0))

    def tidied(self) -> "Mapping":
        """Without unused entries; the most transparent first, which shortens a PNG; then by
        brightness, which helps the formats that predict an index from its neighbours."""
        used = np.flatnonzero(self.tally.counts)
        palette = self.palette[used]
        order = used[np.lexsort((palette[:, :3] @ [299, 587, 114], palette[:, 3]))]
        places = np.zeros(len(self.palette), _index_type(len(order)))
        places[order] = np.arange(len(order))
        tally = self.tally._replace(counts=self.tally.counts[order])
        return Mapping(self.palette[order], places.take(self.labels), tally)


def map_colors(
    backend: Backend, histogram: Histogram, palette: np.ndarray, space: Space
) -> Mapping:
    """Opaque colours choose among opaque entries. An invisible entry is added if one is needed."""
    colors = histogram.colors
    if colors[0, 3] == 0 and palette[:, 3].min() > 0:
        palette = np.vstack([palette, colors[:1]])
    opaque_entries = np.flatnonzero(palette[:, 3] == 255)
    labels = np.empty(len(colors), np.int32)

    def assign(rows: np.ndarray | slice, entries: np.ndarray, with_alpha: bool) -> None:
        points = space.points(colors[rows], with_alpha)
        if not len(points):
            return
        if not len(entries):
            raise ValueError("The image has opaque pixels, but the palette has no opaque colour.")
        centres = space.points(palette[entries], with_alpha).astype(np.float64)
        nearest = backend.open(points, None).assign(backend.asarray(centres))
        labels[rows] = entries.take(backend.to_host(nearest))

    if histogram.has_alpha:
        assign(colors[:, 3] == 255, opaque_entries, False)
        assign(colors[:, 3] < 255, np.arange(len(palette)), True)
    else:
        assign(slice(None), opaque_entries, False)
    return Mapping.of(histogram, palette, labels)


def _index_type(k: int) -> type[np.unsignedinteger]:
    return np.uint8 if k <= 1 << 8 else np.uint16 if k <= 1 << 16 else np.uint32
