"""Small jobs run on NumPy until the CPU kernels are worth compiling, which takes a while.

All backends give the same answer, so only time is at stake. A file beside Numba's cache adds up the
seconds that NumPy has taken. Once they pass an allowance, or a large job has come, every job on the
CPU gets the kernels. So a first try is quick, and regular use soon has full speed.
"""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from gpukmeans import __version__
from gpukmeans.backends.array_api import ArrayApiBackend

_ALLOWANCE_SECONDS = 2.5
_LONGEST_JOB_SECONDS = 4.0
# Rough costs on NumPy. It takes as long over each distance as over 30 features.
_SECONDS_A_VALUE, _SECONDS_A_MULTIPLY_ADD, _FEATURES_A_DISTANCE = 2e-6, 2e-10, 30

_spent = 0.0
"""As far as this process knows. It also counts where no file can be written."""
_is_active = ContextVar("is_active", default=False)


class FirstRunBackend(ArrayApiBackend):
    def __init__(self) -> None:
        super().__init__(np, "cpu")

    @contextmanager
    def activate(self) -> Iterator[None]:
        # Not the clock's time, which a busy machine would run up in the middle of a first job.
        start, token = time.thread_time(), _is_active.set(True)
        try:
            yield
        finally:
            _is_active.reset(token)
            _spend(time.thread_time() - start)


def is_active() -> bool:
    """Whether this thread is within such a job."""
    return _is_active.get()


def can_do_without_kernels(shape: tuple[int, ...], work: float) -> bool:
    """For a job of about `work` multiply-adds on an array of this shape."""
    slowdown = 1 + _FEATURES_A_DISTANCE / max(shape[-1], 1) if shape else 1
    seconds = math.prod(shape) * _SECONDS_A_VALUE + work * slowdown * _SECONDS_A_MULTIPLY_ADD
    return seconds < _LONGEST_JOB_SECONDS and _has_allowance()


def use_kernels_from_now_on() -> None:
    _spend(math.inf)


def _has_allowance() -> bool:
    global _spent
    for path in _ledgers() if _spent < _ALLOWANCE_SECONDS else ():
        with suppress(OSError, ValueError):
            _spent = max(_spent, float(path.read_bytes()))
    return _spent < _ALLOWANCE_SECONDS


def _spend(seconds: float) -> None:
    global _spent
    if _has_allowance():
        _spent += seconds
        for path in _ledgers():
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(repr(_spent))  # a torn write only counts as no time spent
                break


def _ledgers() -> list[Path]:
    """Where Numba would put its cache, in its order, and with a suffix that is cleared with it."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    own = os.path.expanduser("~/.cache/numba")  # noqa: PTH111  (Path's raises without a home)
    folders = [Path(chosen)] if chosen else [Path(__file__).parent / "cpu/__pycache__", Path(own)]
    name = f"gpukmeans-{__version__}-seconds-on-numpy.{sys.implementation.cache_tag}.nbi"
    return [folder / name for folder in folders]
