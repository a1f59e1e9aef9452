"""Sharing array code among threads on the CPU, with the same bits for any number of them."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from gpukmeans.backends.protocol import Backend
from gpukmeans.parallel import one_blas_thread, parallel_map


def for_each(
    backend: Backend,
    task: Callable[[Any], None],
    items: Iterable[Any],
    cycles: float,
    uses_blas: bool = False,
) -> None:
    """`parallel_map` for tasks that compute on a backend's arrays, and take `cycles` in all.

    Only NumPy's are shared out: a GPU's device and stream belong to the calling thread.
    """
    listed = list(items)
    with one_blas_thread() if uses_blas else nullcontext():
        parallel_map(task, listed, cycles / max(len(listed), 1) if backend.xp is np else 0)
