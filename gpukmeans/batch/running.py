"""Where a job's rows are worked on: in this process within a budget, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import select_backend
from gpukmeans.batch.events import Report
from gpukmeans.sources.budget import Costs, Keep, default_budget
from gpukmeans.sources.dataset import Dataset, FilePiece
from gpukmeans.sources.parted import Parts
from gpukmeans.sources.storage import StorageError, redacted
from gpukmeans.sources.stream import StreamedParts

_CLUSTER_PART_BYTES = 1 << 27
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
) -> Iterator[tuple[Backend, Parts]]:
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
        pieces = data.pieces(partial(costs.part_rows, budget))
        like_the_rows = np.broadcast_to(np.zeros((), costs.dtype), (data.n_rows, costs.n_features))
        chosen = select_backend(backend, like_the_rows, work)
        with chosen.activate():
            stream = StreamedParts(chosen, pieces, costs._replace(dtype=data.layout.dtype), budget)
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
) -> Iterator[tuple[Backend, Parts]]:
    try:
        import distributed
    except ImportError:
        raise ValueError("--scheduler needs Dask. Run: pip install dask distributed") from None
    from gpukmeans.sources.cluster import ClusterParts

    def failed(error: Exception) -> StorageError:
        return StorageError(redacted(f"The Dask cluster at {scheduler} failed ({error!r})."))

    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except OSError as error:
        raise failed(error) from None
    try:
        client.wait_for_workers(1, _WAIT_SECONDS)
        client.run(check_backend, backend, None)
        # A few parts for each thread, so that the workers finish together.
        even = -(-data.n_rows // (2 * sum(client.nthreads().values())))
        size = max(min(_CLUSTER_PART_BYTES // costs.rows(1), even), 1)
        pieces = data.pieces(lambda _: size)
        loaded = [(rows, None) for rows in client.map(_read, pieces, pure=False)]
        spans, costs = [piece.span for piece in pieces], costs._replace(dtype=data.layout.dtype)
        parts = ClusterParts(client, loaded, spans, costs, backend, work)
        yield parts.home_backend, parts
    except (TimeoutError, distributed.CancelledError, distributed.KilledWorker) as error:
        raise failed(error) from None
    except Exception as error:  # what a lost scheduler raises depends on the moment and the version
        if client.status == "running" and not isinstance(error, distributed.comm.CommClosedError):
            raise
        raise failed(error) from None
    finally:
        client.close()


def _read(piece: FilePiece) -> np.ndarray:
    return piece.load()[0]
