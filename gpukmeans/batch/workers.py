"""Where a job's chunks are worked on: in this process within a budget, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpukmeans.backends.select import select_backend
from gpukmeans.parallel import parallel_imap
from gpukmeans.sources.budget import Costs, default_budget
from gpukmeans.sources.partitioned import Partitions
from gpukmeans.sources.storage import StorageError, redacted
from gpukmeans.sources.streaming import Chunk, StreamedPartitions

if TYPE_CHECKING:
    from gpukmeans.sources.dask_cluster import Cluster

_Result = TypeVar("_Result")

_FIRST_WORKER_SECONDS = 600
_PATIENCE_SECONDS = 30
"""Long enough for Dask to restart a worker that has died."""


class Workers:
    """This process. `budget` is the bytes that each worker may fill with rows."""

    is_local = True
    count = 1

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def flat_map(
        self, task: Callable[[Any], Iterator[_Result]], items: Sequence[Any], threads: int = 1
    ) -> Iterator[_Result]:
        """All that the task yields for each item, in order."""
        if threads == 1:
            for item in items:
                yield from task(item)
            return
        with closing(parallel_imap(partial(_listed, task), items, threads)) as results:
            yield from chain.from_iterable(results)

    def partitions(
        self, chunks: Sequence[Chunk], costs: Costs, budget: int, backend: str, work: float
    ) -> Partitions:
        chosen = select_backend(backend, costs.like(chunks[-1].span.stop), work)
        return StreamedPartitions(chosen, chunks, costs, budget)


class _DaskWorkers(Workers):
    is_local = False

    def __init__(self, cluster: "Cluster") -> None:
        super().__init__(min(cluster.budgets().values()))
        self._cluster, self.count = cluster, len(cluster.threads())

    def flat_map(
        self, task: Callable[[Any], Iterator[_Result]], items: Sequence[Any], threads: int = 1
    ) -> Iterator[_Result]:
        return chain.from_iterable(self._cluster.imap(partial(_listed, task), items))

    def partitions(
        self, chunks: Sequence[Chunk], costs: Costs, budget: int, backend: str, work: float
    ) -> Partitions:
        from gpukmeans.sources.dask_cluster import ClusterPartitions

        return ClusterPartitions(self._cluster, chunks, costs, backend, work, budget=budget)


@contextmanager
def open_workers(memory: int | None, scheduler: str | None, backend: str) -> Iterator[Workers]:
    """Fails before anything is read if a GPU was asked for and the workers have none."""
    if not scheduler:
        _check_backend(backend)
        yield Workers(memory or default_budget())
        return
    if memory:
        raise ValueError("--memory does not apply to a cluster: set the workers' limits.")
    try:
        import distributed
    except ImportError:
        raise ValueError("--scheduler needs Dask. Run: pip install dask distributed") from None
    from gpukmeans.sources.dask_cluster import Cluster

    def failed(error: Exception) -> StorageError:
        return StorageError(redacted(f"The Dask cluster at {scheduler} failed ({error!r})."))

    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except OSError as error:
        raise failed(error) from None
    try:
        client.wait_for_workers(1, _FIRST_WORKER_SECONDS)
        try:
            client.run(_check_backend, backend)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"Install this gpukmeans on every Dask worker ({error}).") from None
        yield _DaskWorkers(Cluster(client, _PATIENCE_SECONDS))
    except (TimeoutError, distributed.CancelledError, distributed.KilledWorker) as error:
        raise failed(error) from None
    except Exception as error:  # what a lost scheduler raises depends on the moment and the version
        if client.status == "running" and not isinstance(error, distributed.comm.CommClosedError):
            raise
        raise failed(error) from None
    finally:
        client.close()


def _check_backend(backend: str) -> None:
    select_backend(backend, np.empty(0), 0)


def _listed(task: Callable[[Any], Iterator[_Result]], item: Any) -> list[_Result]:
    return [*task(item)]
