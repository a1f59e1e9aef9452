"""Choosing rows as first centres."""

import math

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.sources.memory import MemorySource

TIE = 1e-10
"""Totals this close, relatively, are equal: backends add in different orders, and must agree."""


def plusplus(sample: MemorySource, k: int, rngs: list[np.random.Generator]) -> Array:
    """Greedy k-means++: (runs, k, d) centres, a run for each generator.

    Each centre is the best of a few rows drawn in proportion to weight * squared distance.
    """
    backend, xp = sample.backend, sample.backend.xp
    trials = 2 + int(math.log(k))
    uniforms = backend.asarray(np.stack([rng.random((k, trials)) for rng in rngs], axis=1))
    chosen = [backend.asarray(np.concatenate([sample.draw(1, rng)[0] for rng in rngs]))]
    potentials = sample.block.potentials(chosen[0])
    for centre in range(1, k):
        totals = potentials.try_rows(potentials.draw(uniforms[centre, ...]))
        worse = totals > xp.min(totals, axis=1, keepdims=True) * (1 + TIE)
        chosen.append(potentials.choose(xp.argmin(xp.astype(worse, xp.int8), axis=1)))
    rows = sample.block.take(xp.reshape(xp.stack(chosen, axis=1), (-1,)))
    return xp.reshape(xp.astype(rows, xp.float64), (len(rngs), k, -1))


def random_rows(sample: MemorySource, k: int, rngs: list[np.random.Generator]) -> Array:
    """k different rows for each run, drawn in proportion to their weight."""
    weights = sample.weights_at(np.arange(sample.n_rows))
    # The first arrivals of exponential clocks are a weighted draw without replacement.
    with np.errstate(divide="ignore", over="ignore"):
        orders = [np.argsort(rng.exponential(size=len(weights)) / weights) for rng in rngs]
    indices = np.concatenate([np.resize(order, k) for order in orders])
    return sample.backend.xp.reshape(sample.take(indices), (len(rngs), k, -1))
