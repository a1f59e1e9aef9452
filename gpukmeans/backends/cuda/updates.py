"""Moving the centres between two Lloyd steps, in one launch that the host does not wait for."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, Launch, Reducer, blocks_for
from gpukmeans.backends.protocol import MEAN_NOISE, Means, Report, Step, UpdateRule

MEANS = Kernel("update.cu", "means")
ADVANCE = Kernel("update.cu", "advance")
SUM_LENGTHS = Kernel("update.cu", "sum_lengths")


class Clusters(NamedTuple):
    """What a step found. See update.cu."""

    sums: Array
    lengths: Array | None
    medians: Array | None
    limbs: int
    k: int
    d: int
    is_float32: bool
    noise: float = MEAN_NOISE

    def grid(self, runs: int) -> tuple[int, int]:
        return runs, blocks_for(self.k * self.d, 4 * THREADS)


def means(gpu: Gpu, reducer: Reducer, sums: Array, centres: Array, is_float32: bool) -> Means:
    runs, k, d = centres.shape
    found = Means(
        centres=gpu.empty(centres.shape, np.float64),
        weights=gpu.empty((runs, k), np.float64),
        has_empty=gpu.empty(runs, np.bool_),
        shift=gpu.empty(runs, np.float64),
        gain=gpu.empty(runs, np.float64),
    )
    clusters = Clusters(gpu.dense(sums, np.float64), None, None, sums.shape[1], k, d, is_float32)
    args = clusters, gpu.dense(centres, np.float64), found
    reducer.launch(MEANS, clusters.grid(runs), *args, totals=3)
    return found


class CudaUpdates:
    """Its arrays stay in place, so that the launches of a step and an update are packed once."""

    def __init__(self, gpu: Gpu, reducer: Reducer, centres: Array, rule: UpdateRule) -> None:
        runs, k, _ = centres.shape
        self._gpu, self._reducer, self._rule = gpu, reducer, rule
        self._arrived = gpu.cupy.cuda.Event(disable_timing=True)
        self.centres, self.means = (gpu.empty(centres.shape, np.float64) for _ in range(2))
        self.means.data.copy_from_device_async(
            gpu.dense(centres, np.float64).data, self.means.nbytes
        )
        self.weights = gpu.empty((runs, k), np.float64)
        self.active = gpu.adopt(np.ones(runs, bool))
        self._lengths = gpu.empty((runs, k), np.float64) if rule.centre == "direction" else None
        self._report = gpu.empty((4, runs), np.float64)
        self._pinned = gpu.cupy.cuda.alloc_pinned_memory(self._report.nbytes)
        self._on_host = np.frombuffer(self._pinned, np.float64, 4 * runs).reshape(4, runs)
        self._step: Step | None = None
        self._flags: tuple[set[int], bool] | None = None

    def advance(self, step: Step, going: set[int], pause: bool) -> None:
        if step is not self._step or self._flags != (going, pause):
            self._launches = self._bind(step, going, pause)
            self._step, self._flags = step, (going, pause)
        for launch in self._launches:
            launch()

    def report(self) -> Report:
        self._arrived.synchronize()
        return Report._make(self._on_host.tolist())

    def _bind(self, step: Step, going: set[int], pause: bool) -> list[Launch]:
        gpu, (runs, k, d), launches = self._gpu, self.means.shape, []
        sums, gain = gpu.dense(step.sums, np.float64), gpu.dense(step.gain, np.float64)
        medians = gpu.dense(step.medians, np.float64) if self._rule.centre == "median" else None
        clusters = Clusters(
            sums, self._lengths, medians, sums.shape[1], k, d, self._rule.is_float32
        )
        if self._lengths is not None:
            launches.append(gpu.bind(SUM_LENGTHS, (runs, blocks_for(k, THREADS // 32)), clusters))
        flags = gpu.adopt(np.array([run in going for run in range(runs)]))
        arrays = self.centres, self.means, self.weights, self.active, flags
        args = clusters, gain, *arrays, pause, self._report
        launches.append(self._reducer.bind(ADVANCE, clusters.grid(runs), *args, totals=3))
        copy = partial(self._report.data.copy_to_host_async, self._pinned.ptr, self._report.nbytes)
        return [*launches, copy, self._arrived.record]

    def __del__(self) -> None:
        # The pinned memory returns to CuPy's pool, where nothing may still be writing to it.
        with suppress(Exception):
            self._arrived.synchronize()
