"""The colour kernels in plain array code: the oracle for the tuned ones, and their base class."""

import math
from collections.abc import Callable

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.color import morton
from gpukmeans.backends.color.protocol import (
    APART,
    CANDIDATES,
    Clusters,
    Histogram,
    Neighbours,
    Pairs,
    Usage,
)
from gpukmeans.backends.protocol import Backend

_SLAB_PIXELS = 1 << 22


class ArrayApiColorKernels:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.xp = backend, backend.xp

    def histogram(self, pixels: Array) -> Histogram:
        xp, parts = self.xp, []
        shifts = self.backend.asarray(np.arange(0, 32, 8))
        for rows in slabs(pixels.shape[0], _SLAB_PIXELS):
            keys = sum(xp.astype(pixels[rows, c], xp.int64) << 8 * c for c in range(3))
            alpha = xp.astype(pixels[rows, 3], xp.int64) if pixels.shape[1] == 4 else 255
            keys = keys + (alpha << 24)
            keys, counts = xp.unique_counts(xp.where(keys < 1 << 24, 0, keys))
            colors = xp.astype(keys[:, None] >> shifts & 255, xp.uint8)
            parts.append(
                Histogram(morton.codes_of(xp, colors), colors, xp.astype(counts, xp.int64))
            )
        return morton.joined(xp, *parts)

    def split_gains(self, histogram: Histogram) -> Array:
        return morton.split_gains(self.xp, histogram)

    def cut(self, histogram: Histogram, n_cells: int) -> Array:
        xp, n = self.xp, histogram.codes.shape[0]
        ends = self.backend.asarray(np.array([0, n]))
        if n == 1:
            return ends
        chosen = xp.argsort(-self.split_gains(histogram), stable=True)[: min(n_cells, n) - 1]
        return xp.sort(xp.concat([ends, chosen + 1]))

    def pool(self, histogram: Histogram, edges: Array) -> tuple[Array, Array]:
        xp = self.xp

        def sums(terms: Array) -> Array:
            running = xp.take(xp.cumulative_sum(terms, axis=0, include_initial=True), edges, axis=0)
            return running[1:, ...] - running[:-1, ...]

        colors, counts = xp.astype(histogram.colors, xp.int64), histogram.counts[:, None]
        cover = counts * colors[:, 3:]
        levels, cover, counts = sums(cover * colors[:, :3]), sums(cover), sums(counts)
        means = [256 * levels // xp.where(cover == 0, 1, cover), 256 * cover // counts]
        return xp.astype(xp.concat(means, axis=1), xp.uint16), xp.astype(counts[:, 0], xp.float32)

    def _distances(self, points: Array, others: Array) -> Array:
        squared = self.xp.sum((points[:, None, :] - others) ** 2, axis=2)
        return self.xp.where(squared < APART**2, squared, 1e30)

    def ward(self, clusters: Clusters, k: int) -> Clusters:
        xp = self.xp
        points, weights = (xp.astype(part, xp.float64) for part in clusters)
        while (n := weights.shape[0]) > k:
            numbers = self.backend.asarray(np.arange(n))
            costs = self._distances(points, points) / (1 / weights[:, None] + 1 / weights)
            kept, gone = divmod(
                int(xp.argmin(xp.where(numbers[:, None] < numbers, costs, math.inf))), n
            )
            weights[kept] += weights[gone]
            points[kept, :] += (points[gone, :] - points[kept, :]) * weights[gone] / weights[kept]
            points, weights = points[numbers != gone], weights[numbers != gone]
        return Clusters(xp.astype(points, xp.float32), xp.astype(weights, xp.float32))

    def hartigan(self, cells: Clusters, centres: Array, n_passes: int) -> tuple[Clusters, float]:
        xp = self.xp
        points, weights, centres = (xp.astype(part, xp.float64) for part in (*cells, centres))
        numbers = self.backend.asarray(np.arange(centres.shape[0]))
        nearest = xp.argmin(self._distances(points, centres), axis=1)
        members = xp.where(nearest[:, None] == numbers, weights[:, None], 0.0)

        def means() -> tuple[Array, Array]:
            """A cluster without a cell stays where it is, with a weight of 1."""
            masses = xp.sum(members, axis=0)
            is_empty, masses = masses == 0, xp.where(masses == 0, 1.0, masses)
            return xp.where(
                is_empty[:, None], centres, members.T @ points / masses[:, None]
            ), masses

        centres, masses = means()
        for cell in [*range(weights.shape[0])] * n_passes:
            own = members[cell, :]
            # Staying costs what joining the rest of the cluster would. A last cell stays for free.
            sizes = xp.where(own > 0, masses - own, masses + weights[cell])
            distances = self._distances(points[cell : cell + 1, :], centres)[0, :]
            costs = distances * masses / xp.where(sizes > 0, sizes, math.inf)
            if float(own[best := int(xp.argmin(costs))]) == 0:
                members[cell, :] = xp.where(numbers == best, weights[cell], 0.0)
                centres, masses = means()
        error = float(xp.sum(members * self._distances(points, centres)))
        return Clusters(xp.astype(centres, xp.float32), xp.astype(masses, xp.float32)), error

    def painter(
        self, histogram: Histogram, values: Array, channels: int
    ) -> Callable[[Array], Array]:
        xp = self.xp

        def paint(pixels: Array) -> Array:
            parts = slabs(pixels.shape[0], _SLAB_PIXELS)
            codes = (morton.codes_of(xp, pixels[rows, :]) for rows in parts)
            return xp.concat([xp.take(values, xp.searchsorted(histogram.codes, c)) for c in codes])

        return paint

    def usage(
        self, pixels: Array, counts: Array | None, indices: Array, palette: np.ndarray
    ) -> Usage:
        backend, xp = self.backend, self.xp
        entries = backend.asarray(palette.astype(np.int64))
        bounds = backend.asarray(np.arange(len(palette) + 1))
        used, error = np.zeros(len(palette), np.int64), 0.0
        for rows in slabs(pixels.shape[0], _SLAB_PIXELS):
            chosen, true = xp.astype(indices[rows], xp.int64), xp.astype(pixels[rows, :], xp.int64)
            weights = xp.ones_like(chosen) if counts is None else counts[rows]
            order = xp.argsort(chosen)
            running = xp.cumulative_sum(xp.take(weights, order), include_initial=True)
            ends = xp.take(running, xp.searchsorted(xp.take(chosen, order), bounds))
            used += np.diff(backend.to_host(ends))
            shown = xp.take(entries, chosen, axis=0)
            alpha = true[:, 3:] if pixels.shape[1] == 4 else 255
            on_black = true[:, :3] * alpha - shown[:, :3] * shown[:, 3:]
            on_white = on_black - 255 * (alpha - shown[:, 3:])
            errors = xp.astype(xp.sum(on_black**2 + on_white**2, axis=1), xp.float64)
            error += float(xp.sum(errors * xp.astype(weights, xp.float64)))
        return Usage(used, error)

    def pair(self, points: Array, labels: Array, neighbours: Neighbours) -> Pairs:
        xp, parts = self.xp, []
        entries = neighbours.entries[:, :CANDIDATES]
        around = xp.take(neighbours.points, xp.reshape(entries, (-1,)), axis=0)
        offsets = xp.reshape(around, (*entries.shape, 4)) - neighbours.points[:, None, :]
        squared = sum(offsets[..., axis] * offsets[..., axis] for axis in range(4))
        for rows in slabs(points.shape[0], _SLAB_PIXELS // CANDIDATES):
            homes = xp.astype(labels[rows], xp.int32)
            misses = points[rows, :] - xp.take(neighbours.points, homes, axis=0)
            own, lengths = xp.take(offsets, homes, axis=0), xp.take(squared, homes, axis=0)
            along = sum(own[..., axis] * misses[:, axis : axis + 1] for axis in range(4))
            mixes = along / (lengths + 1e-6)
            best = xp.argmax(mixes, axis=1, keepdims=True)
            columns = xp.astype(xp.take(entries, homes, axis=0), labels.dtype), mixes, lengths
            parts.append([xp.take_along_axis(column, best, axis=1)[:, 0] for column in columns])
        partners, mixes, lengths = (xp.concat(column) for column in zip(*parts, strict=True))
        return Pairs(partners, mixes, xp.sqrt(lengths))
