"""Choosing a palette: weighted k-means on an image's distinct colours.

Cells of colour space stand in for the colours at first. Ward's method merges a few of them into
clusters, in turns with Hartigan's, which then goes on with finer cells. The engine's Lloyd loop
finishes on the colours themselves, with centres that may rest only on 8-bit colours.

Many palettes have almost the same squared error. The cells lean a little towards what the eye
sees, which picks a good-looking one. Lloyd's loop minimises the plain error.
"""

from functools import partial
from operator import itemgetter

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.objective import Objective
from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend, Means, UpdateRule
from gpukmeans.color.histogram import Histogram
from gpukmeans.color.kernels import cells
from gpukmeans.color.kernels.clusters import APART, LIGHTNESS
from gpukmeans.color.mapping import Mapping, map_colors
from gpukmeans.color.sheet import Sheet
from gpukmeans.color.spaces import Space
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source

_NEARLY_OPAQUE = 252
"""Beside opaque pixels, ones with this alpha get no entries of their own."""
_GAP = 2 * APART
"""Added to the alpha coordinate of opaque colours: no translucent colour is then near one."""
_PIN = 1024.0
"""The invisible colour weighs this many times all others, so its centre rounds to alpha 0."""
_CROWDING = 1.125
"""The power of a cell's weight. Heavy cells are smooth areas, where errors show as bands."""


def fewest_entries(histogram: Histogram) -> int:
    """2 if opaque and transparent colours each need an entry, else 1."""
    alphas = histogram.colors[:, 3]
    return 1 + (histogram.has_alpha and alphas.max() == 255 and alphas.min() < _NEARLY_OPAQUE)


def fit_palette(backend: Backend, histogram: Histogram, k: int, space: Space) -> Mapping:
    """k is at least `fewest_entries`, and below the number of colours."""
    rows = _Rows(histogram, space)
    source = MemorySource(backend, rows.points, rows.weights)
    first = backend.asarray(rows.rounded(_fit_cells(rows, k))[None])
    runs = lloyd(source, first, 4, 0.0, Relocation(), objective=_Rounding(rows))
    palette = rows.colors_at(backend.to_host(runs.centres[0, ...]))
    if histogram.has_alpha:  # a translucent colour may now take an opaque entry after all
        return map_colors(backend, histogram, palette, space)
    return Mapping.of(histogram, palette, backend.to_host(runs.state.labels(0)))


def _fit_cells(rows: "_Rows", k: int) -> np.ndarray:
    """Centres for the colours. On the host: there are too few cells to keep a GPU busy."""
    starts = rows.cut(min(len(rows.weights), 4096 + 64 * k))
    emphasis = rows.space.emphasis.astype(np.float32)

    def cells_as_seen(count: int) -> Sheet:
        sheet = rows.pool(starts[:count])
        sheet.columns[:3] = emphasis @ sheet.columns[:3]
        sheet.columns[LIGHTNESS] **= _CROWDING
        return sheet

    def attempt(size: int) -> tuple[float, Sheet]:
        # Merging in steps lets the others settle before each next choice.
        clusters = cells_as_seen(size)
        for surplus, n_passes in ((1.5, 2), (1.25, 2), (1.1, 2), (1, 4)):
            clusters.merge(round(surplus * k))
            error = clusters.settle(coarse, n_passes)
        return error, clusters

    coarse = cells_as_seen(1024 + 24 * k)
    # Among few centres one in the wrong place costs much, and another attempt costs little.
    sizes = [k + min(64 + 3 * k + 50 * number, 4096) for number in range(3 if k <= 64 else 1)]
    _, clusters = min(map(attempt, sizes), key=itemgetter(0))
    clusters.settle(cells_as_seen(len(starts)), 8)
    clusters.columns[:3] = np.linalg.inv(emphasis) @ clusters.columns[:3]
    return clusters.columns[: rows.points.shape[1], :k].T.astype(np.float64)


class _Rows:
    """A histogram as weighted points, arranged so that k-means respects alpha 0 and 255."""

    def __init__(self, histogram: Histogram, space: Space) -> None:
        colors, self.codes, self.weights = histogram.colors, histogram.codes, histogram.counts
        self.space = space
        self._with_alpha = histogram.has_alpha
        self._first_opaque = 0
        if self._with_alpha:
            if colors[0, 3] == 0:
                self.weights = np.append(_PIN * self.weights.sum(), self.weights[1:])
            if colors[:, 3].max() == 255:
                is_opaque = colors[:, 3] >= _NEARLY_OPAQUE
                order = np.argsort(is_opaque, kind="stable")
                colors, self.codes = colors.take(order, axis=0), self.codes[order]
                self.weights = self.weights[order]
                self._first_opaque = int(np.count_nonzero(~is_opaque))
                colors[self._first_opaque :, 3] = 255
        self.n_groups = 2 if self._first_opaque else 1
        self.points = self.points_of(colors)

    def points_of(self, colors: np.ndarray) -> np.ndarray:
        points = self.space.points(colors, self._with_alpha)
        if self.n_groups == 2:
            points[colors[:, 3] == 255, 3] += _GAP
        return points

    def colors_at(self, points: np.ndarray) -> np.ndarray:
        return self.space.colors(points)  # which clips the gap away

    def rounded(self, points: np.ndarray) -> np.ndarray:
        return self.points_of(self.colors_at(points)).astype(np.float64)

    def cut(self, n_cells: int) -> np.ndarray:
        """Each cell's first row, in an order whose every beginning is also a good cut."""
        starts, stops = np.zeros((2, n_cells), np.int64)
        stops[: self.n_groups] = len(self.codes)
        if self.n_groups == 2:
            stops[0] = starts[1] = self._first_opaque
        running = np.cumulative_sum(self.weights, include_initial=True)
        cells.cut(self.codes, running, starts, stops, np.empty(n_cells), self.n_groups)
        return starts

    def pool(self, starts: np.ndarray) -> Sheet:
        """The cells that begin at `starts`."""
        return Sheet(self.points, self.weights, np.append(np.sort(starts), len(self.codes)))


class _Rounding(Objective):
    """Means rounded to 8-bit colours, so that the palette is still optimal after rounding."""

    def __init__(self, rows: _Rows) -> None:
        self._rows = rows

    def update_rule(self, source: Source) -> UpdateRule:
        return UpdateRule("mean", source.is_float32, partial(self._round, source.backend))

    def _round(self, backend: Backend, centres: Array, means: Means) -> Means:
        moved = backend.asarray(self._rows.rounded(backend.to_host(means.centres[0, ...]))[None])
        shift = backend.xp.sum((moved - centres) ** 2, axis=(1, 2))
        return means._replace(centres=moved, shift=shift)
