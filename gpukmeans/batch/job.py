"""The `cluster` job: plan the columns, choose k, fit, label, describe and save.

A table in memory is its own sample, and is fitted in one call. Shards are streamed.
"""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from gpukmeans.algorithms.fit import expected_work
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.variants import fit_variant
from gpukmeans.batch.checkpoint import EarlierRun, Progress, write_checkpoint
from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.events import Report, report_start
from gpukmeans.batch.fitting import Fitting, feature_chunks, on_rows
from gpukmeans.batch.labelling import Labeller, Output, Tally, label_dataset, shard_names
from gpukmeans.batch.plan import Plan, plan_dataset, plan_table
from gpukmeans.batch.released import adopt_released
from gpukmeans.batch.request import Fit, Request
from gpukmeans.parallel import in_background
from gpukmeans.sources.checks import RowError
from gpukmeans.sources.partitioned import PartitionedSource
from gpukmeans.tables.choosing import silhouette
from gpukmeans.tables.folder import CHECKPOINT, LABELS, MODEL, REPORT, SHARDS, SUMMARY, Folder
from gpukmeans.tables.model import Labelled, TableModel
from gpukmeans.tables.segmentation import Segmentation, save_rest
from gpukmeans.tables.segments import describe
from gpukmeans.tables.table import Table


def cluster_in_memory(table: Table, request: Request) -> Segmentation:
    plan = plan_table(table, request.reading, request.features)
    start, features = request.start(plan), plan.sample
    # The file is hashed while Numba is imported.
    with in_background(_fingerprint, table.path) if table.path else nullcontext() as hashed:
        fitted = fit_variant(
            request.algorithm,
            features.X,
            start.k,
            sample_weight=features.weights,
            backend=request.backend,
            **start.options,
        )
        fingerprint = hashed() if hashed else None
    converged = 0 < fitted.n_iter < start.settings.max_iter
    fit = Fit(fitted.model, fitted.n_iter, converged, fitted.backend, start.choice)
    labelled, tally = _labeller(request, plan, fit).label(features)
    shards = [{"path": str(table.path), "rows": len(table)}] if table.path else []
    return _described(request, plan, fit, labelled, tally, fingerprint=fingerprint, shards=shards)


@dataclass
class StreamedJob:
    data: Dataset
    request: Request
    folder: Folder | None
    checkpoint_every: int | None
    report: Report

    def run(self) -> Segmentation | dict[str, Any]:
        """The result, or the summary of an earlier run that has left nothing to do."""
        data, request, folder = self.data, self.request, self.folder
        job, earlier = request.job(), None
        if folder:
            names = [*self._row_files(), LABELS, MODEL, *[REPORT] * folder.has_report]
            for name in [*names, CHECKPOINT, SUMMARY]:
                data.listing.refuse_output(folder / name)
            folder.check_not_inputs([*names, CHECKPOINT, SUMMARY], data.listing.shards)
            earlier = EarlierRun(folder)
            earlier.check(job)  # most other jobs show without a pass over the rows
            folder.check_free([] if earlier.jobs else names)

        data.hold_if_small()
        plan = plan_dataset(data, request.reading, request.features, hopes=True)
        try:
            fit = self._fit(plan, job, earlier)
        except RowError:
            if plan.is_checked:
                raise
            plan = plan_dataset(data, request.reading, request.features)
            fit = self._fit(plan, job, earlier)
        if fit is None:
            assert earlier and earlier.summary
            self._done(earlier.summary["scores"], was_finished=True)
            return earlier.summary

        labeller, outputs, array = _labeller(request, plan, fit), [], None
        if folder:
            if not (earlier and earlier.summary):
                # Until it is back, the checkpoint shows whose the other files are.
                (folder / SUMMARY).remove()
            suffix = data.layout.suffix if data.listing.is_one_file else ".parquet"
            outputs = [Output(folder / name, suffix, False) for name in self._row_files()]
            array = Output(folder / LABELS, ".npy", False)
        tally = label_dataset(data, labeller, outputs, array)

        size = sum(shard.size for shard in data.shards)
        fingerprint = {"path": str(data.listing.location), "bytes": size, "sha256": None}
        labelled = _labeller(self._here, plan, fit)._replace(describes=False).label(plan.sample)[0]
        origin = {"fingerprint": fingerprint, "shards": self._shards(), "job": job}
        result = _described(self._here, plan, fit, labelled, tally, **origin)
        result.parameters = request.parameters()
        if folder:
            save_rest(result, folder, [*self._row_files(), LABELS])
        if (filled := np.count_nonzero(tally.sizes)) < (k := len(tally.sizes)):
            self.report("warning", message=f"Only {filled:,} of {k:,} clusters have any rows.")
        self._done(result.scores, was_finished=False)
        return result

    @property
    def _here(self) -> Request:
        """For the work on the sample: a cluster's client needs no GPU."""
        is_elsewhere = self.request.backend == "cuda" and not self.data.workers.is_local
        return replace(self.request, backend="auto") if is_elsewhere else self.request

    def _fit(self, plan: Plan, job: dict[str, Any], earlier: EarlierRun | None) -> Fit | None:
        """None if all is done. It adds to `job` what only the rows can tell."""
        data, request, folder = self.data, self.request, self.folder
        start = self._here.start(plan)
        settings, algorithm = start.settings, request.algorithm
        chunks, costs = feature_chunks(data, plan, settings, algorithm == "spherical")
        work = expected_work((data.n_rows, costs.n_features), settings)
        partitions = data.workers.partitions(chunks, costs, data.budget, request.backend, work)

        def save(progress: Progress) -> None:
            if folder:
                write_checkpoint(folder / CHECKPOINT, job, progress)
                self.report("checkpoint", iteration=int(progress.n_iter.max()))

        with partitions.backend.activate():
            source = PartitionedSource(partitions, with_checksums=True)
            job |= {"k": start.k, "init": start.checksum} | _rows_facts(plan, source)
            report_start(self.report, data, plan.sample, partitions)
            self.report("checked", backend=source.backend_name)
            if folder and earlier:
                adopt_released(earlier, job, plan.sample.preprocessor, source)
                earlier.check(job)
                folder.tidy()
                if (finished := earlier.finished_model()) and earlier.summary:
                    names = [*self._row_files(), *[REPORT] * folder.has_report]
                    if earlier.has_all_files(names, self._shards()):
                        return None
                    if finished.features == plan.sample.preprocessor.features:
                        scores = earlier.summary["scores"]
                        ending = scores["iterations"], scores["converged"], source.backend_name
                        return Fit(finished.model, *ending, start.choice)
            fitting = Fitting(source, save, self.checkpoint_every, self.report)
            found = fitting.run(settings, earlier.progress if earlier else None)
            centres = found.centres
            if algorithm == "kmeans":
                centres = on_rows(source, centres, plan.sample)
        centres = settings.objective.from_view(centres)
        model = Model(algorithm, centres.astype(np.float32 if source.is_float32 else np.float64))
        return Fit(model, found.n_iter, found.converged, source.backend_name, start.choice)

    def _done(self, scores: dict[str, Any], was_finished: bool) -> None:
        try:
            if self.folder:
                (self.folder / CHECKPOINT).remove()
        except OSError as error:
            self.report("warning", message=f"The checkpoint could not be removed: {error}")
        scores = {name: scores[name] for name in ("inertia", "iterations", "converged")}
        self.report("done", **scores, was_finished=was_finished)

    def _row_files(self) -> list[str]:
        """An array's rows are not written: it has no columns to carry along."""
        data = self.data
        if data.layout.suffix == ".npy":
            return []
        if data.listing.is_one_file:
            return [f"labels{data.layout.suffix}"]
        return [f"{SHARDS}/{name}" for name in shard_names(len(data.groups()))]

    def _shards(self) -> list[dict[str, Any]]:
        listing, shards = self.data.listing, list[dict[str, Any]]()
        for shard, name, *_ in self.data.stretches:
            path = listing.folder / name if name else listing.location
            shards.append({"path": str(path), "rows": shard.n_rows})
        files = zip(self._row_files(), self.data.groups(), strict=False)
        names = [name for name, group in files for _ in group]
        for entry, stretch, name in zip(shards, self.data.stretches, names, strict=False):
            values = {column: it.as_py() for column, it in stretch.folder_values.items()}
            version = zlib_ng.crc32(repr((stretch.shard.stamp, values)).encode())
            entry |= {"labels": name, "version": f"{version:08x}"}
        return shards


def _labeller(request: Request, plan: Plan, fit: Fit) -> Labeller:
    return Labeller(fit.model, plan.transformer, request.backend, plan.n_rows, describes=True)


def _described(
    request: Request, plan: Plan, fit: Fit, labelled: Labelled, tally: Tally, **origin: Any
) -> Segmentation:
    """`labelled` is the plan's sample, and `tally` that of all rows."""
    sample, rows = plan.sample, plan.sample.in_table(slice(None))
    labels, distances = labelled.labels[rows], labelled.distances[rows]
    if plan.indices is not None:
        labelled.notes.append(
            "Typical rows, category shares, the silhouette and the plots are those of a sample of "
            f"{len(sample.table):,} rows."
        )
    assert tally.totals
    scores = {
        "inertia": float(f"{tally.inertia:.12g}"),  # its last digits depend on the chunks
        "silhouette": silhouette(sample, labels, request.algorithm, request.seed, request.backend),
        "iterations": fit.n_iter,
        "converged": fit.converged,
    }
    return Segmentation(
        **vars(labelled),
        model=TableModel(fit.model, sample.preprocessor),
        features=sample,
        profile=describe(tally.totals, sample, labels, distances),
        parameters=request.parameters(),
        scores=scores,
        backend=fit.backend,
        choice=fit.choice,
        n_rows=plan.n_rows,
        **origin,
    )


def _rows_facts(plan: Plan, source: PartitionedSource) -> dict[str, Any]:
    is_array = isinstance(plan.sample.table.data, np.ndarray)
    rows, weights = source.checksums
    return {
        "shape": [source.n_rows, source.n_features],
        "dtype": str(source.partitions.dtype),
        "columns": [] if is_array else [*map(str, plan.sample.preprocessor.columns)],
        "data checksum": f"{rows:08x}",
        "weights checksum": f"{weights:08x}" if plan.transformer.weights else None,
    }


def _fingerprint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"path": str(path), "bytes": path.stat().st_size, "sha256": digest}
