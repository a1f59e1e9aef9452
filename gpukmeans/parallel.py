"""Running work side by side on threads. Kernels, NumPy, Arrow and Pillow all release the GIL.

Numba's parallel layers abort when called from two threads, or hang after `fork`. In
`ThreadPoolExecutor` and `Thread.start`, a Ctrl-C can leave a lock held for ever. So the threads
here are bare ones, and meet only at queues and locks whose calls an interrupt cannot split.
"""

import os
import sys
import threading
from _thread import start_new_thread
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_CYCLES_WORTH_A_THREAD = 400_000
_CYCLES_TO_WAKE = 200_000
_CYCLES_BETWEEN_INTERRUPTS = 50_000_000
_QUOTA_FILES = Path("/sys/fs/cgroup/cpu.max"), Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")


def thread_count() -> int:
    """The threads to use now, within the CPU quota, `OMP_NUM_THREADS` and threadpoolctl limits."""
    if (before := _blas.threads_before) is not None:
        return before
    limits = [_cpu_count()]
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdigit():
        limits.append(int(requested))
    # threadpoolctl's limits show through OpenMP, or else through BLAS.
    libraries = _native_libraries().lib_controllers
    openmp = [library for library in libraries if library.user_api == "openmp"]
    limits += [library.num_threads for library in openmp or libraries]
    return max(1, min(limit for limit in limits if limit))


@cache
def _cpu_count() -> int:
    # Importing joblib takes a tenth of a short command, and it only knows better under a limit.
    if "LOKY_MAX_CPU_COUNT" in os.environ or any(map(_holds_a_number, _QUOTA_FILES)):
        import joblib

        return joblib.cpu_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _holds_a_number(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.read_bytes()[:1].isdigit()


def _native_libraries() -> ThreadpoolController:
    """Looking takes milliseconds, so it is repeated only once an import has brought more in."""
    return _controller("scipy.linalg" in sys.modules, "sklearn" in sys.modules)


@cache
def _controller(has_scipy: bool, has_sklearn: bool) -> ThreadpoolController:
    return ThreadpoolController()


class _BlasLimit:
    """The limit is the whole process's, so the last thread to leave lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[object] = set()
        self.limiters: dict[ThreadpoolController, Any] = {}
        self.threads_before: int | None = None

    def leave(self, holder: object) -> None:
        self.holders.discard(holder)
        if not self.holders:
            while self.limiters:
                self.limiters.popitem()[1].restore_original_limits()
            self.threads_before = None


_blas = _BlasLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS and LAPACK round differently with more threads. `thread_count` stays as it was."""
    holder, controller = object(), _native_libraries()
    try:
        with _blas.lock:
            _blas.holders.add(holder)
            _blas.threads_before = thread_count()
            _blas.limiters.setdefault(controller, controller.limit(limits=1, user_api="blas"))
        yield
    finally:
        with _blas.lock:
            _blas.leave(holder)


class _Pool:
    """The threads that compute. They outlive a call, as many calls last under a millisecond."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size = 0

    def grow(self, size: int) -> None:
        with suppress(RuntimeError):  # no thread can start once the main one has ended
            while self._size < min(size, _cpu_count()):
                start_new_thread(self._serve, ())
                self._size += 1

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


_pool = cache(_Pool)


def _forget_other_threads() -> None:
    _pool.cache_clear()
    _cpu_count.cache_clear()
    _blas.lock = threading.Lock()
    _blas.holders.clear()
    _blas.leave(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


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
    head_start: int
    """More items for the first task. It is the caller's, which then seldom waits to be woken."""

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
        head = int(_CYCLES_TO_WAKE / (cycles_each * multiple)) * multiple if workers > 1 else 0
        size = max(-((head - n_items) // (n_tasks * multiple)), 1) * multiple
        return cls(n_items, size, workers, head)

    def run(self, task: Callable[[int, int, int], object]) -> None:
        """Call `task(worker, start, stop)` over all items."""
        n_items, size, workers, head = self
        if head + size >= n_items:
            task(0, 0, n_items)
            return
        edges = [0, *range(head + size, n_items, size), n_items]
        share(lambda worker, at: task(worker, edges[at], edges[at + 1]), len(edges) - 1, workers)


def parallel_map(
    task: Callable[[_Item], _Result],
    items: Iterable[_Item],
    cycles_each: float = _CYCLES_BETWEEN_INTERRUPTS,
) -> list[_Result]:
    """`[task(item) for item in items]`, on as many threads as that many processor cycles repay.

    >>> parallel_map(len, ["one", "three"])
    [3, 5]
    """
    results: list[Any] = list(items)

    def run(_: int, start: int, stop: int) -> None:
        results[start:stop] = [task(item) for item in results[start:stop]]

    Plan.of(len(results), cycles_each).run(run)
    return results


def parallel_imap(
    task: Callable[[_Item], _Result],
    items: Iterable[_Item],
    workers: int | None = None,
    ahead: int | None = None,
) -> Generator[_Result, None, None]:
    """`map(task, items)` on threads of its own: for tasks that wait, or results that are large.

    While the caller has one result, at most `ahead` more are in the making: by default two for
    each worker. Closing the iterator drops the tasks that have not started, and waits for the rest.
    """
    workers = workers or thread_count()
    pending: deque[Callable[[], _Result]] = deque()
    with _own_threads(workers) as submit:
        for item in items:
            pending.append(submit(partial(task, item)))
            if len(pending) > (2 * workers if ahead is None else ahead):
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()


@contextmanager
def in_background(task: Callable[..., _Result], *arguments: Any) -> Iterator[Callable[[], _Result]]:
    """Run a task during the block. Gives a function to call once, for its result or error."""
    with _own_threads(1) as submit:
        yield submit(partial(task, *arguments))


@contextmanager
def _own_threads(most: int) -> Iterator[Callable[[Callable[[], Any]], Callable[[], Any]]]:
    """Gives a function that queues a task, and returns one that waits for its result, once."""
    jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
    locks: list[Any] = []
    is_dropped = False

    def serve(running: Any, started: SimpleQueue[None]) -> None:
        with running:
            started.put(None)
            while job := jobs.get():
                if not is_dropped:
                    job()
                del job  # or an idle thread would keep the last item alive
        jobs.put(None)

    def submit(task: Callable[[], Any]) -> Callable[[], Any]:
        outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

        def job() -> None:
            try:
                outcome.put((task(), None))
            except BaseException as error:
                outcome.put((None, error))

        def wait() -> Any:
            result, error = outcome.get()
            if error is not None:
                raise error
            return result

        with suppress(RuntimeError):  # as in `_Pool.grow`
            if len(locks) < most:
                running, started = threading.Lock(), SimpleQueue[None]()
                start_new_thread(serve, (running, started))
                started.get()
                locks.append(running)
        if not locks:
            return task
        jobs.put(job)
        return wait

    try:
        yield submit
    except BaseException:
        is_dropped = True
        raise
    finally:
        jobs.put(None)
        for lock in locks:
            with lock:
                pass
