"""What a backend computes for colour quantization.

Pixels are (n, 3) or (n, 4) uint8, and a palette is (k, 4) uint8 on the host. Other arrays are on
the backend's device. Every backend gives the same bits, except in `ward` and `hartigan`.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpukmeans.arrays import Array

COUNT_BITS = 30
"""A Morton code and a count of this many bits fill 64, so that one sort orders both."""
APART = 1024.0
"""`ward` and `hartigan` never join points that are further apart than this."""
CANDIDATES = 16
"""How many of an entry's nearest entries `pair` chooses among."""


class Histogram(NamedTuple):
    """Distinct colours in Morton order. All invisible pixels count as (0, 0, 0, 0)."""

    codes: Array
    """(n,) int64, ascending: see `morton`."""
    colors: Array
    """(n, 4) uint8"""
    counts: Array
    """(n,) int64"""


class Usage(NamedTuple):
    """How a palette was used, on the host."""

    counts: np.ndarray
    """(k,) pixels for each entry."""
    error: float
    """The sum of squared RGB errors over a black and over a white background, times 255 ** 2."""


class Clusters(NamedTuple):
    """Weighted points: cells of colour space, or the means of groups of them."""

    points: Array
    """(n, 4) float32"""
    weights: Array
    """(n,) float32"""


class Neighbours(NamedTuple):
    """For each of k palette entries, those that it may be dithered with, itself first.

    m is a multiple of `CANDIDATES`. Places left over hold the entry itself, infinitely far away.
    """

    points: Array
    """(k, 4) float32: the entries."""
    entries: Array
    """(k, m) int32"""
    squared: Array
    """(k, m) float32 squared distances, ascending."""


class Pairs(NamedTuple):
    """Each colour as a mix of its nearest entry and a second one."""

    partners: Array
    """(n,) entries"""
    mixes: Array
    """(n,) float32: how far the colour has come towards its partner, from 0 to 0.5."""
    spans: Array
    """(n,) float32: the distance between the two entries."""


class ColorKernels(Protocol):
    def histogram(self, pixels: Array) -> Histogram:
        """Of fewer than 2 ** `COUNT_BITS` pixels."""

    def cut(self, histogram: Histogram, n_cells: int) -> Array:
        """The (n_cells + 1,) int64 rows between which the cells lie, for at most n cells.

        The codes form a binary tree of boxes. The boxes with the greatest `morton.split_gains` are
        halved, the first among equals. A box has less gain than its parent, so cells are boxes.
        """

    def pool(self, histogram: Histogram, edges: Array) -> tuple[Array, Array]:
        """Each cell's (4,) uint16 mean colour in 256ths of a level, rounded down, and its float32
        count. Red, green and blue are weighted by alpha."""

    def ward(self, clusters: Clusters, k: int) -> Clusters:
        """Merge the pair that adds the least squared error, until at most k clusters remain."""

    def hartigan(self, cells: Clusters, centres: Array, n_passes: int) -> tuple[Clusters, float]:
        """Give each cell its nearest centre, and then move single cells while that lowers the
        squared error, allowing for how both means move. Returns the clusters and that error."""

    def painter(
        self, histogram: Histogram, values: Array, channels: int
    ) -> Callable[[Array], Array]:
        """A function that gives each pixel its colour's value, of up to 32 unsigned bits."""

    def usage(
        self, pixels: Array, counts: Array | None, indices: Array, palette: np.ndarray
    ) -> Usage:
        """Of pixels that stand for `counts` pixels each, or for one."""

    def pair(self, points: Array, labels: Array, neighbours: Neighbours) -> Pairs:
        """For (n, 4) float32 points, the entry that each has come furthest towards from its own.

        That is a close entry in the right direction. One better in line may be far, and so grainy.
        """


class HostColorKernels(ColorKernels, Protocol):
    def diffuser(
        self, points: Array, labels: Array, neighbours: Neighbours, strength: float
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Floyd-Steinberg dithering. Each pixel waits for the last, so only the host has it.

        The function turns a frame of (height, width) uint32 rows of `points` into entries. A pixel
        that has hardly changed since the frames before keeps its entry. It writes to the frames.
        """
