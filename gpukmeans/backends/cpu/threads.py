"""Running serial kernels side by side.

A plain thread pool, unlike Numba's parallel layers, survives `fork` and calls from several threads.
It avoids `ThreadPoolExecutor` and `Thread.start`, where a Ctrl-C can leave a lock held for ever.
"""

import os
import sys
import threading
from _thread import start_new_thread
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

_CYCLES_WORTH_A_THREAD = 400_000
_CYCLES_BETWEEN_INTERRUPTS = 50_000_000


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size, self._most = 0, os.cpu_count() or 1

    def grow(self, size: int) -> None:
        with suppress(RuntimeError):  # no thread can start once the main one has ended
            while self._size < min(size, self._most):
                start_new_thread(self._serve, ())
                self._size += 1

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


_pool = cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count() -> int:
    """The threads to use now, within CPU affinity, `OMP_NUM_THREADS` and threadpoolctl limits."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdigit():
        limits.append(int(requested))
    limits += [library.num_threads for library in _native_pools("sklearn" in sys.modules)]
    return max(1, min(limit for limit in limits if limit))


@cache
def _native_pools(has_sklearn: bool) -> list[Any]:
    """The libraries through which threadpoolctl's limits show: OpenMP, or else BLAS.

    Looking takes milliseconds, so it is repeated only once scikit-learn has brought OpenMP in.
    """
    controller = ThreadpoolController()
    return controller.select(user_api="openmp").lib_controllers or controller.lib_controllers


def share(task: Callable[[int, int], object], n_tasks: int, n_workers: int) -> None:
    """Call `task(worker, index)` for each index, on workers numbered from 0 (the caller).

    Workers take the next index as they come free. Ctrl-C stops them after their current task.
    """
    pending, errors = iter(range(n_tasks)), []
    # Whoever takes a helper's lock first decides: it works and is waited for, or it came too late.
    locks = [threading.Lock() for _ in range(1, min(n_workers, n_tasks))]

    def work(worker: int) -> None:
        for index in pending:
            task(worker, index)

    def help_out(worker: int) -> None:
        if locks[worker - 1].acquire(blocking=False):
            try:
                work(worker)
            except BaseException as error:
                errors.append(error)
            finally:
                locks[worker - 1].release()

    try:
        for worker in range(1, len(locks) + 1):
            _pool().grow(worker + 1)  # with a spare, for tasks that share out work of their own
            _pool().jobs.put(partial(help_out, worker))
        work(0)
    finally:
        for _ in pending:
            pass
        for lock in locks:
            lock.acquire()
    if errors:
        raise errors[0]


class Plan(NamedTuple):
    """How to share out a range of items."""

    n_items: int
    items_per_task: int
    workers: int

    @classmethod
    def of(cls, n_items: int, cycles_each: float, multiple: int = 1) -> "Plan":
        """Tasks of a `multiple` of items: enough to balance the load, and quick to interrupt."""
        is_small = n_items * cycles_each < 2 * _CYCLES_WORTH_A_THREAD
        return cls.within(1 if is_small else thread_count(), n_items, cycles_each, multiple)

    @classmethod
    def within(cls, most_workers: int, n_items: int, cycles_each: float, multiple: int) -> "Plan":
        cycles = n_items * cycles_each
        shares = int(cycles / _CYCLES_WORTH_A_THREAD)
        workers = max(min(shares, most_workers), 1)
        n_tasks = workers * min(max(shares // (2 * workers), 1), 8) if workers > 1 else 1
        n_tasks = max(n_tasks, int(cycles / _CYCLES_BETWEEN_INTERRUPTS))
        return cls(n_items, max(-(-n_items // (n_tasks * multiple)), 1) * multiple, workers)

    def run(self, task: Callable[[int, int, int], object]) -> None:
        """Call `task(worker, start, stop)` over all items."""
        n_items, size, workers = self
        if size >= n_items:
            task(0, 0, n_items)
            return

        def numbered(worker: int, index: int) -> None:
            task(worker, index * size, min((index + 1) * size, n_items))

        share(numbered, -(-n_items // size), workers)
