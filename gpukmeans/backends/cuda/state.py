"""Lloyd steps that never wait for the device."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.cuda.gpu import THREADS, Kernel, Launch, blocks_for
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
        size = runs * limbs * k * (d + 1)
        zeros = gpu.zeros(2 * size + runs, np.float64)
        sums, change = zeros[: 2 * size].reshape(2, runs, limbs, k, d + 1)
        self._steps = zeros[2 * size :]
        self._step = Step(sums, gpu.empty(runs, np.float64))
        self.labels = gpu.empty((runs, block.n_rows), np.int32)
        gpu.bind_fill(self.labels, 0xFF)()
        rounders = gpu.adopt(np.array(limb_split.rounders))
        self._labelling = Labelling(
            self.labels, block.n_rows, block.weights, change, rounders, limbs, k
        )
        self._centres = self._active = None
        self.launches: list[Launch] = []
        """The last step. A loop that keeps its arrays in place repeats it."""
        block.states.add(self)

    def step(self, centres: Array, active: Array) -> Step:
        if self.launches and centres is self._centres and active is self._active:
            for launch in self.launches:
                launch()
            return self._step
        block, gpu, (runs, k, d) = self._block, self._block.gpu, centres.shape
        self._centres = centres = gpu.dense(centres, np.float64)
        self._active = active = gpu.dense(active, np.bool_)
        launches = self.launches = []
        # Idle kernels return at once, but streamed rows would still cross the bus.
        if block.store.is_resident or block.backend.to_host(active).any():
            launches = block.relabel(centres, active, self._labelling)
        sums, gain = self._step.sums, gpu.empty(runs, np.float64)
        self._step = Step(sums, gain)
        args = sums, self._labelling.change, centres, active, self._steps, gain, sums.shape[1], k, d
        last = block.backend.reducer.bind(APPLY_CHANGE, (runs, blocks_for(k, THREADS // 32)), *args)
        last()
        self.launches = launches and [*launches, last]
        return self._step
