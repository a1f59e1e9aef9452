"""Launching the sweep kernel on threads."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.encoding import QUEUE_SLACK, Frame
from gpukmeans.backends.cpu.filters import Load, Scorer, in_fours, precisions, row_cycles
from gpukmeans.backends.cpu.sums import Sums
from gpukmeans.backends.cpu.sweep import GAIN_ROWS, QUEUE_ROWS, Drift, Rows, sweep
from gpukmeans.parallel import Plan

NO_DRIFT = Drift(np.empty(0, np.float32), 0.0, np.empty(0, np.uint32), 0.0)


class Assigner(Scorer):
    """Sweeps one array of rows, again and again, with k centres."""

    def __init__(self, X: ndarray, weights: ndarray, k: int, frame: Frame) -> None:
        (n, d), self._X, self._weights = X.shape, X, weights
        self._plan = Plan.of(n, row_cycles(k, d, precisions(k, d)[0]), GAIN_ROWS)
        self.workers = self._plan.workers
        super().__init__((k, d), Load(k), frame, self.workers, {})
        self._everyone = in_fours(np.arange(k), k)
        longest = min(n, QUEUE_ROWS) + QUEUE_SLACK
        self._queues = np.empty((self.workers, longest), np.uint32 if n < 2**32 else np.int64)

    def sweep(self, centres: ndarray, drift: Drift, rows: Rows, sums: Callable[[int], Sums]) -> int:
        """Update every row, and count those that were scored. `sums` gives each worker's."""
        n, d = self._X.shape
        probed, counts = 0, []

        def task(worker: int, start: int, stop: int) -> None:
            if (start := max(start, probed)) < stop:
                given = self._X, self._weights, start, stop, centres, self._everyone, self.frame
                own = sums(worker), self.tiles[worker], self._queues[worker]
                counts.append(sweep(*given, self.filter, drift, rows, *own))

        self.prepare(centres)
        if drift is NO_DRIFT and self.needs_probe(n):
            task(0, 0, GAIN_ROWS)
            probed = GAIN_ROWS
            if self.adapt(*counts[0]):
                self.prepare(centres)
        self._plan.run(task)
        scored, measured = map(sum, zip(*counts, strict=True))
        if self.workers > 1:
            # As bounds take over, fewer tasks keep the workers from queueing for the GIL.
            cycles = 4 + row_cycles(self._k, d, self.precision) * min(0.1 + 1.5 * scored / n, 1)
            self._plan = Plan.within(self.workers, n, cycles, GAIN_ROWS)
        self.adapt(scored, measured)
        return int(scored)
