"""A block of dense rows on the CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import Array, ColumnRows, as_bits, dtype_name, padded, read_only, to_host
from gpukmeans.backends.cpu.assigner import NO_DRIFT, Assigner
from gpukmeans.backends.cpu.cluster_moments import cluster_moments
from gpukmeans.backends.cpu.columns import Columns, readable
from gpukmeans.backends.cpu.cross import PANEL, as_panels, fill_pairwise
from gpukmeans.backends.cpu.distance import (
    add_moments,
    assign_directly,
    fill_lengths,
    fill_rows,
    find_value_range,
    own_distances,
    pass_cycles,
)
from gpukmeans.backends.cpu.distance_sums import distance_sums
from gpukmeans.backends.cpu.encoding import Frame
from gpukmeans.backends.cpu.plusplus import plusplus
from gpukmeans.backends.cpu.scaled import Scaled
from gpukmeans.backends.cpu.shortlists import descend, nearest_centres
from gpukmeans.backends.cpu.simd_rows import BFLOAT, HALF
from gpukmeans.backends.cpu.small_descent import descend_small, is_small
from gpukmeans.backends.cpu.state import CpuBlockState
from gpukmeans.backends.cpu.sums import Sums
from gpukmeans.backends.cpu.sweep import GAIN_ROWS, Rows
from gpukmeans.backends.dtypes import CONVERT_CELLS, kernel_dtype
from gpukmeans.backends.exact import LimbSplit, ValueRange
from gpukmeans.backends.protocol import Descent, Memberships, Neighbours, Shortlists
from gpukmeans.lazy import cached_property
from gpukmeans.parallel import Plan

_FEW_ROWS, _LITTLE_WORK = 8, 400_000
"""Up to either, measuring every distance is quicker than setting up the filter."""
_MOMENT_CELLS = 1 << 18

_NO_FLOATS = np.empty(0, np.float32)
_NO_SUMS = Sums(np.empty((0, 0, 0)), np.empty(0), np.empty(0, np.int32))


def usual(array: ndarray) -> ndarray:
    """Contiguous and writable: each other kind of array would be compiled for anew."""
    return array if array.flags.carray else np.array(array, order="C")


def _for_kernels(X: ndarray) -> ndarray:
    dtype = kernel_dtype(X.dtype, X.size)
    if X.size <= CONVERT_CELLS or dtype != X.dtype:
        X = np.ascontiguousarray(X, dtype)
    elif X.dtype in (np.bool_, np.float16):
        X = X.view(np.uint8 if X.dtype == np.bool_ else HALF)
    return read_only(X)


class CpuBlock:
    def __init__(self, X: ndarray, weights: ndarray | None) -> None:
        self.weights = weights
        self._original, self._dtype = X, X.dtype
        self.values: Any = _for_kernels(X)
        self.kernel_weights = read_only(
            np.ascontiguousarray(np.empty(0) if weights is None else weights)
        )
        """Like `values`, as the kernels take them. Empty if every row counts once."""
        self._doubts: dict[int, float] = {}
        """What descents have learnt of each filter, for a `Scorer`."""
        self._cycles_per_row = pass_cycles(X.shape[1])

    def value_range(self) -> ValueRange:
        return self._value_range

    def assume(self, value_range: ValueRange) -> None:
        self._value_range = value_range

    @cached_property
    def _value_range(self) -> ValueRange:
        found = []
        cut, count, cells_each = self._pieces()
        Plan.of(count, cells_each / 2).run(
            lambda _, start, stop: found.append(find_value_range(cut(slice(start, stop))))
        )
        sizes = np.array(found)
        largest, smallest = float(sizes[:, 0].max()), float(sizes[:, 1].min())
        dtype = self._dtype
        if dtype.kind != "f":
            return ValueRange(largest, 1.0)
        return ValueRange.of_floats(largest, smallest, max(float(np.finfo(dtype).eps), 2.0**-52))

    def _pieces(self) -> tuple[Callable[[slice], Any], int, int]:
        """How to cut out a range of the values, the length of that range, and the values a step."""
        X = self.values
        if X.flags.forc:  # one long row wastes no lanes
            return lambda cells: np.atleast_2d(X.ravel(order="K")[cells]), X.size, 1
        return X.__getitem__, *X.shape

    def take(self, indices: ndarray) -> ndarray:
        X = self._original
        return X.take(indices, axis=0) if X.flags.c_contiguous else X[indices]

    def _dense(self) -> ndarray:
        return self._original

    def moments(self, anchor: ndarray, reach: float) -> ndarray:
        n, d = self.values.shape
        anchor = usual(anchor[None, :])
        # Fixed runs of rows, so that the sum does not depend on the threads.
        size = max(_MOMENT_CELLS // (d + 8), 256)
        parts = np.zeros((-(-n // size), d + 10))

        def task(_: int, start: int, stop: int) -> None:
            for part in range(start, stop):
                rows = part * size, min((part + 1) * size, n)
                sums = np.zeros(d + 10)
                add_moments(self.values, self.kernel_weights, *rows, anchor, reach, sums)
                parts[part] = sums

        Plan.of(len(parts), 2 * self._cycles_per_row * min(n, size)).run(task)
        sums = parts.sum(axis=0)
        return np.concatenate([sums[:d], sums[-2:]])

    def _frame(self, centres: ndarray) -> Frame:
        return Frame.around(centres.reshape(-1, centres.shape[-1]), self._value_range.largest)

    def _assigner(self, centres: ndarray, frame: Frame) -> Assigner:
        return Assigner(self.values, self.kernel_weights, centres.shape[-2], frame)

    def assign(self, centres: ndarray) -> ndarray:
        n, d = self.values.shape
        if n > _FEW_ROWS and n * len(centres) * (d + 24) > _LITTLE_WORK * (1 + d / 400):
            return self.filtered_labels(centres, self._frame(centres))[0]
        labels = np.empty(n, np.int32)
        assign_directly(self.values, usual(centres), labels)
        return labels

    def filtered_labels(self, centres: ndarray, frame: Frame) -> tuple[ndarray, bool]:
        """And whether every row fits the frame, without which the labels mean nothing."""
        n, assigner = self.values.shape[0], self._assigner(centres, frame)
        labels = np.empty(padded(n, GAIN_ROWS), np.int32)
        rows = Rows(labels, _NO_FLOATS, _NO_FLOATS, _NO_SUMS.rounders)
        return labels[:n], assigner.sweep(usual(centres), NO_DRIFT, rows, lambda _: _NO_SUMS) == n

    def distances(self, centres: ndarray, labels: ndarray, rows: slice) -> ndarray:
        return own_distances(self.values, usual(centres), usual(labels), first=rows.start)

    def pairwise(self, centres: ndarray, dtype: Any) -> ndarray:
        (n, d), k = self.values.shape, len(centres)
        panels, result = as_panels(centres, PANEL), np.empty((n, k), dtype)

        def task(_: int, start: int, stop: int) -> None:
            fill_pairwise(self.values, start, stop, panels, np.zeros((16, padded(d, 8))), result)

        Plan.of(n, len(panels) * (d + 20)).run(task)
        return result

    def nearest_centres(
        self, centres: ndarray, count: int, shortlists: Shortlists | None = None
    ) -> Neighbours:
        return nearest_centres(self.values, self._frame(centres), usual(centres), count, shortlists)

    def descend(
        self,
        limb_split: LimbSplit,
        centres: ndarray,
        shortlists: Shortlists,
        steps: int,
        hartigan: bool,
    ) -> Descent:
        listed, job = shortlists.rows, (limb_split, centres, shortlists, steps, hartigan)
        if is_small(len(listed), centres.shape[1], shortlists.centres.shape[1]):
            weights = None if self.weights is None else self.weights.take(listed)
            return descend_small(self.take(listed), weights, *job)
        return descend(self.values, self.kernel_weights, self._frame(centres), self._doubts, *job)

    def cluster_moments(self, labels: ndarray, anchors: ndarray, shifts: ndarray) -> ndarray:
        return cluster_moments(self.values, self.kernel_weights, usual(labels), anchors, shifts)

    def distance_sums(self, members: Memberships, rows: slice) -> ndarray:
        return distance_sums(self.values, *members, rows)

    def start_lloyd(self, limb_split: LimbSplit, centres: ndarray) -> CpuBlockState:
        assigner = self._assigner(centres, self._frame(centres))
        return CpuBlockState(assigner, self.values.shape[0], limb_split, centres)

    def plusplus(self, first: ndarray, uniforms: ndarray) -> ndarray:
        return plusplus(self._dense(), self.weights, first, uniforms)

    def scaled(self, factors: ndarray, axis: int, is_float32: bool) -> Scaled | ndarray:
        """For a small input, a copy is quicker than compiling every kernel again."""
        rows = Scaled.of(self.values, factors, axis, is_float32)
        if math.prod(rows.shape) > CONVERT_CELLS // 2:
            return rows
        return DecodedBlock(rows, rows.dtype, None).take(np.arange(rows.shape[0]))

    def squared_lengths(self) -> ndarray:
        (n, d), result = self.values.shape, np.empty(self.values.shape[0])
        width = max(1 << (d - 1).bit_length(), 16)
        Plan.of(n, self._cycles_per_row).run(
            lambda _, start, stop: fill_lengths(
                self.values, start, np.zeros(width), result[start:stop]
            )
        )
        return result


class DecodedBlock(CpuBlock):
    """Rows that only the kernels can read: `Scaled`, `Columns` or `BFLOAT`.

    `dtype` holds their values, and `owner` their memory.
    """

    def __init__(
        self, X: Any, dtype: np.dtype, weights: ndarray | None, owner: object = None
    ) -> None:
        super().__init__(np.empty((0, X.shape[1]), np.float32), weights)
        self.values, self._dtype, self._owner = X, dtype, owner

    def _pieces(self) -> tuple[Callable[[slice], Any], int, int]:
        X = self.values
        return super()._pieces() if isinstance(X, ndarray) else (X.part, *X.shape)

    def take(self, indices: ndarray) -> ndarray:
        dtype = np.float32 if np.can_cast(self._dtype, np.float32) else np.float64
        rows = np.empty((len(indices), self.values.shape[1]), dtype)
        fill_rows(self.values, np.require(indices, np.int64, ["C", "W"]), rows)
        return rows.astype(self._dtype, copy=False)

    def _dense(self) -> ndarray:
        return self.take(np.arange(self.values.shape[0]))


def open_block(X: Array, weights: ndarray | None) -> CpuBlock:
    if isinstance(X, Scaled):
        return DecodedBlock(X, X.dtype, weights)
    if isinstance(X, ColumnRows):
        columns = [*map(readable, X.columns)]
        return DecodedBlock(Columns.of(columns), X.dtype, weights, columns)
    if dtype_name(X) == "bfloat16" and math.prod(X.shape) > CONVERT_CELLS:
        bits = read_only(to_host(as_bits(X)).view(BFLOAT))
        return DecodedBlock(bits, np.dtype(np.float32), weights)
    return CpuBlock(to_host(X), weights)
