"""A whole k-means fit: start, run Lloyd's algorithm, keep the best restart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.lloyd import Runs, inertia_history, lloyd
from gpukmeans.algorithms.objective import KMEANS, Objective
from gpukmeans.algorithms.refinement import MOST_ROUNDS
from gpukmeans.algorithms.sampling import Sampler
from gpukmeans.algorithms.seeding import Init
from gpukmeans.algorithms.start import Starter
from gpukmeans.algorithms.tolerance import noise_tolerance, shift_tolerance
from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.protocol import TIE, Means
from gpukmeans.backends.select import Job
from gpukmeans.sources.checks import SMALLEST_SCALE
from gpukmeans.sources.protocol import Source

EFFORTS = ("normal", "quick")


@dataclass(frozen=True)
class Settings:
    n_clusters: int
    init: Init = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    refine: bool = True
    empty_clusters: str = "farthest"
    seed: int = 0
    objective: Objective = KMEANS
    effort: str = "normal"
    max_samples: int | None = None

    def is_sampled(self, source: Source) -> bool:
        return self.max_samples is not None and self.max_samples < source.n_rows

    def iterations(self, source: Source) -> int:
        """The most Lloyd iterations over all rows. With none, they are only labelled."""
        is_quick = self.effort == "quick" and not callable(self.init)
        return 0 if is_quick or self.is_sampled(source) else self.max_iter

    def job(self, n_rows: int, n_features: int) -> Job:
        """A start, a few passes and the labels. On the CPU, bounds spare most of later passes."""
        is_brief = self.effort == "quick" or (self.max_samples or n_rows) < n_rows
        passes = 1 if is_brief else 1 + min(self.max_iter, 4)
        return Job(n_rows * n_features * self.n_clusters * self.n_init * passes, 300 * self.n_init)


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
    relocate = Relocation(settings.empty_clusters, settings.seed)

    def watch(first: int, number: int, moved: Array, centres: Array, shifts: Array) -> None:
        assert callback
        for run in np.flatnonzero(moved).tolist():
            callback(Iteration(first + run, number, centres[run].copy(), float(shifts[run])))

    for first, centres, tolerance in starts(source, settings, callback):
        watcher = partial(watch, first) if callback else None
        limits = settings.iterations(source), tolerance
        runs = lloyd(source, centres, *limits, relocate, watcher, settings.objective)
        yield from results(source, runs, settings)
        del runs  # or their bounds would lie beside those of the next batch


class Start(NamedTuple):
    """A batch of restarts."""

    first: int
    centres: Array
    """(runs, k, d)"""
    tolerance: float
    """The squared shift of the centres at which a run ends. It is the same for every batch."""


def starts(
    source: Source, settings: Settings, callback: Callable[[Iteration], object] | None = None
) -> Iterator[Start]:
    """With `max_samples` there is one: a whole fit of the sample, which `callback` watches."""
    rng, k, backend = np.random.default_rng(settings.seed), settings.n_clusters, source.backend
    if settings.is_sampled(source):
        assert settings.max_samples
        if settings.max_samples < k:
            raise ValueError(f"max_samples={settings.max_samples} should be >= n_clusters={k}.")
        rows, weights = Sampler(source, k, rng).summary_rows(settings.max_samples)
        spare = np.arange(k - len(rows))  # a row that was drawn twice counts once
        sample = source.subset(np.append(rows, spare), np.append(weights, 0 * spare))
        found = best_of(_restarts(sample, replace(settings, max_samples=None), callback))
        yield Start(0, found.centres[None, ...], 0.0)
        return
    rngs, is_quick = rng.spawn(settings.n_init), settings.effort == "quick"
    rounds = MOST_ROUNDS if settings.refine and not is_quick else 0
    starter, tolerance = Starter(source, k, settings.init, rng, rounds, is_quick), None
    # A run's state grows with the rows and with the centres.
    size = max(source.n_rows, k * source.n_features)
    for batch in slabs(settings.n_init, backend.batch_rows // size):
        centres = [starter.centres(rngs[batch.start])]
        if tolerance is None:
            # Given centres promise scikit-learn's result, so their tolerance is exact.
            tolerance = max(
                shift_tolerance(source, settings.tol, is_exact=callable(settings.init)),
                noise_tolerance(source, k, starter.mean_distance, settings.tol),
            )
        centres += map(starter.centres, rngs[batch][1:])
        yield Start(batch.start, backend.asarray(np.stack(centres)), tolerance)


def results(source: Source, runs: Runs, settings: Settings) -> Iterator[Clustering]:
    if not settings.iterations(source):
        runs = _without_empty_clusters(source, runs, settings)
    for run in range(runs.centres.shape[0]):
        inertia = runs.state.inertia(run, runs.centres[run, ...])
        yield Clustering(
            centres=runs.centres[run, ...],
            labels=runs.state.labels(run),
            weights=source.backend.to_host(runs.weights[run, :]),
            inertia=inertia,
            history=inertia_history(runs, run, inertia),
        )


def _without_empty_clusters(source: Source, runs: Runs, settings: Settings) -> Runs:
    """For a fit that only labels the rows. The other centres stay, which makes a step cheap."""
    backend, relocate = source.backend, Relocation(settings.empty_clusters, settings.seed)
    while (has_empty := ~backend.to_host(runs.weights).all(axis=1)).any():
        centres, (shift, gain) = backend.to_host(runs.centres).copy(), np.zeros((2, len(has_empty)))
        means = Means(backend.asarray(centres), runs.weights, has_empty, shift, gain)
        for run in has_empty.nonzero()[0].tolist():
            relocate(source, runs.state, run, runs.centres, means, False)
        if not shift.any():
            break
        step = runs.state.step(means.centres, backend.asarray(np.ones_like(has_empty)))
        weights = backend.means(step.sums, means.centres, source.is_float32).weights
        runs = runs._replace(centres=means.centres, weights=weights)
    return runs
