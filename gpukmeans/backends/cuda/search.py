"""Finding each row's nearest centre with a float32 filter, and relabelling in the same pass."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array, padded
from gpukmeans.backends.cuda.frame import Frame, FramedRows
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, blocks_for

PREPARE = Kernel("prepare.cu", "prepare_singles")
TILED = Kernel("tiled.cu", "tiled")

MOST_FEATURES = 1 << 20
"""Beyond this, rounding errors in a float32 sum no longer add up linearly."""

_TILE_ROWS = 128
_TILE_CENTRES = 64
_TILES_BYTES = (_TILE_ROWS + _TILE_CENTRES) * 9 * 16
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


def sorting_bytes(span: int) -> int:
    """The shared memory for `relabel` on that many rows."""
    return 4 * (1024 + 4) + 4 * span


def span_for(gpu: Gpu, all_rows: int, most: int) -> int:
    """Rows for a block to sort together: as many as still leave every processor a few blocks."""
    return min(most, padded(blocks_for(all_rows, 4 * gpu.processors), _TILE_ROWS))


class Search(ABC):
    """Scratch memory and launches for (runs, k, d) centres. It keeps nothing between steps."""

    def __init__(self, gpu: Gpu, frame: Frame, runs: int, k: int, tile: int, pitch: int) -> None:
        self.gpu = gpu
        self.frame = frame
        self.runs = runs
        self._singles = gpu.empty((runs, padded(k, tile), pitch), np.float32)
        self._widths = gpu.empty(self._singles.shape[:2], np.float32)

    def prepare(self, rows: FramedRows, exact: Array, active: Array | None) -> Centres:
        """The centres in the frame of `rows`."""
        _, padded, pitch = self._singles.shape
        # d + 4 roundings, and a margin for those of the ceiling and of the deciding distance.
        error = np.float32(1.25 * (rows.d + 8) * 2.0**-24)
        scratch = self._singles, self._widths
        k = exact.shape[1]
        centres = Centres(exact, active, *scratch, k, padded, pitch, error, self.frame.tiny)
        self.gpu.launch(PREPARE, (self.runs, blocks_for(padded, THREADS // 32)), rows, centres)
        return centres

    @abstractmethod
    def relabel(self, rows: FramedRows, centres: Centres, labelling: Labelling) -> None:
        """Queue the kernels that give `rows` their labels, and record the change to the sums."""


class NarrowSearch(Search):
    def __init__(self, gpu: Gpu, frame: Frame, runs: int, k: int, shape: NarrowShape) -> None:
        super().__init__(gpu, frame, runs, k, shape.group, shape.features // 4 * 4 + 4)
        self._kernel = shape.kernel
        self._threads = shape.threads
        self._span = shape.threads * shape.rows

    def relabel(self, rows: FramedRows, centres: Centres, labelling: Labelling) -> None:
        record_bytes = 4 * centres.pitch
        held = min(centres.padded, _NARROW_TILE_BYTES // record_bytes // 8 * 8)
        shared = held * record_bytes + 4 * self._span + sorting_bytes(self._span)
        grid = self.runs, blocks_for(rows.n, self._span)
        args = rows, centres, labelling, held
        self.gpu.launch(self._kernel, grid, *args, threads=self._threads, shared=shared)


class TiledSearch(Search):
    def __init__(self, gpu: Gpu, frame: Frame, runs: int, k: int, d: int) -> None:
        super().__init__(gpu, frame, runs, k, _TILE_CENTRES, padded(d, 32) + 4)

    def relabel(self, rows: FramedRows, centres: Centres, labelling: Labelling) -> None:
        # Long spans save atomics, but with many centres an even load matters more.
        span = span_for(self.gpu, self.runs * rows.n, 2048 if centres.k <= 256 else 256)
        self.relabel_chosen(rows, centres, labelling, RowSubset(), span)

    def relabel_chosen(
        self,
        rows: FramedRows,
        centres: Centres,
        labelling: Labelling,
        subset: RowSubset,
        span: int = _TILE_ROWS,
    ) -> None:
        shared = 4 * span + max(_TILES_BYTES, sorting_bytes(span))
        grid = self.runs, blocks_for(rows.n, span)
        self.gpu.launch(TILED, grid, rows, centres, labelling, subset, span, shared=shared)
