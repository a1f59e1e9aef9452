"""A fit on chunks of features, which saves its progress as it goes and can start from there."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.fit import Settings, best_of, check_fits, results, starts
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.spherical import unit_chunk
from gpukmeans.arrays import Array, fits_float32
from gpukmeans.batch.checkpoint import Progress
from gpukmeans.batch.chunk import TableChunk
from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.events import Report
from gpukmeans.batch.npy import MappedRows, NpyShard
from gpukmeans.batch.plan import Plan
from gpukmeans.batch.transformer import Transformer
from gpukmeans.sources.budget import Costs
from gpukmeans.sources.checks import RowError
from gpukmeans.sources.groups import rounding_noise
from gpukmeans.sources.partitioned import PartitionedSource
from gpukmeans.sources.protocol import Source
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.table import Table

CHECKPOINT_SECONDS = 60.0


@dataclass
class FeatureChunk:
    """The features of a chunk's clustered rows. See `streaming.Chunk`."""

    span: range
    chunk: TableChunk
    transformer: Transformer
    is_ready: bool
    """See `Plan.is_ready`. A missing value is then a `RowError`."""
    dtype: np.dtype
    is_spherical: bool

    @property
    def _is_stored(self) -> bool:
        return self.is_ready and self.chunk.layout.suffix == ".npy" and not self.is_spherical

    @property
    def mapping(self) -> MappedRows | None:
        (shard, _, rows, _), *others = self.chunk.stretches
        if not self._is_stored or others or not isinstance(shard, NpyShard):
            return None
        return MappedRows(shard, rows) if shard.is_mappable and shard.dtype == self.dtype else None

    def load(self) -> tuple[Array, Array | None]:
        if mapping := self.mapping:
            return mapping.file.view(mapping.rows), None
        table = self.chunk.read(self.transformer.columns)
        if self.is_ready and isinstance(table.data, np.ndarray):
            X, weights = table.data, None
        else:
            features = self.transformer(table)
            if self.is_ready and len(lacking := features.values[0].missing):
                raise RowError("X contains NaN", self.span.start + int(lacking[0]), "")
            X, weights = features.X.astype(self.dtype, copy=False), features.weights
        return unit_chunk(X, weights) if self.is_spherical else (X, weights)

    def take(self, indices: np.ndarray) -> np.ndarray:
        if not self._is_stored:
            return self.load()[0][indices]
        return np.concatenate(self.chunk.take(indices), dtype=self.dtype)


def feature_chunks(
    data: Dataset, plan: Plan, settings: Settings, is_spherical: bool
) -> tuple[list[FeatureChunk], Costs]:
    """As large as the budget allows, and enough for every worker to have one."""
    sample, missing, is_ready = plan.sample, plan.sample.missing, plan.is_ready
    dtype = sample.X.dtype if is_ready else np.dtype(np.float64)
    transformer = plan.transformer
    unit_dtype = np.dtype(np.float32 if is_ready and fits_float32(sample.X) else np.float64)
    shape = sample.X.shape[1], unit_dtype if is_spherical else dtype
    costs = Costs(*shape, settings.n_clusters, settings.n_init)

    def split(is_mapped: bool) -> list[FeatureChunk]:
        most = min(costs.chunk_rows(data.budget, is_mapped), -(-data.n_rows // data.workers.count))
        if not is_ready or data.layout.suffix != ".npy":
            # The cells, their numbers and the features are all in memory at once.
            most = min(most, max(data.budget // 16 // data.row_bytes, 256))
        chunks = data.chunks(most)
        sizes = [len(chunk.span) for chunk in chunks]
        if missing.left_out:
            sizes = [*data.scan(partial(_count_kept, transformer), chunks, transformer.columns)]
        return [
            FeatureChunk(range(end - size, end), chunk, transformer, is_ready, dtype, is_spherical)
            for chunk, size, end in zip(chunks, sizes, accumulate(sizes), strict=True)
            if size
        ]

    chunks = split(False)
    return split(True) if all(chunk.mapping for chunk in chunks) else chunks, costs


def _count_kept(transformer: Transformer, _: TableChunk, table: Table) -> int:
    kept = transformer.extract(table)[1]
    return len(table if kept is None else kept)


def on_rows(source: PartitionedSource, centres: np.ndarray, sample: Features) -> np.ndarray:
    """As in memory, a cluster of copies is centred on them. One row shows if the passes may pay."""
    row = sample.X[0 if sample.weights is None else sample.weights.argmax()]
    is_near = np.sum((centres - row) ** 2, axis=1).min() <= rounding_noise(source)
    return centres if not is_near or (exact := source.on_rows(centres)) is None else exact


class Found(NamedTuple):
    centres: np.ndarray
    n_iter: int
    converged: bool


class Fitting:
    """Runs all restarts together, so that a pass over the rows serves them all.

    It saves every `every` iterations, or else once a minute.
    """

    def __init__(
        self, source: Source, save: Callable[[Progress], None], every: int | None, report: Report
    ) -> None:
        self._source, self._save, self._every, self._report = source, save, every, report
        self._saved_at = time.monotonic()

    def run(self, settings: Settings, progress: Progress | None) -> Found:
        """The best restart. Without `progress`, it starts at the beginning."""
        source, backend = self._source, self._source.backend
        if progress:
            self._report("resumed", iteration=int(progress.n_iter.max()))
        else:
            self._save(progress := self._begin(settings))  # an unwritable folder fails now
        self._progress = progress
        left = np.where(progress.converged, 0, settings.iterations(source) - progress.n_iter)
        limits = backend.asarray(left), progress.tolerance
        relocate = Relocation(settings.empty_clusters, settings.seed)
        try:
            centres = backend.asarray(progress.centres)
            runs = lloyd(source, centres, *limits, relocate, self._watch, settings.objective)
            # A lone run that has iterated is the result, without a pass for its inertia.
            is_plain = len(left) == 1 and settings.iterations(source)
            found = [] if is_plain else [*results(source, runs, settings)]
        except BaseException:
            with suppress(OSError):  # the first error is the one to report
                self._save(self._progress)
            raise
        self._save(self._progress)
        centres, n_iter, converged, _ = self._progress
        run, best = 0, centres[0]
        if found:
            winner = best_of(iter(found))
            run, best = [it is winner for it in found].index(True), backend.to_host(winner.centres)
        return Found(best, int(n_iter[run]), bool(converged[run]))

    def _begin(self, settings: Settings) -> Progress:
        source = self._source
        check_fits(source, settings.n_clusters)
        _, batches, tolerances = zip(*starts(source, settings), strict=True)
        centres = np.concatenate([source.backend.to_host(batch) for batch in batches])
        none = np.zeros(len(centres), np.int64)
        return Progress(centres, none, none.astype(bool), tolerances[0])

    def _watch(self, tick: int, moved: Array, centres: Array, shifts: Array) -> None:
        moved, centres, shifts = map(self._source.backend.to_host, (moved, centres, shifts))
        _, n_iter, converged, tolerance = self._progress
        # One assignment, so that a signal finds either the old progress or the new.
        self._progress = Progress(
            centres.copy(), n_iter + moved, converged | (moved & (shifts <= tolerance)), tolerance
        )
        for run in np.flatnonzero(moved).tolist():
            shift = float(shifts[run]) if np.isfinite(shifts[run]) else None
            self._report("iteration", restart=run, iteration=int(n_iter[run]) + 1, shift=shift)
        is_late = time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS
        if (self._progress.n_iter.max() % self._every == 0) if self._every else is_late:
            self._save(self._progress)
            self._saved_at = time.monotonic()
