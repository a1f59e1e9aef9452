"""Escaping Lloyd's local optima when the centres are few.

The sample is condensed into several small groups a centre. Their means are a tiny problem, on
which Hartigan's search tries a hundred arrangements in the time of a few passes over the rows.
"""

import numpy as np

from gpukmeans.algorithms.hartigan.search import search
from gpukmeans.algorithms.trial import Trial, clusters_after, iterate
from gpukmeans.sources.memory import MemorySource

_GROUPS_A_CENTRE, _USUAL_GROUPS = 6, 64
_PASSES = 2
_STEP = 0.25


def refine(sample: MemorySource, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    first = iterate(sample, centres, 0, 0.0)
    seeded = Trial.of(sample, first.means[0, ...], first.state.labels(0))
    centres, k = seeded.centres, len(centres)
    if seeded.inertia == 0 or seeded.is_clear():
        return centres
    # Half the groups start where the rows are, and half where the error is, as in far clusters.
    running = np.cumsum(seeded.weights / seeded.weights.sum() + seeded.costs / seeded.inertia)
    count = max(_GROUPS_A_CENTRE * k, min(_USUAL_GROUPS, sample.n_rows // 32)) - k
    places = (np.arange(count) + rng.random(count)) * (running[-1] / count)
    drawn = np.unique(running[:-1].searchsorted(places))
    rows, own = sample.backend.to_host(sample.take(drawn)), centres[seeded.labels[drawn]]
    # With many features, a mean is nearer to every row than another row is, so a group that
    # started on a row would stay that row alone. Only far rows are worth that.
    rows = np.where(seeded.far()[drawn, None], rows, own + _STEP * (rows - own))
    means, weights = clusters_after(sample, np.concatenate([centres, rows]), _PASSES)
    return search(means[weights > 0], weights[weights > 0], centres, rng, sample.n_rows)
