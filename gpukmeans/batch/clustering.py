"""The batch form of `gpukmeans cluster`."""

import os
import platform
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from gpukmeans import __version__
from gpukmeans.algorithms.fit import Settings, expected_work
from gpukmeans.algorithms.model import Model
from gpukmeans.batch.checkpoint import Progress
from gpukmeans.batch.columns import check_unscaled, saved_with_columns
from gpukmeans.batch.events import Report, warnings_only
from gpukmeans.batch.fitting import Fitting, begin
from gpukmeans.batch.folder import Folder
from gpukmeans.batch.running import check_backend, open_parts
from gpukmeans.sources.budget import Costs
from gpukmeans.sources.dataset import Dataset
from gpukmeans.sources.partitioned import PartitionedSource
from gpukmeans.sources.storage import locate


def cluster(
    source: str | os.PathLike[str],
    k: int,
    output: str | os.PathLike[str],
    *,
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    seed: int = 0,
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    scale: str = "auto",
    memory: int | None = None,
    checkpoint_every: int | None = None,
    scheduler: str | None = None,
    backend: str = "auto",
    overwrite: bool = False,
    report: Report = warnings_only,
) -> dict[str, Any]:
    """Cluster `.npy` or Parquet files, or go on from a checkpoint.

    The labels and centres are those of ``KMeans(k, random_state=seed)`` on all rows in memory.
    The keywords are the command's options, with `memory` in bytes. `report` is called with each
    event's name and facts. Returns the contents of `summary.json`.
    """
    if min(k, n_init, max_iter, checkpoint_every or 1) < 1:
        raise ValueError("k, n_init, max_iter and checkpoint_every start at 1.")
    if not 0 <= tol < np.inf:
        raise ValueError(f"tol must be a finite number from 0, not {tol}.")
    check_backend(backend, scheduler)
    origin, place = locate(source), locate(output)
    if origin.holds(place):
        raise ValueError(f"{place} is within the input, where its files would pass for shards.")
    folder = Folder(place, overwrite)
    data = Dataset(origin, columns, exclude)
    if data.holds(folder.labels):
        raise ValueError(f"{folder.labels} is an input, and is never replaced. Choose another -o.")
    check_unscaled(data, scale)
    if data.n_rows < k:
        raise ValueError(f"{origin}: {data.n_rows:,} row(s) are too few for {k:,} clusters.")

    d, dtype, named = data.layout
    parameters = {"k": k, "n_init": n_init, "max_iter": max_iter, "tol": tol, "seed": seed}
    job = parameters | {
        "shape": [data.n_rows, d],
        "dtype": str(dtype),
        "columns": [*map(str, named)],
    }
    folder.finished(job), folder.progress(job)  # most other jobs show without a pass over the rows
    settings = Settings(k, n_init=n_init, max_iter=max_iter, tol=tol, seed=seed)
    costs, work = Costs(d, dtype, k, n_init), expected_work((data.n_rows, d), settings)

    def save(progress: Progress) -> None:
        folder.save(job, progress)
        report("checkpoint", iteration=int(progress.n_iter.max()))

    with open_parts(data, costs, work, backend, memory, scheduler, report) as (chosen, parts):
        rows = PartitionedSource(parts, with_checksum=True)
        job["data checksum"] = f"{rows.checksum:08x}"
        report("checked", backend=rows.backend_name)
        summary, progress = folder.finished(job), folder.progress(job)
        folder.tidy()
        if summary:
            folder.checkpoint.remove()
            report("done", **summary["scores"], was_finished=True)
            return summary
        if progress:
            report("resumed", iteration=int(progress.n_iter.max()))
        else:
            progress = begin(rows, settings)
            save(progress)  # an unwritable folder fails now, not at the end

        fitting = Fitting(rows, progress, save, checkpoint_every, report)
        restart, best = fitting.run(settings)
        scores = {
            "inertia": float(f"{best.inertia:.12g}"),  # its last digits depend on the parts
            "iterations": int(fitting.progress.n_iter[restart]),
            "converged": bool(fitting.progress.converged[restart]),
        }
        summary = _summary(job, data, rows.backend_name, scores, best.weights)
        model = Model("kmeans", chosen.to_host(chosen.asarray(best.centres, rows.dtype)))
        data.check_unchanged()
        folder.finish(best.labels.by_partition(), saved_with_columns(model, data.layout), summary)
    if (filled := np.count_nonzero(best.weights)) < k:
        report("warning", message=f"Only {filled:,} of {k:,} clusters have any rows.")
    report("done", **scores, was_finished=False)
    return summary


def _summary(
    job: dict[str, Any], data: Dataset, backend: str, scores: dict[str, Any], sizes: np.ndarray
) -> dict[str, Any]:
    """Nothing in it depends on the time, or on how often the job was interrupted."""
    libraries = {module.__name__: module.__version__ for module in (np, numba)}
    return {
        "job": job,
        "versions": {"gpukmeans": __version__, "python": platform.python_version()} | libraries,
        "backend": backend,
        "rows": data.n_rows,
        "k": len(sizes),
        "scores": scores,
        "clusters": [{"cluster": index, "size": int(size)} for index, size in enumerate(sizes)],
        "shards": [{"path": str(shard.location), "rows": shard.n_rows} for shard in data.shards],
    }
