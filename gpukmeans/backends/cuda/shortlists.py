"""Rows among their own lists of centres: `Block.nearest_centres` and `Block.descend`."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpukmeans.arrays import Array, padded
from gpukmeans.backends import protocol
from gpukmeans.backends.cuda.frame import Frame, FramedRows
from gpukmeans.backends.cuda.gpu import (
    PHASES_BYTES,
    THREADS,
    Gpu,
    Kernel,
    blocks_for,
    lanes_for,
)
from gpukmeans.backends.cuda.search import PREPARE, Centres, Labelling, single_error
from gpukmeans.backends.cuda.updates import Clusters
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import MOVE_MARGIN, Neighbours, Shortlists

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.block import CudaBlock

NEAREST_CENTRES = Kernel("neighbours.cu", "nearest_centres")
DESCEND = Kernel("descent.cu", "descend")

_WARPS = 4
_TILE_ROWS = 8
_STAGED_BYTES = _WARPS * _TILE_ROWS * 34 * 16


class Lists(NamedTuple):
    """See shortlists.cuh."""

    rows: Array | None
    groups: Array | None
    centres: Array | None
    n: int
    m: int

    @classmethod
    def of(cls, gpu: Gpu, given: Shortlists) -> "Lists":
        n_groups, m = given.centres.shape
        groups = gpu.dense(given.groups, np.int32) if n_groups > 1 else None
        rows, centres = gpu.dense(given.rows, np.int64), gpu.dense(given.centres, np.int32)
        return cls(rows, groups, centres, len(rows), m)

    def warp_rows(self, gpu: Gpu) -> int:
        """As many rows for a warp as still leave every processor a few blocks."""
        return min(64, padded(blocks_for(max(self.n, 1), 6 * _WARPS * gpu.processors), _TILE_ROWS))


class Descent(NamedTuple):
    """See descent.cu."""

    first_centres: Array
    first_labels: Array | None
    centres: Array
    masses: Array
    inverse_masses: Array
    distances: Array
    steps: int
    hartigan: bool
    margin: float = MOVE_MARGIN


def _filtered(gpu: Gpu, frame: Frame, exact: Array) -> Centres:
    k, d = exact.shape
    pitch = padded(d, 4) + 4
    scratch = gpu.empty((k, pitch), np.float32), gpu.empty(k, np.float32)
    return Centres(exact, None, *scratch, k, k, pitch, single_error(d), frame.tiny)


def nearest_centres(
    gpu: Gpu, frame: Frame, rows: FramedRows, exact: Array, lists: Lists, out: Neighbours
) -> None:
    centres, span = _filtered(gpu, frame, exact), lists.warp_rows(gpu)
    gpu.launch(PREPARE, (1, blocks_for(centres.k, THREADS // 32)), rows, centres)
    args = rows, centres, lists, span, out.labels.shape[1], *out
    gpu.launch(
        NEAREST_CENTRES,
        (1, blocks_for(lists.n, _WARPS * span)),
        *args,
        threads=32 * _WARPS,
        shared=_STAGED_BYTES,
    )


def descend(
    block: "CudaBlock",
    limb_split: LimbSplit,
    centres: Array,
    lists: Lists,
    steps: int,
    hartigan: bool,
) -> protocol.Descent:
    gpu, (k, d), limbs = block.gpu, centres.shape, len(limb_split.rounders)
    found = protocol.Descent(
        labels=gpu.empty(lists.n, np.int32),
        distances=gpu.empty(lists.n, np.float64),
        centres=gpu.empty((k, d), np.float64),
        weights=gpu.empty(k, np.float64),
    )
    # A first step among all centres is an ordinary search, which is several times faster.
    is_global = lists.m == k and lists.n * k * d >= block.backend.tensor_work
    labels = block.assign(centres) if is_global and 4 * lists.n >= block.n_rows else None
    outputs = found.centres, found.weights, gpu.empty(k, np.float32), found.distances
    descent = Descent(centres, labels, *outputs, steps, hartigan)
    sums, rounders = (
        gpu.empty((limbs, k, d + 1), np.float64),
        gpu.adopt(np.array(limb_split.rounders)),
    )
    labelling = Labelling(found.labels, 0, block.weights, sums, rounders, limbs, k)
    clusters = Clusters(sums, None, None, limbs, k, d, False)
    blocks, span = 3 * gpu.processors, _WARPS * lists.warp_rows(gpu)
    centre_span = padded(blocks_for(k, blocks), _WARPS)
    blocks = min(blocks, max(blocks_for(k, centre_span), blocks_for(lists.n, span)))
    rows, filtered = (
        block.resident_rows(),
        _filtered(gpu, block.frame, found.centres),
    )
    args = rows, filtered, lists, labelling, clusters, descent, centre_span, span, lanes_for(d)
    shared = PHASES_BYTES + 4 * span + _STAGED_BYTES
    gpu.launch(
        DESCEND,
        (1, blocks),
        *args,
        block.backend.reducer.counters(),
        threads=32 * _WARPS,
        shared=shared,
    )
    return found
