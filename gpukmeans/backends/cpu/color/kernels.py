"""The CPU's side of the colour seam."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded, read_only, slabs
from gpukmeans.backends.color.protocol import Clusters, Histogram, Neighbours, Pairs, Usage
from gpukmeans.backends.cpu.color import cells, clusters, cube, dither, table
from gpukmeans.backends.cpu.color.wavefront import in_wavefront
from gpukmeans.parallel import parallel_map, share, thread_count

_TASK_PIXELS = 1 << 19
_PIXELS_PER_CUBE = 1 << 20
_COUNTING_SLOTS = 1 << 18
"""A thread's table stays in its cache: when it fills, it is emptied into a list."""


class CpuColorKernels:
    def histogram(self, pixels: ndarray) -> Histogram:
        n_cubes = len(pixels) // _PIXELS_PER_CUBE if pixels.shape[1] == 3 else 0
        entries = np.concatenate(
            _count_cubes(pixels, n_cubes) if n_cubes else _count_tables(pixels)
        )
        table.interleave(entries)
        entries.sort()
        codes, counts = np.zeros((2, len(entries)), np.int64)
        keys = np.empty(len(entries), np.uint32)
        n = table.add_up(entries, codes, keys, counts)
        return Histogram(codes[:n], keys[:n].view(np.uint8).reshape(-1, 4), counts[:n])

    def cut(self, histogram: Histogram, n_cells: int) -> ndarray:
        n = len(histogram.codes)
        if n <= n_cells or n_cells == 1:
            return np.arange(0, n + 1, 1 if n <= n_cells else n)
        running = np.cumulative_sum(histogram.counts, include_initial=True)
        gains = np.zeros(n, np.int64)
        cells.split(histogram.codes, running, n_cells, np.empty((n, 3), np.int64), gains)
        rows = np.flatnonzero(gains != 0)
        gains = gains[rows]
        last = np.partition(gains, 1 - n_cells)[1 - n_cells]
        chosen = gains > last
        chosen[np.flatnonzero(gains == last)[: n_cells - 1 - np.count_nonzero(chosen)]] = True
        return np.concatenate([[0], rows[chosen] + 1, [n]])

    def pool(self, histogram: Histogram, edges: ndarray) -> tuple[ndarray, ndarray]:
        means, totals = np.empty((len(edges) - 1, 4), np.uint16), np.empty(len(edges) - 1, "f4")
        cells.pool(histogram.colors, histogram.counts, edges, means, totals)
        return means, totals

    def ward(self, given: Clusters, k: int) -> Clusters:
        sheet, n = _sheet(*given), len(given.weights)
        clusters.ward(sheet, k, *np.zeros((2, n), np.float32), np.full(n, -1, np.int32))
        return _clusters(sheet, min(n, k))

    def hartigan(self, given: Clusters, centres: ndarray, n_passes: int) -> tuple[Clusters, float]:
        finer, sheet = _sheet(*given), _sheet(centres, 1.0)
        labels, wishes = np.full((2, finer.shape[1]), -1, np.int32)
        gaps, reaches = np.zeros((2, max(finer.shape[1], sheet.shape[1])), np.float32)
        scratch = labels, np.zeros((len(centres), 5)), gaps, reaches, wishes
        error = clusters.hartigan(finer, len(given.weights), sheet, n_passes, *scratch)
        return _clusters(sheet, len(centres)), error

    def painter(
        self, histogram: Histogram, values: ndarray, channels: int
    ) -> Callable[[ndarray], ndarray]:
        keys = histogram.colors.view(np.uint32)[:, 0]
        if channels == 3 and histogram.counts.sum() >= _PIXELS_PER_CUBE:
            known = np.empty(cube.SIZE, values.dtype)
            known[keys % cube.SIZE] = values
            look_up = partial(cube.look_up, known)
        else:
            known = np.zeros(_slots_for(len(values)), np.uint64)
            table.fill(known, keys, values)
            look_up = partial(table.look_up, known, channels)

        def paint(pixels: ndarray) -> ndarray:
            painted = np.empty(len(pixels), values.dtype)
            parallel_map(lambda rows: look_up(_flat(pixels[rows]), painted[rows]), _tasks(pixels))
            return painted

        return paint

    def usage(
        self, pixels: ndarray, counts: ndarray | None, indices: ndarray, palette: ndarray
    ) -> Usage:
        def add_up(rows: slice) -> Usage:
            used = np.zeros(len(palette), np.int64)
            weights = used[:0] if counts is None else counts[rows]
            given = _flat(pixels[rows]), pixels.shape[1], weights, indices[rows], palette
            return Usage(used, table.usage(*given, used))

        used, errors = zip(*parallel_map(add_up, _tasks(pixels)), strict=True)
        return Usage(np.sum(used, axis=0), sum(errors))

    def pair(self, points: ndarray, labels: ndarray, neighbours: Neighbours) -> Pairs:
        pairs = Pairs(np.empty_like(labels), *np.empty((2, len(labels)), np.float32))
        dither.pair(points, labels, _rings(neighbours), *pairs)
        return pairs

    def diffuser(
        self, points: ndarray, labels: ndarray, neighbours: Neighbours, strength: float
    ) -> Callable[[ndarray], ndarray]:
        spans = self.pair(points, labels, neighbours).spans
        rules = dither.Rules(*np.array(dither.Rules(strength), np.float32))
        known = points, labels, spans, _rings(neighbours), rules
        earlier, indices = np.empty((0, 0), np.uint32), None

        def diffuse(colors: ndarray) -> ndarray:
            nonlocal earlier, indices
            indices = np.empty(colors.shape, labels.dtype) if indices is None else indices.copy()
            errors = np.zeros((2, colors.shape[1] + 2, 4), np.float32)
            # In a recording of a screen, most rows stay as they were.
            changed = (
                np.flatnonzero((colors != earlier).any(axis=1))
                if len(earlier)
                else [0, len(colors)]
            )
            rows = slice(changed[0], changed[-1] + 1) if len(changed) else slice(0, 0)
            tile = partial(
                dither.diffuse, colors[rows], *known, errors, earlier[rows], indices[rows]
            )
            in_wavefront(tile, *colors[rows].shape)
            earlier = earlier if len(earlier) else colors
            return indices

        return diffuse


def _tasks(pixels: ndarray) -> list[slice]:
    """An image of medium size is shared by two threads, and a small one is not worth a second."""
    size = min(max(-(-len(pixels) // 2), _TASK_PIXELS // 4), _TASK_PIXELS)
    return list(slabs(len(pixels), size))


def _count_tables(pixels: ndarray) -> list[ndarray]:
    tasks, channels = _tasks(pixels), pixels.shape[1]
    workers = min(thread_count(), len(tasks)) if len(tasks) > 1 else 1
    n_slots = min(_COUNTING_SLOTS, _slots_for(len(pixels) // 16 + 1))
    capacity = n_slots * 3 // 8
    tables = np.zeros((workers, n_slots), np.uint64)
    free = [capacity] * workers
    parts = []

    def drain(worker: int) -> None:
        entries = np.empty(capacity - free[worker] + 1, np.uint64)
        table.drain(tables[worker], entries)
        parts.append(entries[:-1])
        free[worker] = capacity

    def count(worker: int, task: int) -> None:
        flat = _flat(pixels[tasks[task]])
        while True:
            done, free[worker] = table.count(flat, channels, tables[worker], free[worker])
            flat = flat[done * channels :]
            if not len(flat):
                return
            drain(worker)

    share(count, len(tasks), workers)
    for worker in range(workers):
        drain(worker)
    return parts


def _count_cubes(pixels: ndarray, most: int) -> list[ndarray]:
    tasks, workers = _tasks(pixels), min(thread_count(), most)
    cubes = np.zeros((workers, cube.SIZE), np.uint8)
    carries = np.empty((workers, _TASK_PIXELS), np.uint64)
    parts = []

    def count(worker: int, task: int) -> None:
        n_carries = cube.count(_flat(pixels[tasks[task]]), cubes[worker], carries[worker])
        parts.append(carries[worker, :n_carries].copy())

    def gather(counted: ndarray) -> ndarray:
        entries = np.empty(np.count_nonzero(counted), np.uint64)
        cube.gather(counted, entries)
        return entries

    share(count, len(tasks), workers)
    return parts + parallel_map(gather, cubes)


def _sheet(points: ndarray, weights: ndarray | float) -> ndarray:
    n = len(points)
    sheet = np.empty((5, padded(n, clusters.PADDING)), np.float32)
    sheet[:4, :n], sheet[clusters.LIGHTNESS, :n] = points.T, 1 / weights
    sheet[:, n:] = sheet[:, n - 1, None]  # widens no box
    return sheet


def _clusters(sheet: ndarray, count: int) -> Clusters:
    return Clusters(sheet[:4, :count].T, 1 / sheet[clusters.LIGHTNESS, :count])


def _rings(neighbours: Neighbours) -> dither.Rings:
    points, entries, squared = neighbours
    rings = np.ascontiguousarray(entries.reshape(len(points), -1, dither.RING).swapaxes(0, 1))
    beyond = np.full(rings.shape[:2], np.inf, np.float32)
    beyond[:-1] = squared[:, dither.RING :: dither.RING].T
    columns = np.ascontiguousarray(points.take(rings, axis=0).swapaxes(2, 3))
    return dither.Rings(points, rings, columns, beyond)


def _flat(pixels: ndarray) -> ndarray:
    return read_only(np.ascontiguousarray(pixels).reshape(-1))


def _slots_for(n_keys: int) -> int:
    return 1 << (3 * n_keys).bit_length()
