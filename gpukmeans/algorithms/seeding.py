"""Choosing rows as first centres.

Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007.
"""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.sources.memory import MemorySource

Init: TypeAlias = str | Callable[[], np.ndarray]
"""The name of a seeding method, or a function that gives the next restart's centres."""


def draw_seed(random_state: Any) -> int:
    """One number that decides a fit. None draws it from NumPy's global generator."""
    if random_state is None:
        return int(np.random.randint(2**32, dtype=np.int64))
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return int(np.random.default_rng(random_state).integers(2**32))


def seed_rows(
    sample: MemorySource, k: int, init: str, runs: int, rng: np.random.Generator
) -> np.ndarray:
    """(runs, k, d) on the host. Every method but "random" is k-means++."""
    backend = sample.backend
    if init == "random":
        weights = sample.host_weights()
        rows = np.concatenate([draw_distinct(weights, k, rng) for _ in range(runs)])
    else:
        rows = backend.to_host(plusplus_rows(sample, k, runs, rng)).ravel()
    return backend.to_host(sample.take(rows)).reshape(runs, k, -1)


def plusplus_rows(
    sample: MemorySource, k: int, runs: int, rng: np.random.Generator, trials: int | None = None
) -> Array:
    """(runs, k) indices, each the best of a few rows drawn by weight * squared distance."""
    backend, running = sample.backend, sample.host_weights().cumsum()
    uniforms = rng.random((k, runs, trials or 2 + int(math.log(k))))
    first = running.searchsorted(uniforms[0, :, 0] * running[-1], side="right")
    return sample.block.plusplus(backend.asarray(first), backend.asarray(uniforms[1:]))


def draw_distinct(odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A weighted draw without replacement, which starts over if it runs out of rows."""
    lots = odds / rng.standard_exponential(len(odds))
    return np.resize(np.argsort(-lots, kind="stable")[: max(np.count_nonzero(lots), 1)], count)
