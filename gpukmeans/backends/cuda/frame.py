"""The frame in which the filters see rows: (row - origin) * scale. See rows.cuh."""

import math
from typing import NamedTuple

import numpy as np

from gpukmeans import arrays
from gpukmeans.arrays import Array, padded
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, blocks_for
from gpukmeans.backends.cuda.store import FLOAT64, RowStore
from gpukmeans.backends.exact import ValueRange

FIND_ORIGIN = Kernel("measure.cu", "find_origin")
VALUE_RANGE = Kernel("measure.cu", "value_range")

_ROW_BITS = 12
"""Framed rows are below 2**12, which leaves float16 room for centres eight times as far out."""
_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23}


class FramedRows(NamedTuple):
    data: Array
    origin: Array
    n: int
    d: int
    kind: int
    scale: float

    def part(self, rows: slice) -> "FramedRows":
        return self._replace(data=self.data[rows], n=rows.stop - rows.start)


class Frame:
    """The frame and the value range of a store's rows, from one pass over them."""

    def __init__(self, gpu: Gpu, store: RowStore) -> None:
        self._kind = store.kind
        self._origin = gpu.empty(
            padded(store.shape[1], 32), "f8" if store.kind == FLOAT64 else "f4"
        )
        self.scale = 1.0
        found = gpu.empty(3, np.uint64)
        # Errors grow with distance from the origin, so no far row may move it: it is a median.
        grid = 1, blocks_for(len(self._origin), THREADS // 32)
        gpu.launch(FIND_ORIGIN, grid, self.rows(store.spread()), self._origin, found)
        for _, data in store.chunks():
            stripes, grid = stripe(gpu, *data.shape)
            gpu.launch(VALUE_RANGE, grid, self.rows(data), stripes, found)
        bits = arrays.to_host(found).copy()
        bits[1:2] = -bits[1:2]
        largest, smallest, spread = bits.view(np.float64).tolist()

        if "float" in store.given:
            epsilon = _EPSILONS.get(store.given, 2.0**-52)
            self.value_range = ValueRange.of_floats(largest, smallest, epsilon)
        else:
            self.value_range = ValueRange(largest, 1.0)
        # The caps keep float32's flushed subnormals, and scale squared, within `tiny`.
        cap = 500 if store.dtype == np.float64 else 72
        exponent = _ROW_BITS - math.frexp(spread or largest)[1]
        self.scale = math.ldexp(1.0, min(exponent, cap) if spread else min(exponent, cap, 0))

    def rows(self, data: Array) -> FramedRows:
        return FramedRows(data, self._origin, data.shape[0], data.shape[1], self._kind, self.scale)

    @property
    def tiny(self) -> np.float32:
        """In the frame: what underflow can add to the error of a score or a deciding distance."""
        return np.float32(2.0**-50 + 1e-300 * self.scale**2)


def stripe(gpu: Gpu, n: int, d: int) -> tuple[int, tuple[int, int]]:
    """The stripes and the grid for a kernel that uses `for_each_share` (measure.cu)."""
    stripes = max(1, min(blocks_for(n, 8), 8 * gpu.processors * THREADS // d))
    return stripes, (1, blocks_for(stripes * d, THREADS))
