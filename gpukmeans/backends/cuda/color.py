"""The GPU's side of the colour seam: the launchers of color.cu."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.array_api.color import ArrayApiColorKernels
from gpukmeans.backends.color import morton
from gpukmeans.backends.color.protocol import Histogram, Usage
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, blocks_for
from gpukmeans.backends.protocol import Backend

COUNT = Kernel("color.cu", "count_colors")
LIST = Kernel("color.cu", "list_colors")
GAINS = Kernel("color.cu", "split_gains")
POOL = Kernel("color.cu", "pool_colors")
FILL = Kernel("color.cu", "fill_cube")
PAINT = Kernel("color.cu", "paint_pixels")
USAGE = Kernel("color.cu", "palette_usage")
_PLACES = (1 << 24) + 1


class Pixels(NamedTuple):
    levels: Array
    n: int
    channels: int


class Numbers(NamedTuple):
    at: Array
    width: int


class CudaColorKernels(ArrayApiColorKernels):
    def __init__(self, backend: Backend, gpu: Gpu) -> None:
        super().__init__(backend)
        self._gpu = gpu

    def _launch(self, kernel: Kernel, n_threads: int, *args: Any) -> None:
        self._gpu.launch(kernel, (1, blocks_for(n_threads, THREADS)), *args)

    def histogram(self, pixels: Array) -> Histogram:
        gpu, (n_pixels, channels) = self._gpu, pixels.shape
        cube, listed = gpu.zeros(_PLACES, np.uint32), gpu.zeros(2, np.uint64)
        entries = gpu.empty(n_pixels if channels == 4 else min(n_pixels, _PLACES), np.uint64)
        self._launch(COUNT, n_pixels, self._pixels(pixels), cube, entries, listed)
        n, has_repeats = self.backend.to_host(listed).tolist()
        found = Histogram(
            gpu.empty(n, np.int64), gpu.empty((n, 4), np.uint8), gpu.empty(n, np.int64)
        )
        self._launch(LIST, n, self.xp.sort(entries[:n]), n, cube, found)
        return morton.joined(self.xp, found) if has_repeats else found

    def split_gains(self, histogram: Histogram) -> Array:
        n, through = len(histogram.codes), self.xp.cumsum(histogram.counts)
        gains = self._gpu.empty(n - 1, np.int64)
        self._launch(GAINS, n, histogram.codes, through, n, morton.ALWAYS, gains)
        return gains

    def pool(self, histogram: Histogram, edges: Array) -> tuple[Array, Array]:
        n = len(edges) - 1
        means, totals = self._gpu.empty((n, 4), np.uint16), self._gpu.empty(n, np.float32)
        self._launch(POOL, 32 * n, histogram, edges, n, means, totals)
        return means, totals

    def painter(
        self, histogram: Histogram, values: Array, channels: int
    ) -> Callable[[Array], Array]:
        cube = self._gpu.empty(_PLACES, values.dtype)
        known = histogram, len(values), _numbers(values), _numbers(cube)
        self._launch(FILL, len(values), *known)

        def paint(pixels: Array) -> Array:
            painted = self._gpu.empty(len(pixels), values.dtype)
            self._launch(PAINT, len(pixels), self._pixels(pixels), *known, _numbers(painted))
            return painted

        return paint

    def usage(
        self, pixels: Array, counts: Array | None, indices: Array, palette: np.ndarray
    ) -> Usage:
        sums = self._gpu.zeros(len(palette) + 1, np.float64)
        given = self._pixels(pixels), counts, _numbers(indices), self.backend.asarray(palette)
        self._launch(USAGE, len(pixels), *given, len(palette), sums)
        found = self.backend.to_host(sums)
        return Usage(found[:-1].astype(np.int64), float(found[-1]))

    def _pixels(self, pixels: Array) -> Pixels:
        return Pixels(self._gpu.dense(pixels, np.uint8), *pixels.shape)


def _numbers(values: Array) -> Numbers:
    return Numbers(values, values.dtype.itemsize)
