"""A fit that saves its progress as it goes, and can start from there."""

import time
from collections.abc import Callable

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.fit import Clustering, Settings, best_of, check_fits, results, starts
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.arrays import Array
from gpukmeans.batch.checkpoint import Progress
from gpukmeans.batch.events import Report
from gpukmeans.sources.partitioned import PartitionedSource

CHECKPOINT_SECONDS = 60.0


def begin(source: PartitionedSource, settings: Settings) -> Progress:
    check_fits(source, settings.n_clusters)
    _, batches, tolerances = zip(*starts(source, settings), strict=True)
    centres = np.concatenate([source.backend.to_host(batch) for batch in batches])
    none = np.zeros(len(centres), np.int64)
    return Progress(centres, none, none.astype(bool), tolerances[0])


class Fitting:
    """Runs all restarts together, so that a pass over the rows serves them all.

    It saves every `every` iterations, or else once a minute.
    """

    def __init__(
        self,
        source: PartitionedSource,
        progress: Progress,
        save: Callable[[Progress], None],
        every: int | None,
        report: Report,
    ) -> None:
        self.progress = progress
        self._source, self._save, self._every, self._report = source, save, every, report
        self._saved_at = time.monotonic()

    def run(self, settings: Settings) -> tuple[int, Clustering]:
        """The number of the best restart, and its result."""
        source, backend = self._source, self._source.backend
        centres, n_iter, converged, tolerance = self.progress
        left = backend.asarray(np.where(converged, 0, settings.iterations(source) - n_iter))
        relocate = Relocation(settings.empty_clusters, settings.seed)
        try:
            runs = lloyd(
                source,
                backend.asarray(centres),
                left,
                tolerance,
                relocate,
                self._watch,
                settings.objective,
            )
            found = list(results(source, runs, settings))
        except (KeyboardInterrupt, SystemExit):
            self._save(self.progress)
            raise
        self._save(self.progress)
        best = best_of(iter(found))
        return [result is best for result in found].index(True), best

    def _watch(self, tick: int, moved: Array, centres: Array, shifts: Array) -> None:
        moved, centres, shifts = map(self._source.backend.to_host, (moved, centres, shifts))
        _, n_iter, converged, tolerance = self.progress
        # One assignment, so that a signal finds either the old progress or the new.
        self.progress = Progress(
            centres.copy(), n_iter + moved, converged | (moved & (shifts <= tolerance)), tolerance
        )
        for run in np.flatnonzero(moved).tolist():
            shift = float(shifts[run]) if np.isfinite(shifts[run]) else None
            self._report("iteration", restart=run, iteration=int(n_iter[run]) + 1, shift=shift)
        is_late = time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS
        if (self.progress.n_iter.max() % self._every == 0) if self._every else is_late:
            self._save(self.progress)
            self._saved_at = time.monotonic()
