"""Giving each distinct colour its nearest palette entry."""

from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.color.protocol import Histogram, Usage
from gpukmeans.backends.protocol import Backend
from gpukmeans.color.spaces import Space

_BARRIER = 512.0
"""Four times its square is more than any squared distance between colours."""


def nearest_entries(
    backend: Backend, colors: Array, palette: np.ndarray, space: Space, has_alpha: bool
) -> Array:
    """For (n, 4) levels on the backend. Opaque colours choose among opaque entries."""
    xp, is_opaque = backend.xp, palette[:, 3] == 255
    has_alpha = has_alpha or not is_opaque.all()
    columns, centres = space.columns(colors, has_alpha), space.columns(palette, has_alpha)
    if has_alpha:
        # On a fifth axis, a translucent colour lies halfway between the two kinds of entry.
        columns.append(xp.astype(colors[:, 3] == 255, xp.float32) * _BARRIER)
        centres.append(np.where(is_opaque, _BARRIER, -_BARRIER))
    block = backend.open(xp.stack(columns, axis=1), None)
    return block.assign(backend.asarray(np.stack(centres, axis=1, dtype=np.float64)))


class Mapping(NamedTuple):
    palette: np.ndarray
    """(k, 4) uint8"""
    labels: Array
    """The entry for each colour of the histogram: on its device, in the smallest unsigned type."""
    usage: Usage

    @classmethod
    def of(
        cls, backend: Backend, histogram: Histogram, palette: np.ndarray, labels: Array
    ) -> "Mapping":
        labels = backend.xp.astype(labels, getattr(backend.xp, _index_type(len(palette)).name))
        usage = backend.color.usage(histogram.colors, histogram.counts, labels, palette)
        return cls(palette, labels, usage)

    def tidied(self, backend: Backend) -> "Mapping":
        """Without unused entries; the most transparent first, which shortens a PNG; then by
        brightness, which helps the formats that predict an index from its neighbours."""
        xp, used = backend.xp, np.flatnonzero(self.usage.counts)
        palette = self.palette[used]
        order = used[np.lexsort((palette[:, :3] @ [299, 587, 114], palette[:, 3]))]
        places = np.zeros(len(self.palette), _index_type(len(order)))
        places[order] = np.arange(len(order))
        labels = xp.take(backend.asarray(places), xp.astype(self.labels, xp.int32))
        usage = self.usage._replace(counts=self.usage.counts[order])
        return Mapping(self.palette[order], labels, usage)


def _index_type(k: int) -> np.dtype:
    return np.min_scalar_type(k - 1)
