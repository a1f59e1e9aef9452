"""Fits for many k at little more than the price of one.

Only the largest k is seeded and refined. Each smaller one starts by merging the cheapest pair of
the last one's clusters, which is close to its optimum. Tiny inputs are merged all the way from
their rows.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.fit import Settings, fit
from gpukmeans.algorithms.lloyd import lloyd
from gpukmeans.algorithms.seeding import draw_seed
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.arrays import Array
from gpukmeans.lazy import cached_property
from gpukmeans.metrics.inputs import EncodedLabels
from gpukmeans.sources.memory import MemorySource

_WARD_WORK = 8e6
"""Up to this many rows^2 * (features + 16), merging the rows is quicker than seeding."""
_HOST_WORK = 4e5
"""Up to this many rows * clusters * (features + 16), Lloyd's iterations are mostly overhead."""
_HARTIGAN_TOL = 2e-4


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
    from gpukmeans.algorithms.merging import merge_cheapest, most_candidates  # imports Numba

    fitter = _Fitter(rows, Settings(min(ks[-1], rows.n_rows), seed=draw_seed(rng)))
    found, fits, mass = fitter.first(), [], rows.total_weight()
    for k in reversed(ks):
        while (count := int((kept := found.weights > 0).sum())) > k:
            # A long way down has a stop, and merging takes only so many clusters at once.
            fewer = min(
                count - (2 * k if count > 3 * k else k), most_candidates(rows.n_features) // 2
            )
            found = fitter.settle(merge_cheapest(found.centres[kept], found.weights[kept], fewer))
        fits.append(
            Fit(k, EncodedLabels.of(found.labels, rows.n_rows), float(found.inertia / mass))
        )
    return fits[::-1]


class _Fitter:
    """Fits of one set of rows, each by the method that is quickest for its size."""

    def __init__(self, rows: MemorySource, settings: Settings) -> None:
        self._rows, self._settings = rows, settings
        self._work = rows.n_rows * (rows.n_features + 16)

    def first(self) -> _Solution:
        """With at least the largest k, or else a cluster for each distinct row."""
        rows = self._rows
        if self._work * rows.n_rows <= _WARD_WORK:
            return self._by_hartigan(self._on_host[0], 0)
        centres, labels, weights, inertia, _ = fit(rows, self._settings)
        return _Solution(rows.backend.to_host(centres), labels, weights, inertia)

    def settle(self, start: np.ndarray) -> _Solution:
        if self._work * len(start) <= _HOST_WORK:
            return self._by_hartigan(start, self._settings.max_iter)
        backend, max_iter = self._rows.backend, self._settings.max_iter
        runs = lloyd(
            self._rows, backend.asarray(start[None]), max_iter, self._tolerance, Relocation()
        )
        centres, weights = backend.to_host(runs.centres)[0], backend.to_host(runs.weights)[0]
        inertia = runs.state.inertia(0, runs.centres[0, ...])
        return _Solution(centres, runs.state.labels(0), weights, inertia)

    def _by_hartigan(self, start: np.ndarray, passes: int) -> _Solution:
        from gpukmeans.algorithms.hartigan.settling import settle  # imports Numba

        centres, labels, errors = settle(*self._on_host, start, passes, _HARTIGAN_TOL)
        return _Solution(
            centres, labels, np.bincount(labels, self._on_host[1], len(start)), errors.sum()
        )

    @cached_property
    def _on_host(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, their weights and their indices."""
        rows, everyone = self._rows, np.arange(self._rows.n_rows)
        X = np.ascontiguousarray(rows.backend.to_host(rows.take(everyone)))
        return X, np.array(rows.host_weights()), everyone

    @cached_property
    def _tolerance(self) -> float:
        return shift_tolerance(self._rows, self._settings.tol)
