"""A whole k-means fit: start, run Lloyd's algorithm, keep the best restart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.lloyd import Runs, inertia_history, lloyd
from gpukmeans.algorithms.objective import KMEANS, Objective
from gpukmeans.algorithms.seeding import TIE
from gpukmeans.algorithms.start import Starter
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.arrays import Array, slabs
from gpukmeans.sources.checks import SMALLEST_SCALE
from gpukmeans.sources.protocol import Source


@dataclass(frozen=True)
class Settings:
    n_clusters: int
    init: str | Callable[[], np.ndarray] = "k-means++"
    """The name of a seeding method, or a function that gives the next restart's centres."""
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    refine: bool = True
    empty_clusters: str = "farthest"
    seed: int = 0
    objective: Objective = KMEANS

    def tolerance(self, source: Source) -> float:
        """Given centres promise scikit-learn's result, so their tolerance is exact."""
        return shift_tolerance(source, self.tol, is_exact=callable(self.init))


class Clustering(NamedTuple):
    """Arrays are on the source's backend. Labels and inertia belong to the centres."""

    centres: Array
    """(k, d) float64"""
    labels: Array
    weights: np.ndarray
    """(k,) the weight of each cluster, on the host."""
    inertia: float
    history: np.ndarray
    """The inertia after each iteration."""


class Iteration(NamedTuple):
    """What a callback is told after each Lloyd iteration over all rows."""

    restart: int
    """Counted from 0. Restarts that run together take turns."""
    number: int
    """Counted from 1."""
    centres: np.ndarray
    shift: float
    """The sum of the centres' squared moves; infinite if an empty cluster was refilled."""


def converting_centres(
    callback: Callable[[Iteration], object] | None, convert: Callable[[np.ndarray], np.ndarray]
) -> Callable[[Iteration], object] | None:
    """For a fit on altered rows: the callback sees centres in the terms of the caller's rows."""
    if callback is None:
        return None
    return lambda iteration: callback(iteration._replace(centres=convert(iteration.centres)))


def expected_work(shape: tuple[int, int], settings: Settings) -> float:
    """Roughly the multiply-adds of a fit, for choosing a backend."""
    return shape[0] * shape[1] * settings.n_clusters * settings.n_init * min(settings.max_iter, 30)


def check_fits(source: Source, n_clusters: int) -> None:
    if source.n_rows < n_clusters:
        raise ValueError(f"n_samples={source.n_rows} should be >= n_clusters={n_clusters}.")
    if 0 < source.value_range.largest < SMALLEST_SCALE:
        raise ValueError(
            f"Every value in X is below {SMALLEST_SCALE:g}, too small to square. Scale X up."
        )


def fit(
    source: Source, settings: Settings, callback: Callable[[Iteration], object] | None = None
) -> Clustering:
    """The restart with the least inertia, the earliest among equals."""
    check_fits(source, settings.n_clusters)
    return best_of(_restarts(source, settings, callback))


def best_of(restarts: Iterator[Clustering]) -> Clustering:
    best = next(restarts)
    for result in restarts:
        if result.inertia < best.inertia * (1 - TIE):
            best = result
    return best


def _restarts(
    source: Source, settings: Settings, callback: Callable[[Iteration], object] | None
) -> Iterator[Clustering]:
    tolerance = settings.tolerance(source)
    relocate = Relocation(settings.empty_clusters, settings.seed)

    def watch(first: int, number: int, moved: Array, centres: Array, shifts: Array) -> None:
        assert callback
        for run in np.flatnonzero(moved).tolist():
            callback(Iteration(first + run, number, centres[run].copy(), float(shifts[run])))

    for first, centres in starts(source, settings):
        watcher = partial(watch, first) if callback else None
        limits = settings.max_iter, tolerance
        runs = lloyd(source, centres, *limits, relocate, watcher, settings.objective)
        yield from results(source, runs)


def starts(source: Source, settings: Settings) -> Iterator[tuple[int, Array]]:
    """For each batch of restarts, the number of the first, and their (runs, k, d) centres."""
    rng = np.random.default_rng(settings.seed)
    rngs = rng.spawn(settings.n_init)
    starter = Starter(source, settings.n_clusters, settings.init, settings.refine, rng)
    # A run's state grows with the rows and with the centres.
    size = max(source.n_rows, settings.n_clusters * source.n_features)
    for batch in slabs(settings.n_init, source.backend.batch_rows // size):
        yield batch.start, starter.centres(rngs[batch])


def results(source: Source, runs: Runs) -> Iterator[Clustering]:
    for run in range(runs.centres.shape[0]):
        inertia = runs.state.inertia(run, runs.centres[run, ...])
        yield Clustering(
            centres=runs.centres[run, ...],
            labels=runs.state.labels(run),
            weights=source.backend.to_host(runs.weights[run, :]),
            inertia=inertia,
            history=inertia_history(runs, run, inertia),
        )
