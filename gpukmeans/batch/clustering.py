"""`gpukmeans cluster`, as functions."""

import os
from typing import Any

from gpukmeans.algorithms.variants import PARTITIONED
from gpukmeans.batch.events import Report, warnings_only
from gpukmeans.batch.job import StreamedJob, cluster_in_memory
from gpukmeans.batch.opening import Running, open_input
from gpukmeans.batch.request import Request, model_place
from gpukmeans.sources.storage import Local, locate
from gpukmeans.tables.folder import MODEL, REPORT, SUMMARY, Folder
from gpukmeans.tables.reading import read_table
from gpukmeans.tables.segmentation import Segmentation, save_table
from gpukmeans.tables.table import Table


def cluster_table(source: Any, k: int | str | None = "auto", **options: Any) -> Segmentation:
    """Cluster a table in memory, as `gpukmeans cluster` does.

    Parameters
    ----------
    source : path, data frame or array
        CSV or TSV (also compressed), a workbook, Parquet or `.npy`; a pandas or Arrow table.
    k : int or "auto", default="auto"
        "auto" takes the best of 2 to 10 by `choose_k`, or as many as `init` has.
    **options
        The command's options. For the fit: `algorithm`, `init` (the path of a model), `n_init`,
        `max_iter`, `tol`, `effort`, `max_samples`, `seed` and `backend`. For the columns:
        `columns`, `exclude`, `one_hot`, `weights`, `scale` and `missing`. For reading: `encoding`,
        `delimiter`, `decimal`, `skip_rows`, `header_rows`, `skip_footer`, `sheet`, `na_values` and
        `max_gigabytes`.

    Returns
    -------
    Segmentation
        Print it for the decisions and profiles; `save(folder)` writes the command's files.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import cluster_table
    >>> table = pa.table({"id": ["01", "02", "03", "04"], "spend": [10, 12, 90, 95]})
    >>> sorted(segment.name for segment in cluster_table(table, 2).segments)
    ['high spend', 'low spend']
    """
    request = Request.of(k, **options)
    return cluster_in_memory(read_table(source, request.reading), request)


def cluster(
    source: str | os.PathLike[str],
    k: int | str | None,
    output: str | os.PathLike[str],
    *,
    memory: int | None = None,
    scheduler: str | None = None,
    checkpoint_every: int | None = None,
    html_report: bool = False,
    overwrite: bool = False,
    report: Report = warnings_only,
    **options: Any,
) -> dict[str, Any]:
    """Cluster files of any size by streaming them, or go on from a checkpoint.

    The clusters are those of `cluster_table` on all rows in one table.

    Parameters
    ----------
    source : path or URL
        A `.npy`, Parquet or CSV file, a folder of them, or a pattern.
    k : int or "auto"
        It may be None if `init` names a model to start from.
    output : path or URL
        The folder for the checkpoint, the labels, `model.npz` and `summary.json`.
    memory : int, default=None
        The bytes that the rows may take. None is half of the machine's or the container's.
    scheduler : str, default=None
        The address of a Dask cluster to work on.
    checkpoint_every : int, default=None
        The iterations between checkpoints. None is a minute's worth.
    html_report : bool, default=False
        Whether to write `report.html` too.
    overwrite : bool, default=False
        Whether to replace the files of another job.
    report : callable, optional
        Called with the name of each event, and its facts as keywords.
    **options
        As for `cluster_table`. The algorithm is "kmeans" or "spherical".

    Returns
    -------
    dict
        The contents of `summary.json`.

    Examples
    --------
    >>> import numpy as np
    >>> from gpukmeans import batch
    >>> np.save("rows.npy", [[0.0], [1.0], [10.0]])
    >>> batch.cluster("rows.npy", 2, "clusters")["scores"]["inertia"]
    0.5
    """
    folder = Folder(locate(output), overwrite, html_report)
    request, running = Request.of(k, **options), Running(memory, scheduler, streams=True)
    result = run_cluster(source, request, folder, running, checkpoint_every, report)
    return result if isinstance(result, dict) else result.summary


def run_cluster(
    source: str | os.PathLike[str],
    request: Request,
    folder: Folder | None,
    running: Running,
    checkpoint_every: int | None,
    report: Report,
) -> Segmentation | dict[str, Any]:
    """The result, or the summary of an earlier run that has left nothing to do."""
    if checkpoint_every is not None and checkpoint_every < 1:
        raise ValueError("checkpoint_every starts at 1.")
    can_stream = request.algorithm in PARTITIONED
    if not can_stream and running.must_stream(source):
        raise ValueError(
            f"The {request.algorithm} algorithm cannot stream: it needs one local file that fits "
            f"in memory. These can: {', '.join(PARTITIONED)}."
        )
    if folder and can_stream and not isinstance(folder.place, Local):
        running = running._replace(streams=True)
    if folder and request.init:
        folder.check_not_inputs([MODEL], [model_place(request.init)])
    with open_input(source, request.reading, running, request.backend, can_stream) as data:
        if not isinstance(data, Table):
            return StreamedJob(data, request, folder, checkpoint_every, report).run()
    if folder:  # before the work, and again when the files are written
        folder.check_free([SUMMARY, MODEL, *[REPORT] * folder.has_report])
    result = cluster_in_memory(data, request)
    if folder:
        save_table(result, folder)
    return result
