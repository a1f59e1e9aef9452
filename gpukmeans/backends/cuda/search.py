"""Finding each row's nearest centre with a float32 filter, and relabelling in the same pass."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array, padded
from gpukmeans.backends.cuda.frame import Frame, FramedRows
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, Launch, Reducer, blocks_for

PREPARE = Kernel("update.cu", "prepare_singles")
TILED = Kernel("tiled.cu", "tiled")
TILED_LABELS = Kernel("tiled.cu", "tiled_labels")

MOST_FEATURES = 1 << 20
"""Beyond this, rounding errors in a float32 sum no longer add up linearly."""

_TILE_ROWS = 128
_TILE_CENTRES = 64
_TILES_BYTES = (_TILE_ROWS + 2 * _TILE_CENTRES) * 9 * 16
_NARROW_TILE_BYTES = 24 * 1024


class Centres(NamedTuple):
    exact: Array
    active: Array | None
    singles: Array
    widths: Array
    k: int
    padded: int
    pitch: int
    error: np.float32
    tiny: np.float32


class Labelling(NamedTuple):
    """Where labels go, and the change to the sums. See relabel.cuh."""

    labels: Array
    stride: int
    weights: Array | None = None
    change: Array | None = None
    rounders: Array | None = None
    limbs: int = 0
    k: int = 0

    def from_row(self, row: int) -> "Labelling":
        if row == 0:
            return self
        weights = None if self.weights is None else self.weights[row:]
        return self._replace(labels=self.labels.reshape(-1)[row:], weights=weights)


class RowSubset(NamedTuple):
    rows: Array | None = None
    counts: Array | None = None


class NarrowShape(NamedTuple):
    """The macros of narrow.cu."""

    features: int
    rows: int
    group: int
    threads: int

    @property
    def kernel(self) -> Kernel:
        macros = f"D={self.features}", f"R={self.rows}", f"G={self.group}", f"BLOCK={self.threads}"
        return Kernel("narrow.cu", "narrow", macros)


NARROW_SHAPES = (
    NarrowShape(3, 8, 8, 256),
    NarrowShape(4, 6, 8, 256),
    NarrowShape(8, 4, 1, 256),
    NarrowShape(16, 4, 1, 128),
)
"""As many rows a thread as fit in its registers."""


def single_error(d: int) -> np.float32:
    """d + 4 roundings, and a margin for those of the ceiling and of the deciding distance."""
    return np.float32(1.25 * (d + 8) * 2.0**-24)


def sorting_bytes(span: int) -> int:
    """The shared memory for `relabel` on that many rows."""
    return 4 * (1024 + 4) + 4 * span


def span_for(gpu: Gpu, all_rows: int, most: int) -> int:
    """Rows for a block to sort together: as many as still leave every processor a few blocks."""
    return min(most, padded(blocks_for(all_rows, 4 * gpu.processors), _TILE_ROWS))


def blocks_to_split(gpu: Gpu, runs: int, tiles: int, spans: int) -> int:
    """How many blocks a run's spans of rows may be shared among. See `Part` in search.cuh."""
    return min(blocks_for(4 * gpu.processors, runs), spans * (tiles // 2)) if tiles >= 4 else 0


class Search(ABC):
    """Scratch memory and launches for (runs, k, d) centres. It keeps nothing between steps."""

    def __init__(self, gpu: Gpu, frame: Frame, runs: int, k: int, tile: int, pitch: int) -> None:
        self.gpu = gpu
        self.frame = frame
        self.runs = runs
        self._singles = gpu.empty((runs, padded(k, tile), pitch), np.float32)
        self._widths = gpu.empty(self._singles.shape[:2], np.float32)

    def launches(
        self,
        chunks: Iterable[tuple[slice, Array]],
        exact: Array,
        active: Array | None,
        labelling: Labelling,
    ) -> Iterator[Launch]:
        """What gives the rows their labels, and records the change to the sums."""
        (_, k, d), (_, padded, pitch) = exact.shape, self._singles.shape
        scratch = self._singles, self._widths
        centres = Centres(
            exact, active, *scratch, k, padded, pitch, single_error(d), self.frame.tiny
        )
        for part, data in chunks:
            rows = self.frame.rows(data)
            if part.start == 0:
                yield self._prepare(rows, centres)
            yield from self._relabel(rows, centres, labelling.from_row(part.start), part.start)

    def _prepare(self, rows: FramedRows, centres: Centres) -> Launch:
        grid = self.runs, blocks_for(centres.padded, THREADS // 32)
        return self.gpu.bind(PREPARE, grid, rows, centres)

    @abstractmethod
    def _relabel(
        self, rows: FramedRows, centres: Centres, labelling: Labelling, first_row: int
    ) -> Iterator[Launch]: ...


class NarrowSearch(Search):
    def __init__(self, gpu: Gpu, frame: Frame, runs: int, k: int, shape: NarrowShape) -> None:
        super().__init__(gpu, frame, runs, k, shape.group, shape.features // 4 * 4 + 4)
        self._kernel = shape.kernel
        self._threads = shape.threads
        self._span = shape.threads * shape.rows

    def _relabel(
        self, rows: FramedRows, centres: Centres, labelling: Labelling, first_row: int
    ) -> Iterator[Launch]:
        record_bytes = 4 * centres.pitch
        held = min(centres.padded, _NARROW_TILE_BYTES // record_bytes // 8 * 8)
        shared = held * record_bytes + 4 * self._span + sorting_bytes(self._span)
        grid = self.runs, blocks_for(rows.n, self._span)
        args = rows, centres, labelling, held
        yield self.gpu.bind(self._kernel, grid, *args, threads=self._threads, shared=shared)


class TiledSearch(Search):
    def __init__(self, gpu: Gpu, reducer: Reducer, frame: Frame, shape: tuple[int, ...]) -> None:
        runs, k, d = shape
        super().__init__(gpu, frame, runs, k, _TILE_CENTRES, padded(d, 32) + 4)
        self._reducer = reducer

    def _relabel(
        self, rows: FramedRows, centres: Centres, labelling: Labelling, first_row: int
    ) -> Iterator[Launch]:
        if labelling.change is None:
            yield self._label_subset(rows, centres, labelling, RowSubset())
            return
        # Long spans save atomics, but with many centres an even load matters more.
        span = span_for(self.gpu, self.runs * rows.n, 2048 if centres.k <= 256 else 256)
        shared = 4 * span + max(_TILES_BYTES, sorting_bytes(span))
        grid = self.runs, blocks_for(rows.n, span)
        yield self.gpu.bind(TILED, grid, rows, centres, labelling, span, shared=shared)

    def _label_subset(
        self, rows: FramedRows, centres: Centres, out: Labelling, subset: RowSubset
    ) -> Launch:
        spans, tiles = blocks_for(rows.n, _TILE_ROWS), centres.padded // _TILE_CENTRES
        sharing = blocks_to_split(self.gpu, self.runs, tiles, spans)
        found = self._reducer.scratch(self.runs * sharing * 2 * _TILE_ROWS, self.runs * sharing)
        args = rows, centres, out.labels, out.stride, subset, sharing, found
        grid, shared = (self.runs, max(spans, sharing)), 4 * _TILE_ROWS + _TILES_BYTES
        return self.gpu.bind(TILED_LABELS, grid, *args, shared=shared)
