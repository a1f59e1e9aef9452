"""Finding each row's nearest centre with the tensor-core filter. halves.cuh derives its bound.

Each stage hands on only what it cannot decide, so data that float16 cannot tell apart costs a
float32 pass, not a float64 one:

    propose -> doubts -> shortlist -> decide_doubts
          `-> leftovers <------------'  -> tiled
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array, padded, slabs
from gpukmeans.backends.cuda.frame import Frame, FramedRows
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, blocks_for, lanes_for
from gpukmeans.backends.cuda.search import (
    Centres,
    Labelling,
    RowSubset,
    TiledSearch,
    sorting_bytes,
    span_for,
)

HALVE_ROWS = Kernel("halves.cu", "halve_rows")
HALVE_CENTRES = Kernel("halves.cu", "halve_centres")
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

    def fill(self, gpu: Gpu, rows: FramedRows) -> "HalfRows":
        halves, lanes = self._replace(n=rows.n), lanes_for(rows.d)
        gpu.launch(HALVE_ROWS, (1, blocks_for(rows.n * lanes, THREADS)), rows, halves, lanes)
        return halves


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

    Adding 8 products to a float32 sum truncates at most 10 times at its last place. The 24 cover
    the index in a floor's last four bits, and the rounding of its start and of the ceiling.
    """
    return (1.25 * padded(d, 16) + 24) * 2.0**-23


class TensorSearch(TiledSearch):
    def __init__(
        self, gpu: Gpu, frame: Frame, shape: tuple[int, ...], slab_rows: int, kept: HalfRows | None
    ) -> None:
        """`kept` is the float16 copy of all rows; without it, each slab is rounded on each pass."""
        runs, k, d = shape
        super().__init__(gpu, frame, runs, k, d)
        self._slab_rows = slab_rows
        self._kept = kept
        self._scratch = None if kept else HalfRows.allocate(gpu, slab_rows, d)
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

    def prepare(self, rows: FramedRows, exact: Array, active: Array | None) -> Centres:
        centres = super().prepare(rows, exact, active)
        halves = self._centres
        grid = self.runs, blocks_for(halves.padded, THREADS // 32)
        self.gpu.launch(HALVE_CENTRES, grid, rows, centres, halves, halves.values.shape[2])
        return centres

    def relabel(self, rows: FramedRows, centres: Centres, labelling: Labelling) -> None:
        for slab in slabs(rows.n, self._slab_rows):
            some = rows.part(slab)
            if self._scratch:
                halves = self._scratch.fill(self.gpu, some)
            else:
                assert self._kept
                halves = self._kept.part(slab)
            if labelling.change is None:
                self._label(some, halves, centres, labelling.from_row(slab.start))
            else:
                self._label(some, halves, centres, Labelling(self._proposed, some.n))
                self._move(some, centres, labelling.from_row(slab.start))

    def _label(self, rows: FramedRows, halves: HalfRows, centres: Centres, out: Labelling) -> None:
        gpu, doubts = self.gpu, self.doubts
        down, across, held = self._warps
        block = {"threads": 32 * down * across, "shared": self._warps.shared_bytes(rows.d)}
        inputs = halves, centres, self._centres, doubts
        self._counts.fill(0)
        grid = self.runs, blocks_for(rows.n, _SIDE * down)
        gpu.launch(PROPOSE, grid, *inputs, out.labels, out.stride, across, held, **block)
        grid = self.runs, blocks_for(doubts.capacity, _SIDE * down)
        gpu.launch(SHORTLIST, grid, *inputs, across, held, **block)
        grid = self.runs, blocks_for(4 * doubts.capacity, THREADS)
        gpu.launch(DECIDE_DOUBTS, grid, rows, centres, doubts, out.labels, out.stride)
        self.relabel_chosen(rows, centres, out, RowSubset(doubts.leftovers, doubts.leftover_counts))

    def _move(self, rows: FramedRows, centres: Centres, labelling: Labelling) -> None:
        span = span_for(self.gpu, 2 * self.runs * rows.n, 8192)
        grid = self.runs, blocks_for(rows.n, span)
        args = rows, labelling, centres.active, self._proposed, span
        self.gpu.launch(MOVE_ROWS, grid, *args, threads=_MOVE_THREADS, shared=sorting_bytes(span))
