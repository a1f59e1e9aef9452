"""Greedy k-means++, with many centres to a launch and no wait for the device."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.cuda.gpu import (
    LAUNCH_WORK,
    PHASES_BYTES,
    THREADS,
    Kernel,
    blocks_for,
    lanes_for,
)
from gpukmeans.backends.protocol import TIE

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.block import CudaBlock

PLUSPLUS = Kernel("seeding.cu", "plusplus")


class Seeding(NamedTuple):
    """See seeding.cu."""

    weights: Array | None
    first: Array
    uniforms: Array
    potentials: Array
    totals: Array
    candidates: Array
    best: Array
    chosen: Array
    runs: int
    trials: int
    parts: int
    k: int
    manhattan: bool
    tie: float = TIE


def plusplus(block: "CudaBlock", first: Array, uniforms: Array, manhattan: bool) -> Array:
    gpu, reducer, rows = block.gpu, block.backend.reducer, block.resident_rows()
    (steps, runs, trials), lanes, blocks = uniforms.shape, lanes_for(rows.d), 4 * gpu.processors
    draws = runs * trials
    parts = min(blocks_for(rows.n * lanes, 4 * THREADS), blocks_for(blocks, draws))
    seeding = Seeding(
        block.weights,
        gpu.dense(first, np.int64),
        gpu.dense(uniforms, np.float64),
        potentials=gpu.empty((2, draws, rows.n), np.float64),
        totals=gpu.empty((draws, parts), np.float64),
        candidates=gpu.empty((2, draws), np.int64),
        best=gpu.empty(runs, np.int64),
        chosen=gpu.empty((runs, steps + 1), np.int64),
        runs=runs,
        trials=trials,
        parts=parts,
        k=steps + 1,
        manhattan=manhattan,
    )
    for rounds in slabs(steps + 2, min(LAUNCH_WORK // (draws * rows.n * rows.d), 4096)):
        args = rows, seeding, rounds.start, rounds.stop, lanes, reducer.counters()
        gpu.launch(PLUSPLUS, (1, min(blocks, draws * parts)), *args, shared=PHASES_BYTES + 32 * 8)
    return seeding.chosen
