"""Choosing a palette: weighted k-means on the cells of an image's colours.

Ward's method merges a few coarse cells into clusters, in turns with Hartigan's, which then goes on
with all cells. The engine's Lloyd loop finishes, with centres that may rest only on 8-bit colours.
It all runs on the host, as there are too few cells to keep a GPU busy.

Many palettes have almost the same squared error. The first stages lean a little towards what the
eye sees, which picks a good-looking one. Lloyd's loop minimises the plain error.
"""

from operator import itemgetter

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.objective import Objective
from gpukmeans.backends.color.protocol import APART, Clusters
from gpukmeans.backends.protocol import Means, UpdateRule
from gpukmeans.backends.select import host_backend, host_color_kernels
from gpukmeans.color.cells import Cells
from gpukmeans.color.settings import Settings
from gpukmeans.color.spaces import SPACES
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source

_NEARLY_OPAQUE = 251.5
"""Beside opaque pixels, ones with more alpha than this get no entries of their own."""
_GAP = 2 * APART
"""Added to the alpha coordinate of opaque colours: no translucent colour is then near one."""
_PIN = 1024.0
"""The invisible colour weighs this many times all others, so its centre rounds to alpha 0."""


def fewest_entries(cells: Cells) -> int:
    """2 if opaque and transparent colours each need an entry, else 1."""
    alphas = cells.colors[:, 3]
    return 1 + bool(alphas.max() == 255 and alphas.min() < _NEARLY_OPAQUE)


def fit_palette(cells: Cells, k: int, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """At most k colours as (k, 4) uint8, and each cell's entry. k is at least `fewest_entries`."""
    colors = cells.histogram.colors
    if len(colors) <= k:
        palette = posterized(colors, settings.posterize)
        # Hidden colour may be private, so the invisible entry is black, unless the visible ones are
        # one colour at several alphas: then it is that colour.
        if cells.has_invisible and len(colors) > 2 and np.all(palette[1:, :3] == palette[-1, :3]):
            palette[0, :3] = palette[-1, :3]
        return palette, np.arange(len(palette))

    objective = _EightBit(cells, settings)
    points, weights = objective.points(cells.colors), cells.histogram.counts.astype(np.float64)
    prized = cells.prized  # the more entries there are, the less it costs to give them one
    weights[prized] *= max(k / 8, 1)
    if cells.has_invisible:
        weights[0] = _PIN * weights.sum()
    first = objective.rounded(_cluster(cells, objective, Clusters(points, weights), k, settings))
    source = MemorySource(host_backend(), points, weights)
    n_steps = max(round(4 * settings.effort**2), 1)
    runs = lloyd(source, first[None], n_steps, 0.0, Relocation(), objective=objective)
    palette = objective.colors(runs.centres[0])
    labels = runs.state.labels(0)
    entries = labels[prized]
    leads = 2 * weights[prized] > runs.weights[0, entries]
    palette[entries[leads]] = objective.colors(points[prized[leads]])
    return palette, labels


def posterized(colors: np.ndarray, bits: int) -> np.ndarray:
    """The nearest colours whose low `bits` repeat their high ones, as a shallow display shows."""
    top = 255 >> bits
    high = np.rint(colors * (top / 255)).astype(np.uint8)
    return high << bits | high >> 8 - 2 * bits if bits else high


def _cluster(
    cells: Cells, objective: "_EightBit", fine: Clusters, k: int, settings: Settings
) -> np.ndarray:
    kernels, space = host_color_kernels(), SPACES[settings.space]
    histogram = cells.histogram._replace(counts=np.minimum(fine.weights, 2**40).astype(np.int64))
    stretch = np.eye(4, dtype=np.float32)
    stretch[:3, :3] = space.emphasis
    moments = np.multiply(fine.points.T, fine.weights, order="C")

    def as_seen(count: int) -> Clusters:
        points, weights = fine
        if count < len(weights):
            starts = kernels.cut(histogram, count)[:-1]
            weights = np.add.reduceat(weights, starts)
            points = objective.apart((np.add.reduceat(moments, starts, axis=1) / weights).T)
        return Clusters(points @ stretch, weights**space.crowding)

    def attempt(size: int) -> tuple[Clusters, float]:
        # Merging in steps lets the others settle before each next choice.
        clusters = as_seen(size)
        for surplus, n_passes in ((1.5, 2), (1.25, 2), (1.1, 2), (1, 4)):
            clusters = kernels.ward(clusters, round(surplus * k))
            clusters, error = kernels.hartigan(coarse, clusters.points, n_passes)
        return clusters, error

    coarse = as_seen(round((1024 + 24 * k) * settings.effort))
    # Among few centres one in the wrong place costs much, and another attempt costs little.
    n_attempts = max(round((3 if k <= 64 else 1) * settings.effort**2), 1)
    sizes = [k + min(64 + 3 * k + 50 * number, 4096) for number in range(n_attempts)]
    best, _ = min(map(attempt, sizes), key=itemgetter(1))
    best, _ = kernels.hartigan(as_seen(len(fine.weights)), best.points, round(8 * settings.effort))
    return best.points @ np.linalg.inv(stretch)


class _EightBit(Objective):
    """k-means whose centres are rounded to 8-bit colours, so that the palette is still optimal
    after rounding. Opaque colours stand apart, and so keep opaque centres."""

    def __init__(self, cells: Cells, settings: Settings) -> None:
        self._space, self._bits = SPACES[settings.space], settings.posterize
        self._has_gap = cells.has_alpha and cells.colors[-1, 3] == 255
        self._opaque = self._space.points(np.array([[0, 0, 0, _NEARLY_OPAQUE], [0, 0, 0, 255]]))[
            :, 3
        ]

    def points(self, colors: np.ndarray) -> np.ndarray:
        return self.apart(self._space.points(colors))

    def apart(self, points: np.ndarray) -> np.ndarray:
        """Move the points that are nearly opaque, or beyond, to the far side of the gap."""
        if self._has_gap:
            points[points[:, 3] > self._opaque[0], 3] = self._opaque[1] + _GAP
        return points

    def colors(self, points: np.ndarray) -> np.ndarray:
        return posterized(self._space.colors(points), self._bits)  # which clips the gap away

    def rounded(self, points: np.ndarray) -> np.ndarray:
        return self.points(self.colors(points)).astype(np.float64)

    def update_rule(self, source: Source) -> UpdateRule:
        return UpdateRule("mean", source.is_float32, self._round_means)

    def _round_means(self, centres: np.ndarray, means: Means) -> Means:
        moved = self.rounded(means.centres[0])[None]
        return means._replace(centres=moved, shift=np.sum((moved - centres) ** 2, axis=(1, 2)))
