"""Partitions on the workers of a Dask cluster.

Each worker thread streams its own share of the chunks, within its part of the worker's memory. When
workers come or go the chunks are dealt again, which costs time and changes no answer.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future, get_worker

from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.select import select_backend
from gpukmeans.sources.budget import Costs, budget_within, default_budget
from gpukmeans.sources.partition import Answer
from gpukmeans.sources.partitioned import add_up
from gpukmeans.sources.sealing import sealed
from gpukmeans.sources.streaming import Chunk, StreamedPartitions

_PAUSING_SHARE = 0.8
"""Of its memory limit. Dask gives no work to a worker that holds more."""


class Cluster:
    """A client that raises `TimeoutError` after `patience` seconds without a worker."""

    def __init__(self, client: Client, patience: float = math.inf) -> None:
        self.client, self._patience = client, patience
        self._budgets: dict[str, int] = {}

    def threads(self) -> list[str]:
        """A worker's address for each thread."""
        threads = self.client.sync(self._threads)
        return [worker for worker in sorted(threads) for _ in range(threads[worker])]

    def budgets(self) -> dict[str, int]:
        """The bytes that each thread of each worker may use."""
        workers = set(self.threads())
        if new := workers - self._budgets.keys():
            self._budgets |= self.client.run(_thread_budget, workers=[*new])
        return {worker: self._budgets[worker] for worker in workers}

    def submit(self, task: Callable[..., Any], *inputs: Any, worker: str | None = None) -> Future:
        where = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self.client.submit(sealed(task), *inputs, pure=False, **where)

    def gather(self, futures: list[Future]) -> list[Any]:
        return self.client.sync(self._gather, futures)

    def imap(self, task: Callable[[Any], Answer], items: Iterable[Any]) -> Iterator[Answer]:
        """The results in order, with few waiting at a time."""
        pending, ahead = deque[Future](), 2 * len(self.threads())
        for item in items:
            pending.append(self.submit(partial(task, item)))
            if len(pending) > ahead:
                yield from self.gather([pending.popleft()])
        while pending:
            yield from self.gather([pending.popleft()])

    async def _threads(self) -> dict[str, int]:
        deadline = time.monotonic() + self._patience
        while not await self.client.scheduler.ncores_running():
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"no worker for {self._patience:g} seconds: all are gone, or out of memory"
                )
            await asyncio.sleep(0.2)
        return await self.client.scheduler.ncores() or await self._threads()

    async def _gather(self, futures: list[Future]) -> list[Any]:
        """Dask alone would wait for ever once the last worker is gone or paused."""
        gathering = asyncio.ensure_future(self.client.gather(futures, asynchronous=True))
        try:
            while not (await asyncio.wait([gathering], timeout=1))[0]:
                await self._threads()
            return gathering.result()
        finally:
            gathering.cancel()


def _thread_budget(dask_worker: Any) -> int:
    limit = int(_PAUSING_SHARE * (dask_worker.memory_manager.memory_limit or 0))
    return (budget_within(limit) if limit else default_budget()) // dask_worker.state.nthreads


@dataclass
class HeldChunk:
    """A chunk of a Dask array. Dask holds its rows, and lends them for one task at a time."""

    span: range
    lent: Any = None
    mapping: None = None

    def load(self) -> tuple[Array, Array | None]:
        return self.lent

    def take(self, indices: np.ndarray) -> np.ndarray:
        return to_host(self.lent[0][indices])


class _Share:
    """Some chunks, and what their worker keeps of them. A copy starts afresh."""

    def __init__(
        self, worker: str, chunks: list[Any], costs: Costs, budget: int, backend: str, work: float
    ) -> None:
        self._made_from = worker, chunks, costs, budget, backend, work
        self._partitions: StreamedPartitions | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Share, self._made_from

    def run(self, job: Callable[[StreamedPartitions], Answer], held: list[Any]) -> Answer:
        worker, chunks, costs, budget, backend, work = self._made_from
        with self._lock:  # Dask may run a task twice
            try:
                for chunk, loaded in zip(chunks, held, strict=False):
                    chunk.lent = loaded
                if self._partitions is None:
                    rows = held[0][0] if held else costs.like(sum(len(it.span) for it in chunks))
                    # Standing in for a lost worker, this one has spent its budget already.
                    budget *= get_worker().address == worker
                    chosen = select_backend(backend, rows, work)
                    self._partitions = StreamedPartitions(chosen, chunks, costs, budget)
                return job(self._partitions)
            finally:
                for chunk in chunks[: len(held)]:
                    chunk.lent = None


class _Hand(NamedTuple):
    """The chunks that are dealt to one task."""

    worker: str
    indices: list[int]
    budget: int


class ClusterPartitions:
    """`held` has futures of the rows and weights of each chunk, if they are `HeldChunk`s.

    Otherwise no thread uses more than `budget` bytes.
    """

    def __init__(
        self,
        cluster: Cluster,
        chunks: Sequence[Chunk],
        costs: Costs,
        backend: str,
        work: float,
        held: Sequence[tuple[Future, Future | None]] = (),
        budget: int = 0,
    ) -> None:
        self._cluster, self._chunks, self._costs, self._held = cluster, chunks, costs, held
        self._new_share = partial(_Share, costs=costs, backend=backend, work=work)
        self.spans: Sequence[range] = [chunk.span for chunk in chunks]
        self.n_features, self.dtype = costs.n_features, costs.dtype
        self.backend = select_backend("cpu", np.empty(0), 0)
        """For samples and centres: the client needs no GPU."""
        self._budget = budget
        self._hands: list[_Hand] = []
        self._shares: list[Future] = []

    def ask(
        self, question: Callable[..., Answer], arguments: Mapping[int, tuple[Any, ...]]
    ) -> Iterator[Answer]:
        return self._answers(partial(_ask, question), arguments)

    def take(self, indices: Mapping[int, tuple[np.ndarray]]) -> Iterator[np.ndarray]:
        return self._answers(_take, indices)

    def total(self, question: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        self._deal()
        job = partial(_total, question, arguments)
        return add_up(iter(self._run(dict.fromkeys(range(len(self._hands)), job))))

    def _answers(
        self, job: Callable[..., list[Any]], arguments: Mapping[int, Any]
    ) -> Iterator[Any]:
        self._deal()
        jobs, order = {}, []
        for number, hand in enumerate(self._hands):
            own = {at: arguments[it] for at, it in enumerate(hand.indices) if it in arguments}
            if own:
                jobs[number] = partial(job, own)
                order += [hand.indices[at] for at in own]
        answers = [answer for answers in self._run(jobs) for answer in answers]
        return (answers[at] for at in np.argsort(order))

    def _run(self, jobs: Mapping[int, Callable[[StreamedPartitions], Answer]]) -> list[Answer]:
        futures = []
        for number, job in jobs.items():
            worker, indices, _ = self._hands[number]
            held = [self._held[index] for index in indices] if self._held else []
            task, share = partial(_run_share, job), self._shares[number]
            futures.append(self._cluster.submit(task, share, held, worker=worker))
        return self._cluster.gather(futures)

    def _deal(self) -> None:
        hands = self._where_held() if self._held else self._evenly()
        if hands == self._hands:
            return
        self._hands, self._shares = hands, []
        for worker, indices, budget in hands:
            chunks = [self._chunks[index] for index in indices]
            share = partial(self._new_share, worker, chunks, budget=budget)
            self._shares.append(self._cluster.submit(share, worker=worker))

    def _evenly(self) -> list[_Hand]:
        """Neighbours stay together, as a file is quickest read in order."""
        budgets, threads = self._cluster.budgets(), self._cluster.threads()
        middles = [(span.start + span.stop) / (2 * self.spans[-1].stop) for span in self.spans]
        dealt = defaultdict(list)
        for index, middle in enumerate(middles):
            dealt[int(middle * len(threads))].append(index)
        return [
            _Hand(threads[at], own, min(budgets.get(threads[at], 0), self._budget))
            for at, own in dealt.items()
        ]

    def _where_held(self) -> list[_Hand]:
        """A task needs all its chunks in memory at once, so each hand fits a thread's budget."""
        cluster, rows = self._cluster, [rows for rows, _ in self._held]
        while not all((holders := cluster.client.who_has(rows)).get(it.key) for it in rows):
            cluster.gather([cluster.submit(len, it) for it in rows if not holders.get(it.key)])
        budgets, threads = cluster.budgets(), cluster.threads()
        on_worker = defaultdict(list)
        for index, future in enumerate(rows):
            on_worker[min(holders[future.key])].append(index)
        hands = []
        for worker, indices in on_worker.items():
            n_threads, budget = threads.count(worker) or 1, budgets.get(worker, 1)
            size = self._costs.rows(sum(len(self.spans[index]) for index in indices))
            rounds = -(-size // (n_threads * budget))
            # Rows that were kept here could not be spilled, as Dask must if they do not all fit.
            budget = 2 * budget + self._costs.passing(max(map(len, self.spans)), False)
            count = min(n_threads * (1 if rounds == 1 else 2 * rounds), len(indices))
            hands += [
                _Hand(worker, indices[at::count], budget * (rounds == 1)) for at in range(count)
            ]
        return hands


def _run_share(
    job: Callable[[StreamedPartitions], Answer], share: _Share, held: list[Any]
) -> Answer:
    return share.run(job, held)


def _ask(question: Callable[..., Any], arguments: Any, own: StreamedPartitions) -> list[Any]:
    return [*own.ask(question, arguments)]


def _take(indices: Any, own: StreamedPartitions) -> list[np.ndarray]:
    return [*own.take(indices)]


def _total(question: Callable[..., Any], arguments: Any, own: StreamedPartitions) -> np.ndarray:
    return own.total(question, *arguments)
