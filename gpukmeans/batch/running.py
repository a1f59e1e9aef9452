"""Where a job's rows are worked on: in this process within a budget, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import select_backend
from gpukmeans.batch.events import Report
from gpukmeans.sources.budget import Costs, Keep, default_budget
from gpukmeans.sources.dataset import Dataset
from gpukmeans.sources.partitioned import Partitions
from gpukmeans.sources.storage import StorageError, redacted
from gpukmeans.sources.streaming import StreamedPartitions

_PATIENCE_SECONDS = 30
_WAIT_SECONDS = 600


def check_backend(backend: str, scheduler: str | None) -> None:
    """Fail before anything is read if a GPU was asked for and there is none."""
    if not scheduler:
        select_backend(backend, np.empty(0), 0)


@contextmanager
def open_parts(
    data: Dataset,
    costs: Costs,
    work: float,
    backend: str,
    memory: int | None,
    scheduler: str | None,
    report: Report,
) -> Iterator[tuple[Backend, Partitions]]:
    """The backend for samples and centres, which is active, and the parts."""
    with data.naming_files():
        if scheduler:
            if memory:
                raise ValueError("--memory does not apply to a cluster: set the workers' limits.")
            with _on_cluster(data, costs, work, backend, scheduler) as (chosen, parts):
                _report_start(report, data, parts=len(parts.spans))
                yield chosen, parts
            return

        budget = memory or default_budget()
        pieces = data.pieces(partial(costs.chunk_rows, budget))
        like_the_rows = np.broadcast_to(np.zeros((), costs.dtype), (data.n_rows, costs.n_features))
        chosen = select_backend(backend, like_the_rows, work)
        with chosen.activate():
            stream = StreamedPartitions(
                chosen, pieces, costs._replace(dtype=data.layout.dtype), budget
            )
            kept = stream.keeps.count(Keep.ROWS)
            _report_start(report, data, parts=len(pieces), parts_cached=kept, memory=budget)
            yield chosen, stream


def _report_start(report: Report, data: Dataset, **facts: int) -> None:
    size = {"rows": data.n_rows, "features": data.layout.n_features, "shards": len(data.shards)}
    columns = [*map(str, data.layout.columns)]
    report("start", **size, columns=columns, left_out=[*data.shards[0].left_out], **facts)
    if others := data.files.others:
        message = f"Left out {len(others):,} file(s) not named .npy or .parquet, such as "
        report("warning", message=f"{message}{others[0]}.")


@contextmanager
def _on_cluster(
    data: Dataset, costs: Costs, work: float, backend: str, scheduler: str
) -> Iterator[tuple[Backend, Partitions]]:
    try:
        import distributed
    except ImportError:
        raise ValueError("--scheduler needs Dask. Run: pip install dask distributed") from None
    from gpukmeans.sources.dask_cluster import Cluster, ClusterPartitions

    def failed(error: Exception) -> StorageError:
        return StorageError(redacted(f"The Dask cluster at {scheduler} failed ({error!r})."))

    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except OSError as error:
        raise failed(error) from None
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
        client.run(check_backend, backend, None)
        cluster = Cluster(client, _PATIENCE_SECONDS)
        budget = min(cluster.budgets().values())
        even = -(-data.n_rows // len(cluster.threads()))
        pieces = data.pieces(lambda is_mapped: min(costs.chunk_rows(budget, is_mapped), even))
        costs = costs._replace(dtype=data.layout.dtype)
        parts = ClusterPartitions(cluster, pieces, costs, backend, work)
        yield parts.backend, parts
    except (TimeoutError, distributed.CancelledError, distributed.KilledWorker) as error:
        raise failed(error) from None
    except Exception as error:  # what a lost scheduler raises depends on the moment and the version
        if client.status == "running" and not isinstance(error, distributed.comm.CommClosedError):
            raise
        raise failed(error) from None
    finally:
        client.close()
