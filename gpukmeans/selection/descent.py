"""Fits for many k at little more than the price of one.

Only the largest k is seeded and refined. Each smaller one starts by merging the cheapest pair of
the last one's clusters, which is close to its optimum.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.descent import descend, whole_lists
from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.fit import Settings, fit
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.merging import merge
from gpukmeans.algorithms.seeding import draw_seed
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.arrays import Array
from gpukmeans.metrics.inputs import EncodedLabels
from gpukmeans.sources.memory import MemorySource

_HARTIGAN_WORK = 4e6
"""Up to this many rows * clusters * (features + 16), Hartigan's steps are the quicker."""


class Fit(NamedTuple):
    k: int
    encoded: EncodedLabels
    variance: float
    """The inertia for a unit of weight."""


class _Solution(NamedTuple):
    """All but the labels are on the host."""

    centres: np.ndarray
    labels: Array
    weights: np.ndarray
    inertia: float


def fit_each(rows: MemorySource, ks: list[int], rng: np.random.Generator) -> list[Fit]:
    """A fit for each of the sorted `ks`. Past the number of distinct rows, all are the same."""
    settings = Settings(min(ks[-1], rows.n_rows), seed=draw_seed(rng))
    centres, labels, weights, inertia, _ = fit(rows, settings)
    found = _Solution(rows.backend.to_host(centres), labels, weights, inertia)
    fits, mass = [], rows.total_weight()
    for k in reversed(ks):
        while (count := int((kept := found.weights > 0).sum())) > k:
            clusters = found.centres[None, kept], found.weights[None, kept]
            fewer = 2 * k if count > 3 * k else k  # a long way down has a stop
            found = _converge(rows, merge(rows.backend, *clusters, fewer)[0], settings)
        fits.append(
            Fit(k, EncodedLabels.of(found.labels, rows.n_rows), float(found.inertia / mass))
        )
    return fits[::-1]


def _converge(rows: MemorySource, start: np.ndarray, settings: Settings) -> _Solution:
    """From (1, k, d) centres."""
    backend, k = rows.backend, start.shape[1]
    if rows.n_rows * k * (rows.n_features + 16) <= _HARTIGAN_WORK:
        lists = whole_lists(np.arange(rows.n_rows), 1, k)
        labels, distances, centres, weights = descend(rows, start, lists, 24)
        inertia = float(np.sum(distances * rows.host_weights()))
        return _Solution(centres, backend.asarray(labels), weights, inertia)
    tolerance = shift_tolerance(rows, settings.tol)
    runs = lloyd(rows, backend.asarray(start), settings.max_iter, tolerance, Relocation())
    centres, weights = backend.to_host(runs.centres)[0], backend.to_host(runs.weights)[0]
    inertia = runs.state.inertia(0, runs.centres[0, ...])
    return _Solution(centres, runs.state.labels(0), weights, inertia)
