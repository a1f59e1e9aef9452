"""Float64 distances between all pairs of two sets of points."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.cuda.gpu import LAUNCH_WORK, Kernel, blocks_for
from gpukmeans.backends.protocol import Memberships

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.block import CudaBlock

PAIRWISE = Kernel("pairs.cu", "pairwise")
DISTANCE_SUMS = Kernel("pairs.cu", "distance_sums")

SIDE = 64
TILES_BYTES = 2 * SIDE * 17 * 8


class Members(NamedTuple):
    """See pairs.cu."""

    order: Array
    clusters: Array
    weights: Array
    labellings: int
    n_clusters: int


def pairwise(block: "CudaBlock", centres: Array, dtype: Any, manhattan: bool) -> Array:
    gpu, k = block.gpu, centres.shape[0]
    centres, result = gpu.dense(centres, np.float64), gpu.empty((block.n_rows, k), dtype)
    for part, data in block.store.chunks():
        grid = 1, blocks_for(len(data), SIDE) * blocks_for(k, SIDE)
        args = block.frame.rows(data), centres, k, result[part], dtype == np.float32, manhattan
        gpu.launch(PAIRWISE, grid, *args, shared=TILES_BYTES)
    return result


def distance_sums(block: "CudaBlock", given: Memberships, rows: slice, manhattan: bool) -> Array:
    gpu, count, (n, labellings) = block.gpu, rows.stop - rows.start, given.clusters.shape
    dtypes = np.int64, np.int32, np.float64
    arrays = [gpu.adopt(np.ascontiguousarray(*it)) for it in zip(given, dtypes, strict=False)]
    # With few rows, several blocks take each tile of them, and each a part of the others.
    tiles, size = blocks_for(count, SIDE), given.n_clusters * count
    parts = min(blocks_for(4 * gpu.processors, tiles), blocks_for(n, 4 * SIDE))
    parts = max(1, min(parts, block.backend.slab_cells // size))
    sums = gpu.zeros((parts, given.n_clusters, count), np.float64)
    inputs = (
        block.resident_rows(),
        Members(arrays[0], arrays[1], arrays[2], labellings, given.n_clusters),
    )
    for others in slabs(n, 4 * LAUNCH_WORK // (count * (block.n_features + 16))):
        args = *inputs, others.start, others.stop - others.start, rows.start, count, manhattan, sums
        gpu.launch(DISTANCE_SUMS, (parts, tiles), *args, shared=8 * SIDE * (SIDE + 1))
    return block.add_parts(sums)
