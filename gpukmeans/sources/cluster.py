"""Parts that live on the workers of a Dask cluster.

Each part has a *seat* beside its rows, in which a worker keeps the part's labels and bounds. When
a worker dies, Dask reads the rows again elsewhere, and the seat there starts empty.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from operator import methodcaller
from typing import Any, TypeAlias

import numpy as np
from distributed import Client, Future

from gpukmeans.arrays import Array
from gpukmeans.backends.select import select_backend
from gpukmeans.sources.budget import Costs, is_card_full
from gpukmeans.sources.part import Answer, Part
from gpukmeans.sources.parted import add_up

_Loaded: TypeAlias = tuple[Array, Array | None]
_TASKS_A_THREAD = 4
"""Answers that may wait for the client at once."""


class _Seat:
    """It is given the rows only so that Dask puts it beside them."""

    def __init__(self, _: _Loaded | None, span: range, backend: str, work: float) -> None:
        self._made_from = span, backend, work
        self._part: Part | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Seat, (None, *self._made_from)

    def answer(self, loaded: _Loaded, call: Callable[[Part], Answer]) -> Answer:
        span, backend, work = self._made_from
        with self._lock:  # Dask may run a task twice
            if self._part is None or self._part.rows is not loaded[0]:
                self._part = Part(select_backend(backend, loaded[0], work), span, *loaded)
            answer = call(self._part)
            if is_card_full(self._part.backend):
                self._part = None  # its rows cross the bus again on every pass
            return answer


def _asking(question: Callable[..., Answer], *arguments: Any) -> Callable[[Part], Answer]:
    """In a box that Dask does not search for keys or tasks."""
    return methodcaller("ask", question, *arguments)


def _add_answers(
    seats: list[_Seat], rows: list[_Loaded], call: Callable[[Part], np.ndarray]
) -> np.ndarray:
    return add_up(seat.answer(loaded, call) for seat, loaded in zip(seats, rows, strict=True))


class ClusterParts:
    """`loaded` are futures of each part's rows and weights, which Dask can compute again."""

    def __init__(
        self,
        client: Client,
        loaded: Sequence[tuple[Future, Future | None]],
        spans: Sequence[range],
        costs: Costs,
        backend: str,
        work: float,
    ) -> None:
        self._client, self._loaded = client, loaded
        self.spans, self.n_features, self.dtype = spans, costs.n_features, costs.dtype
        self.home_backend = select_backend("cpu", np.empty(0), 0)
        """For samples and centres: the client needs no GPU."""
        self._seats = client.map(_Seat, loaded, spans, backend=backend, work=work, pure=False)
        self._threads: dict[str, int] = client.nthreads()

    def ask(
        self, question: Callable[..., Answer], arguments: Mapping[int, tuple[Any, ...]]
    ) -> Iterator[Answer]:
        waiting = iter(arguments)
        size = _TASKS_A_THREAD * max(sum(self._threads.values()), 1)

        def submit() -> list[Future]:
            indices = list(islice(waiting, size))
            seats, rows = [self._seats[at] for at in indices], [self._loaded[at] for at in indices]
            calls = [_asking(question, *arguments[at]) for at in indices]
            return self._client.map(_Seat.answer, seats, rows, calls, pure=False) if calls else []

        batches = deque([submit()])
        while batches[0]:
            batches.append(submit())
            yield from self._client.gather(batches.popleft())

    def take(self, indices: Mapping[int, tuple[np.ndarray]]) -> Iterator[np.ndarray]:
        return self.ask(Part.take, indices)

    def total(self, question: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """One task for each thread of each worker, so that little is scheduled or sent."""
        groups = self._groups()
        seats = [[self._seats[index] for index in group] for group in groups]
        rows = [[self._loaded[index] for index in group] for group in groups]
        calls = [_asking(question, *arguments)] * len(groups)
        tasks = self._client.map(_add_answers, seats, rows, calls, pure=False)
        return add_up(iter(self._client.gather(tasks)))

    def _groups(self) -> list[list[int]]:
        """Parts that lie together. One that is being read again is on its own."""
        holders = self._client.who_has([rows for rows, _ in self._loaded])
        on_worker: dict[object, list[int]] = defaultdict(list)
        for index, (rows, _) in enumerate(self._loaded):
            on_worker[min(holders.get(rows.key) or [index])].append(index)
        return [
            indices[thread::threads]
            for worker, indices in on_worker.items()
            for threads in [min(self._threads.get(str(worker), 1), len(indices))]
            for thread in range(threads)
        ]
