"""The passes over every pixel, on the backend's device: generic code, and its tuned CPU twin.

Pixels are (n, 3) or (n, 4) uint8. Both classes give the same results.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.arrays import Array, read_only, slabs
from gpukmeans.backends.cpu.threads import share, thread_count
from gpukmeans.backends.protocol import Backend
from gpukmeans.color.histogram import Histogram
from gpukmeans.color.kernels import cube, table

_DEVICE_SLAB = 1 << 25
_TASK_PIXELS = 1 << 19
_PIXELS_PER_CUBE = 1 << 20
_COUNTING_SLOTS = 1 << 18
"""A thread's table stays in its cache: when it fills, it is emptied into a list."""


class Tally(NamedTuple):
    """How a palette was used."""

    counts: np.ndarray
    """(k,) pixels for each entry."""
    error: float
    """The sum of squared RGB errors over a black and over a white background, times 255 ** 2."""

    @property
    def mse(self) -> float:
        return self.error / (6 * 255**2 * float(self.counts.sum()))


def open_pixels(backend: Backend, pixels: Array) -> "Pixels":
    flat = backend.xp.reshape(backend.asarray(pixels), (-1, pixels.shape[-1]))
    return (CpuPixels if backend.name == "cpu" else Pixels)(backend, flat)


class Pixels:
    def __init__(self, backend: Backend, pixels: Array) -> None:
        self.backend = backend
        self.pixels = pixels
        self.n_pixels, self.channels = pixels.shape

    def histogram(self) -> Histogram:
        parts = []
        for _, keys in self._keys():
            found = self.backend.xp.unique_counts(keys)
            keys, counts = (self.backend.to_host(part).astype(np.uint64) for part in found)
            parts.append(keys << 32 | counts)
        return Histogram.of_entries(parts)

    def paint(self, histogram: Histogram, values: np.ndarray) -> Array:
        """For each pixel, the value of its colour."""
        backend, xp = self.backend, self.backend.xp
        known = backend.asarray(histogram.keys)
        order = xp.argsort(known)
        known, ordered = xp.take(known, order), xp.take(backend.asarray(values), order)
        painted = xp.empty(self.n_pixels, dtype=ordered.dtype, device=backend.device)
        for rows, keys in self._keys():
            painted[rows] = xp.take(ordered, xp.searchsorted(known, keys))
        return painted

    def tally(self, indices: Array, palette: np.ndarray) -> Tally:
        backend, xp = self.backend, self.backend.xp
        entries = backend.asarray(palette, xp.int32)
        counts, error = np.zeros(len(palette)), 0.0
        for rows in slabs(self.n_pixels, _DEVICE_SLAB // 8):
            used, times = map(backend.to_host, xp.unique_counts(indices[rows]))
            counts[used] += times
            shown = xp.take(entries, xp.astype(indices[rows], xp.int32), axis=0)
            true = xp.astype(self.pixels[rows, :], xp.int32)
            alpha = true[:, 3:] if self.channels == 4 else 255
            on_black = xp.astype(true[:, :3] * alpha - shown[:, :3] * shown[:, 3:], xp.int64)
            on_white = on_black - 255 * (alpha - shown[:, 3:])
            error += float(backend.to_host(xp.sum(on_black**2 + on_white**2)))
        return Tally(counts, error)

    def _keys(self) -> Iterator[tuple[slice, Array]]:
        xp = self.backend.xp
        for rows in slabs(self.n_pixels, _DEVICE_SLAB):
            keys: Any = 0xFF000000 if self.channels == 3 else 0
            for channel in range(self.channels):
                keys = xp.astype(self.pixels[rows, channel], xp.uint32) << 8 * channel | keys
            yield rows, keys if self.channels == 3 else xp.where(keys < 1 << 24, 0, keys)


class CpuPixels(Pixels):
    def __init__(self, backend: Backend, pixels: np.ndarray) -> None:
        super().__init__(backend, np.ascontiguousarray(pixels))
        # An image of medium size is shared by two threads, and a small one is not worth a second.
        size = min(max(-(-self.n_pixels // 2), _TASK_PIXELS // 4), _TASK_PIXELS)
        self._tasks = list(slabs(self.n_pixels, size))
        self._workers = min(thread_count(), len(self._tasks))
        self._n_cubes = self.n_pixels // _PIXELS_PER_CUBE if self.channels == 3 else 0

    def histogram(self) -> Histogram:
        return Histogram.of_entries(self._count_cubes() if self._n_cubes else self._count_tables())

    def _count_tables(self) -> list[np.ndarray]:
        n_slots = min(_COUNTING_SLOTS, _slots_for(self.n_pixels // 16 + 1))
        capacity = n_slots * 3 // 8
        tables = np.zeros((self._workers, n_slots), np.uint64)
        rooms = [capacity] * self._workers
        parts = []

        def drain(worker: int) -> None:
            entries = np.empty(capacity - rooms[worker] + 1, np.uint64)
            table.drain(tables[worker], entries)
            parts.append(entries[:-1])
            rooms[worker] = capacity

        def count(worker: int, task: int) -> None:
            flat = _flat(self.pixels[self._tasks[task]])
            while True:
                done, rooms[worker] = table.count(
                    flat, self.channels, tables[worker], rooms[worker]
                )
                flat = flat[done * self.channels :]
                if not len(flat):
                    return
                drain(worker)

        share(count, len(self._tasks), self._workers)
        for worker in range(self._workers):
            drain(worker)
        return parts

    def _count_cubes(self) -> list[np.ndarray]:
        workers = min(self._workers, self._n_cubes)
        cubes = np.zeros((workers, cube.SIZE), np.uint8)
        carries = np.empty((workers, _TASK_PIXELS), np.uint64)
        parts = []

        def count(worker: int, task: int) -> None:
            flat = _flat(self.pixels[self._tasks[task]])
            parts.append(carries[worker, : cube.count(flat, cubes[worker], carries[worker])].copy())

        def gather(_: int, worker: int) -> None:
            entries = np.empty(np.count_nonzero(cubes[worker]), np.uint64)
            cube.gather(cubes[worker], entries)
            parts.append(entries)

        share(count, len(self._tasks), workers)
        share(gather, workers, workers)
        return parts

    def paint(self, histogram: Histogram, values: np.ndarray) -> np.ndarray:
        if self._n_cubes:
            known = np.empty(cube.SIZE, values.dtype)
            known[histogram.keys % cube.SIZE] = values
        else:
            known = np.zeros(_slots_for(len(values)), np.uint64)
            table.fill(known, histogram.keys, values)
        painted = np.empty(self.n_pixels, values.dtype)

        def look_up(_: int, task: int) -> None:
            rows = self._tasks[task]
            if self._n_cubes:
                cube.look_up(_flat(self.pixels[rows]), known, painted[rows])
            else:
                table.look_up(_flat(self.pixels[rows]), self.channels, known, painted[rows])

        share(look_up, len(self._tasks), self._workers)
        return painted

    def tally(self, indices: np.ndarray, palette: np.ndarray) -> Tally:
        parts = {}

        def add_up(_: int, task: int) -> None:
            rows = self._tasks[task]
            parts[task] = tally_colors(self.pixels[rows], np.empty(0), indices[rows], palette)

        share(add_up, len(self._tasks), self._workers)
        counts, errors = zip(*(parts[task] for task in sorted(parts)), strict=True)
        return Tally(np.sum(counts, axis=0), sum(errors))


def tally_colors(
    colors: np.ndarray, weights: np.ndarray, indices: np.ndarray, palette: np.ndarray
) -> Tally:
    """The tally of host colours that stand for `weights` pixels each; for one if that is empty."""
    counts = np.zeros(len(palette))
    error = table.tally(_flat(colors), colors.shape[1], weights, indices, palette, counts)
    return Tally(counts, error)


def _flat(pixels: np.ndarray) -> np.ndarray:
    return read_only(pixels.reshape(-1))


def _slots_for(n_keys: int) -> int:
    return 1 << (3 * n_keys).bit_length()
