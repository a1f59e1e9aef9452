"""Manhattan distances and medians on a GPU. A step is two launches."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.array_api.manhattan import ArrayApiManhattanBlock
from gpukmeans.backends.cuda import pairs, seeding
from gpukmeans.backends.cuda.frame import FramedRows
from gpukmeans.backends.cuda.gpu import (
    PHASES_BYTES,
    THREADS,
    Gpu,
    Kernel,
    Launch,
    blocks_for,
    lanes_for,
)
from gpukmeans.backends.cuda.out_of_memory import retry_on_out_of_memory
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import BlockState, Memberships, Step

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.block import CudaBlock

LABELS = Kernel("pairs.cu", "manhattan_labels")
MEDIANS = Kernel("medians.cu", "medians")

_KEY_BITS = (16, 24, 16, 32, 64)
"""For each of `store.KINDS`."""
_COUNTS_BYTES = 1 << 26
"""Digits are as wide as their counts allow within this."""


class Selection(NamedTuple):
    """See medians.cu."""

    labels: Array
    weights: Array | None
    stale: Array
    census: Array
    counts: Array
    prefixes: Array
    targets: Array
    medians: Array
    totals: Array
    runs: int
    k: int
    digit_bits: int
    key_bits: int


class CudaManhattanBlock(ArrayApiManhattanBlock):
    _stored: "CudaBlock"

    def __init__(self, stored: "CudaBlock") -> None:
        super().__init__(stored.backend, stored, (stored.n_rows, stored.n_features))
        self.blocks = stored.blocks

    @retry_on_out_of_memory
    def assign(self, centres: Array) -> Array:
        stored, gpu = self._stored, self._stored.gpu
        labels, centres = gpu.empty(self.n_rows, np.int32), gpu.dense(centres[None], np.float64)
        for part, data in stored.store.chunks():
            _bind_labels(gpu, stored.frame.rows(data), centres, None, labels[part], None)()
        return labels

    @retry_on_out_of_memory
    def distances(self, centres: Array, labels: Array, rows: slice) -> Array:
        return self._stored.measure(centres, labels, rows, True)

    @retry_on_out_of_memory
    def pairwise(self, centres: Array, dtype: Any) -> Array:
        return pairs.pairwise(self._stored, centres, dtype, True)

    def to_points(self, points: Array, rows: slice) -> Array:
        some = self._stored.backend.open(self._stored.store[rows, :], None)
        return pairs.pairwise(some, points, np.float64, True).T

    @retry_on_out_of_memory
    def distance_sums(self, members: Memberships, rows: slice) -> Array:
        if not self._stored.store.is_resident:
            return super().distance_sums(members, rows)
        return pairs.distance_sums(self._stored, members, rows, True)

    @retry_on_out_of_memory
    def plusplus(self, first: Array, uniforms: Array) -> Array:
        if not self._stored.store.is_resident:
            return super().plusplus(first, uniforms)
        return seeding.plusplus(self._stored, first, uniforms, True)

    @retry_on_out_of_memory
    def start_lloyd(self, limb_split: LimbSplit, centres: Array) -> BlockState:
        if not self._stored.store.is_resident:
            return super().start_lloyd(limb_split, centres)
        return CudaMedianState(self._stored, centres)


class CudaMedianState:
    """Assigns every row at every step, and finds the medians of the clusters whose rows changed."""

    def __init__(self, block: "CudaBlock", centres: Array) -> None:
        gpu, rows, (runs, k, d) = block.gpu, block.resident_rows(), centres.shape
        cells = runs * k * d
        bits = next((bits for bits in (8, 4) if 16 * cells << bits <= _COUNTS_BYTES), 2)
        sizes = np.array([runs * k, 2 * runs * k, 2 * cells << bits, cells, runs * k, runs])
        zeros, stops = gpu.zeros(int(sizes.sum()), np.uint64), sizes.cumsum()
        stale, census, counts, *floats = (
            zeros[a:b] for a, b in zip(stops - sizes, stops, strict=True)
        )
        medians, totals, gain = (part.view(np.float64) for part in floats)
        self.labels = gpu.empty((runs, rows.n), np.int32)
        gpu.bind_fill(self.labels, 0xFF)()
        self._stale = stale.view(np.int32)
        prefixes, targets = gpu.empty((2, 2, cells), np.uint64)
        arrays = self.labels, block.weights, self._stale, census, counts, prefixes, targets
        selection = Selection(*arrays, medians, totals, runs, k, bits, _KEY_BITS[rows.kind])
        lanes, blocks = lanes_for(d), 3 * gpu.processors
        tasks = [min(blocks, blocks_for(items, THREADS)) for items in (rows.n * lanes, cells)]
        args = rows, selection, *tasks, lanes, block.backend.reducer.counters()
        self._select = gpu.bind(MEDIANS, (1, max(tasks)), *args, shared=PHASES_BYTES)
        self._step = Step(totals.reshape(runs, 1, k, 1), gain, medians.reshape(centres.shape))
        self._gpu, self._rows = gpu, rows
        self._centres = self._active = None

    def step(self, centres: Array, active: Array) -> Step:
        if centres is not self._centres or active is not self._active:
            self._centres = self._gpu.dense(centres, np.float64)
            self._active = self._gpu.dense(active, np.bool_)
            arrays = self._centres, self._active, self.labels, self._stale
            self._label = _bind_labels(self._gpu, self._rows, *arrays)
        self._label()
        self._select()
        return self._step


def _bind_labels(
    gpu: Gpu, rows: FramedRows, centres: Array, active: Array, labels: Array, stale: Array
) -> Launch:
    (runs, k, _), blocks = centres.shape, blocks_for(rows.n, pairs.SIDE)
    args = rows, centres, active, k, labels, stale
    return gpu.bind(LABELS, (runs, blocks), *args, shared=pairs.TILES_BYTES)
