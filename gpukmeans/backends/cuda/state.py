"""Lloyd steps that never wait for the device."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.cuda.gpu import THREADS, Kernel, blocks_for
from gpukmeans.backends.cuda.search import Labelling
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import Step

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.block import CudaBlock

APPLY_CHANGE = Kernel("update.cu", "apply_change")


class CudaBlockState:
    """Assigns every row at every step, and moves only the rows that changed between the sums."""

    def __init__(self, block: "CudaBlock", limb_split: LimbSplit, centres: Array) -> None:
        gpu, (runs, k, d), limbs = block.gpu, centres.shape, len(limb_split.rounders)
        self._block = block
        self._sums = gpu.zeros((runs, limbs, k, d + 1), np.float64)
        self._stepped = gpu.zeros(runs, np.bool_)
        self.labels = gpu.cupy.full((runs, block.n_rows), -1, dtype=np.int32)
        change = gpu.zeros(self._sums.shape, np.float64)
        rounders = gpu.adopt(np.array(limb_split.rounders))
        self._labelling = Labelling(
            self.labels, block.n_rows, block.weights, change, rounders, limbs, k
        )

    def step(self, centres: Array, active: Array) -> Step:
        block, gpu = self._block, self._block.gpu
        centres, active = gpu.dense(centres, np.float64), gpu.dense(active, np.bool_)
        # Idle kernels return at once, but streamed rows would still cross the bus.
        if block.store.is_resident or block.backend.to_host(active).any():
            block.relabel(centres, active, self._labelling)
        runs, k, d = centres.shape
        gain = gpu.empty(runs, np.float64)
        arrays = self._sums, self._labelling.change, centres, active, self._stepped, gain
        grid = runs, blocks_for(k, THREADS // 32)
        block.backend.reducer.launch(APPLY_CHANGE, grid, *arrays, self._labelling.limbs, k, d)
        return Step(self._sums, gain)
