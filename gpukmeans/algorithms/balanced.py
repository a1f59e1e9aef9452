"""K-means with limits on the clusters' sizes.

Bradley, Bennett and Demiriz, "Constrained k-means clustering", 2000: the assignment of Lloyd's loop
becomes a flow of least cost. Its dual gives each cluster a *price*, and a row then belongs where
its squared distance plus the price is least. Prices change little from step to step, and from a
sample to all rows, so only the rows near a border take part in the flow, each with a few centres.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.fit import Clustering, Iteration, Settings, best_of, fit
from gpukmeans.algorithms.fitted import Callback
from gpukmeans.algorithms.objective import KMEANS, Objective
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.protocol import Backend, Step
from gpukmeans.sources.groups import members
from gpukmeans.sources.memory import MemoryLloydState, MemorySource

_CANDIDATES, _MOST_CANDIDATES = 4, 12
_BORDER_ROWS, _BORDER_PER_MOVE = 256, 4
"""At least this many rows take part in a flow, and this many for each that wants to move."""
_SAMPLE_ROWS, _SAMPLE_ROWS_EACH, _SAMPLE_STEP = 4096, 128, 8
_TRIAL_STEPS, _MOST_SWAPS, _MOST_FAILURES = 4, 24, 3
_LEAST_GAIN = 1e-3
_SLAB_CELLS = 1 << 21


@dataclass(frozen=True)
class BalancedSettings(Settings):
    size_min: int | None = None
    size_max: int | None = None

    def limits(self, n: int) -> tuple[int, int]:
        k, least, most = self.n_clusters, self.size_min, self.size_max
        if least is None and most is None:
            return n // k, -(-n // k)
        if least and least * k > n:
            raise ValueError(
                f"{k} clusters of size_min={least} need {least * k} rows, but X has {n}."
            )
        if most is not None and most * k < n:
            raise ValueError(
                f"{k} clusters of size_max={most} hold {most * k} rows, but X has {n}."
            )
        return int(least or 0), int(min(most or n, n))


class Balanced(Objective):
    """Its limits hold only for the rows of the fit. New rows go to their nearest centre."""

    takes_sparse = labels_are_nearest = False


BALANCED = Balanced()


def fit_balanced(
    source: MemorySource, settings: BalancedSettings, callback: Callback
) -> Clustering:
    limits, rng = settings.limits(source.n_rows), np.random.default_rng([settings.seed, 1])
    restarts = (
        _fit(source, limits, settings, rng, callback and partial(_report, callback, number)).found
        for number in range(settings.n_init)
    )
    return best_of(restarts)


def _report(callback: Callable[[Iteration], object], restart: int, iteration: Iteration) -> None:
    callback(iteration._replace(restart=restart))


class _Run(NamedTuple):
    found: Clustering
    prices: np.ndarray


def _fit(
    source: MemorySource,
    limits: tuple[int, int],
    settings: Settings,
    rng: np.random.Generator,
    callback: Callback = None,
) -> _Run:
    """Many rows start from the centres and prices of a sample."""
    backend, n, k = source.backend, source.n_rows, settings.n_clusters

    def run(centres: np.ndarray, prices: np.ndarray, steps: int, watch: Callback = None) -> _Run:
        limited = _LimitedSource(backend, source.X, source.weights)
        limited.limits, limited.prices = limits, prices.copy()
        plain = replace(settings, init=centres.copy, n_init=1, refine=False, max_iter=steps)
        return _Run(fit(limited, plain, watch), limited.prices)

    size = max(n // _SAMPLE_STEP, _SAMPLE_ROWS_EACH * k, _SAMPLE_ROWS)
    rows = np.sort(rng.choice(n, size, replace=False)) if 2 * size <= n else np.arange(0)
    weights = None if source.weights is None else source.weights_at(rows)
    # The limits count rows, so the sample is even. It cannot stand for a few rows of great weight.
    is_fair = len(rows) and (weights is None or 2 * np.sum(weights > weights.max() / 1e3) > size)
    if is_fair and not callable(settings.init):
        sample = MemorySource(backend, source.rows(rows), weights)
        found, prices = _fit(
            sample, (limits[0] * size // n, -(-limits[1] * size // n)), settings, rng
        )
    else:
        seed, prices = int(rng.integers(2**32)), np.zeros(k)
        if callable(settings.init) and not settings.refine:
            return run(settings.init(), prices, settings.max_iter, callback)
        found = fit(source, replace(settings, n_init=1, seed=seed, max_iter=1, objective=KMEANS))
        if settings.refine and k > 2:
            start = run(backend.to_host(found.centres), prices, 2 * _TRIAL_STEPS)
            found, prices = _swap(source, start, partial(run, steps=_TRIAL_STEPS), rng)
    # A shift is then weighed against the inertia, as many rows can drift for long and gain nothing.
    scale = 0.3 * k * found.inertia / found.weights.sum() / (shift_tolerance(source, 1.0) or 1.0)
    settings = replace(settings, tol=settings.tol * max(coarsen(scale), 1.0))
    return run(backend.to_host(found.centres), prices, settings.max_iter, callback)


def _swap(
    source: MemorySource, best: _Run, run: Callable[..., _Run], rng: np.random.Generator
) -> _Run:
    """Move the least useful centre into the neediest cluster, while that lowers the inertia.

    A cluster's price times its size is what its room is worth, to lose or to double.
    """
    to_host, k, failures = source.backend.to_host, len(best.prices), 0
    for _ in range(_MOST_SWAPS):
        if not failures:
            centres, labels = to_host(best.found.centres), to_host(best.found.labels)
            worth = best.prices * np.bincount(labels, minlength=k)
            leads = _two_cheapest(source, best.found.centres, best.prices)[1]
            errors = (
                source.errors(best.found.centres, best.found.labels)
                * source.n_rows
                / source.total_weight()
            )
            useless = np.argsort(coarsen(np.bincount(labels, leads, k) + worth), kind="stable")
            needy = np.argsort(
                -coarsen(errors / min(source.n_features + 1, 8) + worth), kind="stable"
            )
        giver = useless[failures % 2]
        taker = needy[needy != giver][failures // 2]
        if not len(rows := np.flatnonzero(labels == taker)):
            break
        moved, prices = centres.copy(), best.prices.copy()
        step = (to_host(source.take(rng.choice(rows, 1)))[0] - centres[taker]) / 4
        moved[[giver, taker]], prices[giver] = centres[taker] + [step, -step], prices[taker]
        trial = run(moved, prices)
        is_better = trial.found.inertia < best.found.inertia * (1 - _LEAST_GAIN)
        best, failures = (trial, 0) if is_better else (best, failures + 1)
        if failures == _MOST_FAILURES:
            break
    return best


class _LimitedSource(MemorySource):
    """Rows for one run, whose steps meet the limits and leave their prices here."""

    limits: tuple[int, int]
    prices: np.ndarray

    def start_lloyd(self, centres: Array) -> MemoryLloydState:
        return _LimitedState(self, centres)


class _LimitedState(MemoryLloydState):
    """A row may always stay where it is, so every flow has a solution, and none raises inertia."""

    _source: _LimitedSource

    def __init__(self, source: _LimitedSource, centres: Array) -> None:
        _, k, d = centres.shape
        self._source, self._labels = source, np.full(source.n_rows, -1, np.int32)
        self._sums = source.backend.asarray(np.zeros((len(source.limb_split.rounders), k, d + 1)))

    def labels(self, run: int) -> Array:
        return self._source.backend.asarray(self._labels)

    def step(self, centres: Array, active: Array) -> Step:
        source, backend = self._source, self._source.backend
        if backend.to_host(active)[0]:
            old, new = self._labels, self._assign(centres[0, ...])
            changed = np.flatnonzero(old != new)
            for some in slabs(len(changed), _SLAB_CELLS // 16 // source.n_features):
                rows = changed[some]
                terms = map(backend.asarray, (source.weights_at(rows), old[rows], new[rows]))
                source.limb_split.move(backend.xp, self._sums, source.take(rows), *terms)
            self._labels = new
        return Step(self._sums[None, ...], backend.asarray(np.zeros(1)))

    def _assign(self, centres: Array) -> np.ndarray:
        """A flow that had to use dear moves had too few to choose from, and is done again."""
        source, k, n = self._source, centres.shape[0], self._source.n_rows
        if k == 1:
            return np.zeros(n, np.int32)
        best, leads = _two_cheapest(source, centres, source.prices)
        labels = (
            self._labels.copy() if self._labels[0] >= 0 else _within(best, leads, k, *source.limits)
        )
        count, width = (
            _BORDER_ROWS + _BORDER_PER_MOVE * np.count_nonzero(labels != best),
            _CANDIDATES,
        )
        if source.weights is not None:  # candidates are found without them, and so are rougher
            count, width = n, _MOST_CANDIDATES
        while True:
            border = np.inf if 2 * count >= n else np.partition(leads, count)[count]
            rows = np.flatnonzero((labels != best) | (leads <= border))
            candidates, costs = self._choices(centres, rows, labels[rows], min(width, k))
            others = np.bincount(labels, minlength=k) - np.bincount(labels[rows], minlength=k)
            prices = source.prices.copy()
            found = source.backend.balance(candidates, costs, others, prices, *source.limits)
            costs += source.prices[candidates]
            is_chosen = candidates == found[:, None]
            paid = np.max(costs, axis=1, where=is_chosen, initial=-np.inf) - costs.min(axis=1)
            if np.any(paid > 2 * border):
                count *= 4
            elif not is_chosen[:, 1:].any(axis=1).all() and width < _MOST_CANDIDATES:
                width = _MOST_CANDIDATES
            else:
                labels[rows], source.prices = found, prices
                return labels

    def _choices(
        self, centres: Array, rows: np.ndarray, labels: np.ndarray, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those rows' own clusters and their cheapest ones, with the weighted distances."""
        source, backend = self._source, self._source.backend
        candidates = np.empty((len(rows), 1 + width), np.int32)
        costs, candidates[:, 0] = np.empty(candidates.shape), labels
        for some in slabs(len(rows), _SLAB_CELLS // source.n_features):
            x = source.rows(rows[some])
            candidates[some, 1:] = _cheapest(backend, x, centres, source.prices, width)[0]
            block, every = backend.open(x, None), slice(0, x.shape[0])
            for slot, column in enumerate(candidates[some].T):
                found = block.distances(centres, backend.asarray(column.copy()), every)
                costs[some, slot] = coarsen(backend.to_host(found))
        costs *= source.weights_at(rows)[:, None] / (source.total_weight() / source.n_rows)
        return candidates, costs


def _two_cheapest(
    source: MemorySource, centres: Array, prices: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each row's cheapest cluster, and how much more the next one costs."""
    best, leads = np.empty(source.n_rows, np.int32), np.empty(source.n_rows)
    for rows in slabs(source.n_rows, _SLAB_CELLS // (source.n_features + 8)):
        x = source.rows(np.arange(rows.start, rows.stop))
        labels, costs = _cheapest(source.backend, x, centres, prices, 2)
        best[rows], leads[rows] = labels[:, 0], coarsen(costs[:, 1]) - coarsen(costs[:, 0])
    return best, leads


def _cheapest(
    backend: Backend, x: Array, centres: Array, prices: np.ndarray, count: int
) -> list[np.ndarray]:
    """By squared distance plus price: the root of the price is one more feature of a centre."""
    xp, heights = backend.xp, backend.asarray(np.sqrt(prices - prices.min())[:, None])
    lifted = backend.open(xp.concat([x, xp.zeros_like(x[:, :1])], axis=1), None)
    return [
        *map(backend.to_host, lifted.nearest_centres(xp.concat([centres, heights], axis=1), count))
    ]


def _within(labels: np.ndarray, leads: np.ndarray, k: int, least: int, most: int) -> np.ndarray:
    """Any labels that meet the limits, with few changes. The rows with the least lead move."""
    counts = np.bincount(labels, minlength=k)
    sizes = np.clip(counts, least, most)
    missing = len(labels) - sizes.sum()
    spare = most - sizes if missing > 0 else sizes - least
    sizes += np.sign(missing) * np.clip(abs(missing) - (np.cumsum(spare) - spare), 0, spare)
    result, groups = labels.copy(), members(labels, k)
    leaving = [
        rows[np.argsort(leads[rows], kind="stable")[:surplus]]
        for rows, surplus in zip(groups, counts - sizes, strict=True)
        if surplus > 0
    ]
    if leaving:
        result[np.concatenate(leaving)] = np.arange(k).repeat(np.maximum(sizes - counts, 0))
    return result
