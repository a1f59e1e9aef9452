"""A job on the CPU runs on NumPy while that loses less time than the kernels would cost.

On a new machine the kernels cost seconds of compiling. A file beside Numba's cache adds up the time
on NumPy, and takes it off that price. Once they are compiled they cost each process an import.
A process that repeats itself is probably in a loop, so its earlier calls count many times over.
"""

import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from gpukmeans import __version__
from gpukmeans.backends.array_api import ArrayApiBackend

# The estimates below can be several times too low, so they meet only a part of each price.
_COMPILING_SECONDS, _SHARE_OF_COMPILING, _LOADING_SECONDS = 12.0, 1 / 3, 0.1
# Rough costs on NumPy. It takes as long over each distance as over 30 features.
_SECONDS_A_VALUE, _SECONDS_A_MULTIPLY_ADD, _FEATURES_A_DISTANCE = 2e-6, 2e-10, 30
_SECONDS_A_ROUND_TRIP = 5e-5
_CALLS_OF_A_KIND, _CALLS_OF_A_SIZE = 10, 500
"""How many more are expected. Trying ten values of k, or a fit twice, is no reason to compile."""

_spent = 0.0
"""On this machine, as far as this process knows. It also counts where no file can be written."""
_spent_on: defaultdict[Hashable, float] = defaultdict(float)
"""In this process, on each kind of call, and on repeats of each size."""
_is_active = ContextVar("is_active", default=False)


class FirstRunBackend(ArrayApiBackend):
    name = "cpu"

    def __init__(self, accounts: dict[Hashable, float] | None = None) -> None:
        """Its time is added to each of `accounts`, and counts as at least the value there."""
        super().__init__(np, "cpu")
        self._accounts = accounts or {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        # Not the clock's time, which a busy machine would run up in the middle of a first job.
        start, token = time.thread_time(), _is_active.set(True)
        try:
            yield
        finally:
            _is_active.reset(token)
            seconds = 0.0 if is_active() else time.thread_time() - start
            _spend(seconds)
            for account, least in self._accounts.items():
                _spent_on[account] += max(seconds, least)


def is_active() -> bool:
    """Whether this thread is within such a job."""
    return _is_active.get()


def without_kernels(
    shape: tuple[int, ...], work: float, round_trips: float, kind: str
) -> FirstRunBackend | None:
    """The backend for a job, as `select.Job` describes it, unless the kernels are worth it."""
    loading = _LOADING_SECONDS if kind and "numba" not in sys.modules else 0
    if not (price := max(_unpaid_seconds() * _SHARE_OF_COMPILING, loading)):
        return None
    slowdown, size = 1 + _FEATURES_A_DISTANCE / max(shape[-1], 1), (kind, shape, work)
    seconds = math.prod(shape) * _SECONDS_A_VALUE + work * slowdown * _SECONDS_A_MULTIPLY_ADD
    overhead = round_trips * _SECONDS_A_ROUND_TRIP
    accounts: dict[Hashable, float] = {kind: overhead} if kind else {}
    if size in _spent_on:
        accounts[size] = 0.0
    seconds += overhead + _CALLS_OF_A_KIND * _spent_on[kind] + _CALLS_OF_A_SIZE * _spent_on[size]
    return FirstRunBackend(accounts) if seconds < price else None


def use_kernels_from_now_on() -> None:
    _spend(math.inf)


def _unpaid_seconds() -> float:
    """What is left of the price of compiling."""
    global _spent
    for path in _ledgers() if _spent < _COMPILING_SECONDS else ():
        with suppress(OSError, ValueError):
            _spent = max(_spent, float(path.read_bytes()))
    return max(_COMPILING_SECONDS - _spent, 0)


def _spend(seconds: float) -> None:
    global _spent
    if _unpaid_seconds():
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
