"""Sharing array code among threads on the CPU, with the same bits for any number of them."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from gpukmeans.backends.protocol import Backend

_blas_lock = threading.RLock()


@cache
def _controller(has_scipy: bool) -> ThreadpoolController:
    """Looking takes milliseconds, so it is repeated only once SciPy has brought its own BLAS."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS and LAPACK round differently with more threads. The limit is the whole process's."""
    with _blas_lock, _controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield


def for_each(
    backend: Backend,
    task: Callable[[Any], None],
    items: Iterable[Any],
    cycles: float,
    uses_blas: bool = False,
) -> None:
    """Call `task` for each item: on the `cpu` backend side by side, if all take enough `cycles`."""
    listed = list(items)

    def run(_: int, start: int, stop: int) -> None:
        for item in listed[start:stop]:
            task(item)

    plan = None
    if backend.name == "cpu":
        from gpukmeans.backends.cpu.threads import Plan

        plan = Plan.of(len(listed), cycles / len(listed))  # before BLAS's limit hides the threads
    with one_blas_thread() if uses_blas else nullcontext():
        if plan:
            plan.run(run)
        else:
            run(0, 0, len(listed))
