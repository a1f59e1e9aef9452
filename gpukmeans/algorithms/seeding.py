"""Choosing rows as first centres."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import TIE
from gpukmeans.sources.memory import MemorySource


def draw_seed(random_state: Any) -> int:
    """One number that decides a fit. None draws it from NumPy's global generator."""
    if random_state is None:
        return int(np.random.randint(2**32, dtype=np.int64))
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return int(np.random.default_rng(random_state).integers(2**32))


def plusplus(sample: MemorySource, k: int, rngs: list[np.random.Generator]) -> Array:
    """Greedy k-means++: (runs, k, d) centres, a run for each generator."""
    xp = sample.backend.xp
    rows = sample.block.take(xp.reshape(plusplus_rows(sample, k, rngs), (-1,)))
    return xp.reshape(xp.astype(rows, xp.float64), (len(rngs), k, -1))


def plusplus_rows(
    sample: MemorySource, k: int, rngs: list[np.random.Generator], trials: int | None = None
) -> Array:
    """(runs, k) indices, each the best of a few rows drawn by weight * squared distance."""
    backend, trials = sample.backend, trials or 2 + int(math.log(k))
    uniforms = np.stack([rng.random((k, trials)) for rng in rngs], axis=1)
    running = np.cumsum(sample.host_weights())
    first = running.searchsorted(uniforms[0, :, 0] * running[-1], side="right")
    return sample.block.plusplus(backend.asarray(first), backend.asarray(uniforms[1:]))


def random_rows(sample: MemorySource, k: int, rngs: list[np.random.Generator]) -> Array:
    """k different rows for each run, drawn in proportion to their weight."""
    weights = sample.host_weights()
    return sample.backend.xp.stack([sample.take(_draw_distinct(weights, k, rng)) for rng in rngs])


def scalable(sample: MemorySource, k: int, rngs: list[np.random.Generator]) -> Array:
    """k-means||: draw 2k rows in a few rounds, weigh them by the rows they attract, and cluster
    them. Its number of steps grows with log k, not k."""
    seeds = []
    for rng in rngs:
        candidates, labels = _draw_in_rounds(sample, 2 * k, rng)
        summary = sample.subset(candidates, np.bincount(labels, sample.host_weights(), 2 * k))
        centres = summary.take(_draw_in_rounds(summary, k, rng)[0])[None, ...]
        seeds.append(lloyd(summary, centres, 3, 0.0, Relocation()).centres)
    return sample.backend.xp.concat(seeds)


def _draw_in_rounds(
    sample: MemorySource, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows drawn by weight * squared distance, up to half more a round, and each row's nearest."""
    weights = sample.host_weights()
    chosen = np.empty(0, np.int64)
    nearest, labels = np.full(len(weights), np.inf), np.zeros(len(weights), np.int64)
    while (have := len(chosen)) < count:
        odds = weights * nearest if have else weights
        new = _draw_distinct(odds, min(1 + have // 2, count - have), rng)
        if odds.any():  # rows drawn near one centre are probably near each other: keep one
            new = new[np.unique(labels[new], return_index=True)[1]]
        centres = sample.take(new)
        found = sample.block.assign(centres)
        distances = sample.host_distances(centres, found)
        closer = distances < nearest * (1 - TIE)
        labels[closer] = have + sample.backend.to_host(found)[closer]
        nearest[closer] = distances[closer]
        chosen = np.append(chosen, new)
    return chosen, labels


def _draw_distinct(odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A weighted draw without replacement, which starts over if it runs out of rows."""
    lots = odds / rng.standard_exponential(len(odds))
    return np.resize(np.argsort(-lots, kind="stable")[: max(np.count_nonzero(lots), 1)], count)


SEEDERS = {"k-means++": plusplus, "k-means||": scalable, "random": random_rows}
