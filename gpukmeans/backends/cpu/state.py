"""The CPU's state between Lloyd steps: labels, bounds and sums."""

import math
from functools import partial

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import aligned_empty, padded
from gpukmeans.backends.cpu.assigner import NO_DRIFT, Assigner
from gpukmeans.backends.cpu.filters import in_fours, reading_cycles, scoring_cycles
from gpukmeans.backends.cpu.sums import Sums
from gpukmeans.backends.cpu.sweep import GAIN_ROWS, Drift, Rows, measure_drift
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import Step

_PRIVATE_SUM_BYTES = 1 << 19
"""Larger sums are shared under locks: a copy for each worker would cost more to merge."""
_GAP_LIMBS = 8
"""Unused room after each copy. A processor that strides through one worker's limbs would otherwise
prefetch the next worker's, and the two cores would fight over them."""


class SharedSums:
    """The exact sums for (runs, k, d) centres, which several workers add to."""

    def __init__(self, limb_split: LimbSplit, shape: tuple[int, ...], workers: int) -> None:
        runs, k, d = shape
        shape = (len(limb_split.rounders), k, padded(d + 1, 8))
        copies = workers if 8 * math.prod(shape) <= _PRIVATE_SUM_BYTES else 1
        locks = np.zeros(k if copies < workers else 0, np.int32)
        size, gap = runs * math.prod(shape), _GAP_LIMBS * math.prod(shape[1:]) * (copies > 1)
        memory = aligned_empty(copies * (size + gap), np.float64, np.zeros).reshape(copies, -1)
        limbs = memory[:, :size].reshape(copies, runs, *shape)
        rounders = np.array(limb_split.rounders)
        self._sums = [
            [Sums(limbs[worker % copies, run], rounders, locks) for worker in range(workers)]
            for run in range(runs)
        ]
        self._limbs = limbs[..., : d + 1]

    def of(self, run: int, worker: int) -> Sums:
        return self._sums[run][worker]

    def total(self) -> ndarray:
        """(runs, limbs, k, d + 1)"""
        return self._limbs.sum(axis=0) if len(self._limbs) > 1 else self._limbs[0]


class CpuBlockState:
    def __init__(
        self, assigner: Assigner, n_rows: int, limb_split: LimbSplit, centres: ndarray
    ) -> None:
        runs, k, _ = centres.shape
        self._assigner = assigner
        self._previous = centres.copy()
        self._has_stepped = [False] * runs
        self._drift = np.empty(k, np.float32)

        length = padded(n_rows, GAIN_ROWS)
        labels = np.zeros((runs, length), np.int32)
        upper, lower = np.zeros((2, runs, length), np.float32)
        self._gains = np.zeros((runs, length // GAIN_ROWS))
        self._rows = list(map(Rows, labels, upper, lower, self._gains))
        self.labels = labels[:, :n_rows]

        self._sums = SharedSums(limb_split, centres.shape, assigner.workers)

    def step(self, centres: ndarray, active: ndarray) -> Step:
        centres = np.ascontiguousarray(centres)
        self._gains.fill(0)
        for run in active.nonzero()[0].tolist():
            drift = self._measure_drift(run, centres[run])
            if drift is NO_DRIFT or drift.most > 0:
                sums = partial(self._sums.of, run)
                self._assigner.sweep(centres[run], drift, self._rows[run], sums)
        return Step(self._sums.total(), self._gains.sum(axis=1))

    def _measure_drift(self, run: int, centres: ndarray) -> Drift:
        each, (k, d) = self._drift, centres.shape
        most = measure_drift(centres, self._previous[run], self._assigner.frame.scale, each)
        if not self._has_stepped[run]:
            self._has_stepped[run] = True
            return NO_DRIFT
        precision = self._assigner.precision
        if scoring_cycles(k, d, precision) < 1.5 * reading_cycles(d, precision):
            return Drift(each, most, NO_DRIFT.movers, most)
        fastest = np.argsort(-each)
        count = min(padded(k // 8, 4), int(np.count_nonzero(each)))
        return Drift(each, most, in_fours(fastest[:count], k), float(each[fastest[count]]))
