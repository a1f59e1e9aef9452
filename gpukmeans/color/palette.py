"""Choosing a palette: weighted k-means on an image's distinct colours.

Cells of colour space stand in for the colours at first. Ward's method merges a few of them into
centres, in turns with the engine's Lloyd loop, which then goes on with finer cells. Its last run
is on the colours themselves, with centres that may rest only on 8-bit colours.

Many palettes have almost the same squared error. The cells lean a little towards what the eye
sees, which picks a good-looking one. The last run minimises the plain error.
"""

from typing import Any

import numpy as np

from gpukmeans.algorithms.empty import Refill
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend, Means
from gpukmeans.backends.select import select_backend
from gpukmeans.color.histogram import Histogram
from gpukmeans.color.kernels import cells
from gpukmeans.color.mapping import Mapping, map_colors
from gpukmeans.color.spaces import Space
from gpukmeans.sources.memory import MemorySource

_NEARLY_OPAQUE = 252
"""Beside opaque pixels, ones with this alpha get no entries of their own."""
_GAP = 2048.0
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
    rounding: Any = _Rounding(backend, rows)
    first = backend.asarray(rows.rounded(_fit_cells(rows, k))[None])
    runs = lloyd(MemorySource(rounding, rows.points, rows.weights), first, 4, 0.0, Refill())
    palette = rows.colors_at(backend.to_host(runs.centres[0, ...]))
    if histogram.has_alpha:  # a translucent colour may now take an opaque entry after all
        return map_colors(backend, histogram, palette, space)
    return Mapping.of(histogram, palette, backend.to_host(runs.tracking.labels(0)))


def _fit_cells(rows: "_Rows", k: int) -> np.ndarray:
    """Centres for the colours. On the host: there are too few cells to keep a GPU busy."""
    host = select_backend("cpu", rows.points, 0)
    starts = rows.cut(min(len(rows.weights), 4096 + 64 * k))
    emphasis = np.eye(rows.points.shape[1])
    emphasis[:3, :3] = rows.space.emphasis

    def cells_as_seen(count: int) -> tuple[np.ndarray, np.ndarray]:
        means, weights = rows.pool(starts[:count])
        return (means @ emphasis).astype(np.float32), np.rint(weights**_CROWDING)

    coarse = MemorySource(host, *cells_as_seen(1024 + 24 * k))
    # Among few centres one in the wrong place costs much, and another attempt costs little.
    sizes = [k + min(128 + 3 * k + 50 * attempt, 4096) for attempt in range(3 if k <= 64 else 1)]
    attempts = [_descend(coarse, *cells_as_seen(size), k) for size in sizes]
    _, centres = min(attempts, key=lambda attempt: attempt[0])
    fine = MemorySource(host, *cells_as_seen(len(starts)))
    return lloyd(fine, centres[None], 15, 1e-3 * k, Refill()).centres[0] @ np.linalg.inv(emphasis)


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

    def pool(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means and weights of the cells that begin at `starts`."""
        means = np.empty((len(starts), self.points.shape[1]), np.float32)
        totals = np.empty(len(starts))
        edges = np.append(np.sort(starts), len(self.codes))
        cells.pool(self.points, self.weights, edges, means, totals)
        return means, totals


class _Rounding:
    """A backend whose means are rounded to 8-bit colours. Lloyd's loop on it ends at a palette
    that is still optimal after rounding."""

    poll_interval = 1

    def __init__(self, backend: Backend, rows: _Rows) -> None:
        self._backend, self._rows = backend, rows

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def means(self, sums: Array, centres: Array, single: bool) -> Means:
        backend = self._backend
        means = backend.means(sums, centres, single)
        moved = backend.asarray(self._rows.rounded(backend.to_host(means.centres[0, ...]))[None])
        return means._replace(
            centres=moved, shift=backend.xp.sum((moved - centres) ** 2, axis=(1, 2))
        )


def _descend(
    source: MemorySource, centres: np.ndarray, weights: np.ndarray, k: int
) -> tuple[float, np.ndarray]:
    """Inertia and k centres. Merging in steps lets the others settle before each next choice."""
    for surplus, n_iter in ((1.5, 2), (1.25, 2), (1.1, 2), (1, 6)):
        centres = _ward(centres, weights, min(len(centres), round(surplus * k)))
        runs = lloyd(source, centres[None], n_iter, 0.0, Refill())
        centres, weights = runs.centres[0], np.maximum(runs.weights[0], 1.0)
    return runs.tracking.inertia(0, centres), centres


def _ward(means: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    n, d = means.shape
    table = np.zeros((6, n), np.float32)
    table[:d], table[4] = means.T, 1 / weights
    table[5] = table[3] > _GAP
    cells.merge(table, k, *np.zeros((2, n), np.float32), np.full(n, -1, np.int32))
    return table[:d, :k].T.astype(np.float64, order="C")
