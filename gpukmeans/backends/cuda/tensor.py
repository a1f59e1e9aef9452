"""Finding each row's nearest centre with the tensor-core filter. halves.cuh derives its bound.

Each stage hands on only what it cannot decide, so data that float16 cannot tell apart costs a
float32 pass, not a float64 one:

    propose -> doubts -> shortlist -> decide_doubts
          `-> leftovers <------------'  -> tiled
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array, padded, slabs
from gpukmeans.backends.cuda.frame import Frame, FramedRows
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, Launch, Reducer, blocks_for, lanes_for
from gpukmeans.backends.cuda.search import (
    Centres,
    Labelling,
    RowSubset,
    TiledSearch,
    blocks_to_split,
    sorting_bytes,
    span_for,
)

HALVE_ROWS = Kernel("halves.cu", "halve_rows")
PREPARE_HALVES = Kernel("halves.cu", "prepare_halves")
PROPOSE = Kernel("tensor.cu", "propose")
SHORTLIST = Kernel("tensor.cu", "shortlist")
DECIDE_DOUBTS = Kernel("halves.cu", "decide_doubts")
MOVE_ROWS = Kernel("halves.cu", "move_rows")

OLDEST_CAPABILITY = 80
MOST_FEATURES = 1 << 14
"""Beyond this, the bound on the tensor cores' truncation leaves few rows decided."""
MOST_SLAB_ROWS = 1 << 24

_SLICE = 32
_STAGES = 3
_SIDE = 64
_SLOTS = 16
_MOVE_THREADS = 512


class HalfRows(NamedTuple):
    values: Array
    sizes: Array
    n: int
    pitch: int

    @classmethod
    def allocate(cls, gpu: Gpu, n: int, d: int) -> "HalfRows":
        pitch = padded(d, _SLICE)
        return cls(gpu.empty((n, pitch), np.uint16), gpu.empty(n, np.float32), n, pitch)

    @staticmethod
    def row_bytes(d: int) -> int:
        return 2 * padded(d, _SLICE) + 4

    def part(self, rows: slice) -> "HalfRows":
        return HalfRows(self.values[rows], self.sizes[rows], rows.stop - rows.start, self.pitch)

    def bind_rounding(self, gpu: Gpu, rows: FramedRows) -> Launch:
        lanes = lanes_for(rows.d)
        return gpu.bind(HALVE_ROWS, (1, blocks_for(rows.n * lanes, THREADS)), rows, self, lanes)


class HalfCentres(NamedTuple):
    values: Array
    terms: Array
    widths: Array
    padded: int
    error: float
    noise: np.float32


class Doubts(NamedTuple):
    counts: Array
    rows: Array
    ceilings: Array
    lengths: Array
    shortlists: Array
    capacity: int
    leftover_counts: Array
    leftovers: Array


class WarpGrid(NamedTuple):
    """How a block's warps, of 64 rows by 64 centres each, are laid out."""

    down: int
    across: int
    held: bool
    """Whether the rows stay in shared memory while the centres pass."""

    @classmethod
    def choose(cls, gpu: Gpu, k: int, d: int) -> "WarpGrid":
        if k <= _SIDE:
            return cls(4, 1, False)
        # Two blocks on a processor take turns at the tensor cores and at tracking minima.
        held = cls(2, 2, True)
        if held.shared_bytes(d) <= gpu.shared_limit // 2:
            return held
        # Both sides stream from the L2 cache, which only a larger tile keeps from being the limit.
        return cls(2, 4 if k > 2 * _SIDE else 2, False)

    def shared_bytes(self, d: int) -> int:
        row_slices = blocks_for(d, _SLICE) if self.held else _STAGES
        rows = _SIDE * self.down * (4 + 2 * _SLICE * row_slices)
        return rows + _SIDE * self.across * _STAGES * (8 + 2 * _SLICE)


def accumulation_error(d: int) -> float:
    """The most that a floor moves on the way through the tensor cores, relative to its terms.

    Adding 8 products to a float32 sum truncates at most 10 times at its last place. The 24 are a
    margin for the rounding of a floor's start and of the ceiling.
    """
    return (1.25 * padded(d, 16) + 24) * 2.0**-23


class TensorSearch(TiledSearch):
    def __init__(
        self,
        gpu: Gpu,
        reducer: Reducer,
        frame: Frame,
        shape: tuple[int, ...],
        slab_rows: int,
        kept: HalfRows | None,
    ) -> None:
        """`kept` is the float16 copy of all rows; without it, each slab is rounded on each pass."""
        runs, k, d = shape
        super().__init__(gpu, reducer, frame, shape)
        self._slab_rows = slab_rows
        self._is_kept = kept is not None
        self._halves = kept or HalfRows.allocate(gpu, slab_rows, d)
        self._warps = WarpGrid.choose(gpu, k, d)
        padded_k = padded(k, _SIDE * self._warps.across)
        self._centres = HalfCentres(
            values=gpu.empty((runs, padded_k, padded(d, _SLICE)), np.uint16),
            terms=gpu.empty((runs, padded_k, 2), np.float32),
            widths=gpu.empty((runs, padded_k), np.float32),
            padded=padded_k,
            error=accumulation_error(d),
            noise=np.float32((d + 2) * 2.0**-50),
        )
        capacity = blocks_for(slab_rows, 4)
        self._counts = gpu.empty((2, runs), np.int32)
        self._proposed = gpu.empty((runs, slab_rows), np.int32)
        self.doubts = Doubts(
            counts=self._counts[0],
            rows=gpu.empty((runs, capacity), np.int32),
            ceilings=gpu.empty((runs, capacity), np.float32),
            lengths=gpu.empty((runs, capacity), np.int32),
            shortlists=gpu.empty((runs, capacity, _SLOTS), np.int32),
            capacity=capacity,
            leftover_counts=self._counts[1],
            leftovers=gpu.empty((runs, slab_rows), np.int32),
        )

    def _prepare(self, rows: FramedRows, centres: Centres) -> Launch:
        grid = self.runs, blocks_for(self._centres.padded, THREADS // 32)
        args = rows, centres, self._centres, self._halves.pitch, self.doubts
        return self.gpu.bind(PREPARE_HALVES, grid, *args)

    def _relabel(
        self, rows: FramedRows, centres: Centres, labelling: Labelling, first_row: int
    ) -> Iterator[Launch]:
        for slab in slabs(rows.n, self._slab_rows):
            some, out = rows.part(slab), labelling.from_row(slab.start)
            if first_row + slab.start:
                yield self.gpu.bind_fill(self._counts, 0)
            halves = self._halves.part(slab if self._is_kept else slice(0, some.n))
            if not self._is_kept:
                yield halves.bind_rounding(self.gpu, some)
            if out.change is None:
                yield from self._label(some, halves, centres, out)
            else:
                yield from self._label(some, halves, centres, Labelling(self._proposed, some.n))
                yield self._move(some, centres, out)

    def _label(
        self, rows: FramedRows, halves: HalfRows, centres: Centres, out: Labelling
    ) -> Iterator[Launch]:
        gpu, doubts = self.gpu, self.doubts
        down, across, held = self._warps
        block = {"threads": 32 * down * across, "shared": self._warps.shared_bytes(rows.d)}
        inputs = halves, centres, self._centres, doubts
        grid = self.runs, blocks_for(rows.n, _SIDE * down)
        yield gpu.bind(PROPOSE, grid, *inputs, out.labels, out.stride, across, held, **block)
        spans = blocks_for(doubts.capacity, _SIDE * down)
        sharing = blocks_to_split(gpu, self.runs, self._centres.padded // (_SIDE * across), spans)
        grid = self.runs, max(spans, sharing)
        yield gpu.bind(SHORTLIST, grid, *inputs, across, held, sharing, **block)
        grid = self.runs, blocks_for(4 * doubts.capacity, THREADS)
        yield gpu.bind(DECIDE_DOUBTS, grid, rows, centres, doubts, out.labels, out.stride)
        yield self._label_subset(
            rows, centres, out, RowSubset(doubts.leftovers, doubts.leftover_counts)
        )

    def _move(self, rows: FramedRows, centres: Centres, labelling: Labelling) -> Launch:
        span = span_for(self.gpu, 2 * self.runs * rows.n, 8192)
        grid = self.runs, blocks_for(rows.n, span)
        args = rows, labelling, centres.active, self._proposed, span
        return self.gpu.bind(
            MOVE_ROWS, grid, *args, threads=_MOVE_THREADS, shared=sorting_bytes(span)
        )
