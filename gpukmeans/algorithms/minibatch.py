"""Mini-batch k-means: each centre is the running mean of the rows that batches have given it.

Sculley, "Web-scale k-means clustering", 2010.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.fit import Iteration, Settings, check_fits, fit
from gpukmeans.algorithms.fitted import Callback, Fitted, labelled
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.sampling import Sampler
from gpukmeans.algorithms.spherical import NoDirectionError
from gpukmeans.algorithms.start import Starter
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.select import Job
from gpukmeans.sources.groups import cluster_weights
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import RoughFit

_STEPS_BETWEEN_REASSIGNMENTS = 10
_PROBE_ROWS, _PROBE_CELLS = 4096, 1 << 22
_COST_SMOOTHING = 0.1
_WORTH_MOVING = 0.99
"""Centres keep their places unless moving them leaves less than this share of the inertia."""


@dataclass(frozen=True)
class MiniBatchSettings(Settings):
    max_iter: int = 100
    """In passes over the rows."""
    tol: float = 0.0
    batch_size: int = 1024
    max_no_improvement: int | None = 10
    init_size: int | None = None
    reassignment_ratio: float = 0.01
    compute_labels: bool = True

    def job(self, n_rows: int, n_features: int) -> Job:
        """Batches for a pass or two, each a few waits, and the labels."""
        work = n_rows * n_features * self.n_clusters * (0.5 + self.compute_labels)
        return Job(work, 300 * self.n_init + 8 * n_rows / self.batch_size)


class Stream(NamedTuple):
    """All that the next batch needs to know of those before it. On the host."""

    centres: np.ndarray
    counts: np.ndarray
    """The weight behind each centre."""
    first_shares: np.ndarray
    """Each centre's share of the weight at the start, which may be too small for batches to see."""
    n_steps: int
    usual_cost: float = 0.0
    """The mean squared distance from the rows of recent batches to their centres."""

    @classmethod
    def at(cls, centres: np.ndarray, are_given: bool = True) -> "Stream":
        """Centres with no weight behind them. Given ones have a share, and wait for their rows."""
        shares = np.zeros(len(centres))
        if are_given:
            shares[np.unique(centres, axis=0, return_index=True)[1]] = 1 / len(centres)
        return cls(centres, np.zeros(len(centres)), shares, 0)


def first_centres(source: MemorySource, settings: MiniBatchSettings) -> np.ndarray:
    """The best of `n_init` starts, judged on a sample."""
    k, rng = settings.n_clusters, np.random.default_rng(settings.seed)
    seeding = source
    if settings.init_size and settings.init_size < source.n_rows:
        seeding = source.subset(*source.draw(settings.init_size, rng))
    # Refinement gets few rounds, or it would outlast the batches.
    rounds = 4 if k * source.n_features <= 1024 < source.n_rows // 32 else 1
    starter = Starter(seeding, k, settings.init, rng, rounds * settings.refine, is_quick=True)
    starts, best = list(map(starter.centres, rng.spawn(settings.n_init))), 0
    if settings.n_init > 1:
        probe, each = _probe(source, settings), map(source.backend.asarray, starts)
        inertias = [probe.inertia(centres, probe.block.assign(centres)) for centres in each]
        best = int(np.argmin(coarsen(np.array(inertias))))
    return starts[best].copy()


def _probe(source: MemorySource, settings: MiniBatchSettings) -> MemorySource:
    k, rng = settings.n_clusters, np.random.default_rng([settings.seed, 1])
    return Sampler(source, k, rng).draw(max(_PROBE_ROWS, 16 * k))


def _begin(source: MemorySource, settings: MiniBatchSettings) -> Stream:
    """A stream for batches that will be drawn from the source."""
    k, probe = settings.n_clusters, _probe(source, settings)
    centres = first_centres(source, settings)
    on_device = source.backend.asarray(centres)
    weights = cluster_weights(probe, probe.block.assign(on_device), k)
    if probe is not source and not weights.all():  # a rare cluster, or an empty one?
        weights = cluster_weights(source, source.block.assign(on_device), k)
    shares = weights / weights.sum()
    # Refined centres are means of many rows already, which a first batch must not wipe out.
    rows_behind = min(settings.init_size or source.n_rows, probe.n_rows) * settings.refine
    return Stream(
        centres, shares * (rows_behind * source.total_weight() / source.n_rows), shares, 0
    )


def learn(
    stream: Stream, batch: MemorySource, unit: float = 1.0
) -> tuple[Stream, np.ndarray, float]:
    """The stream after a batch whose weights count `unit` times, its rows' costs and their mean."""
    centres, counts, costs = (_blend_wide if batch.is_wide else _blend)(stream, batch, unit)
    if batch.weights is None:
        cost = float(costs.sum() / len(costs))
    else:
        cost = float(np.average(costs, weights=batch.host_weights()))
    steps = stream.n_steps + 1
    usual = stream.usual_cost + (cost - stream.usual_cost) * max(1 / steps, _COST_SMOOTHING)
    return Stream(centres, counts, stream.first_shares, steps, usual), costs, cost


def learn_in_order(
    before: Stream, batch: MemorySource, settings: MiniBatchSettings
) -> tuple[Stream, float]:
    """`learn` for batches in any order, such as sorted by group. Also gives the mean cost.

    A batch says nothing of the rows that came before, so no centre is judged by it. Instead, a
    batch that the centres serve unusually badly is clustered together with them, each weighing as
    much as its rows (Guha et al., "Clustering data streams: theory and practice", 2003).
    """
    after, _, cost = learn(before, batch)
    is_waiting = (after.counts == 0) & (after.first_shares > 0)
    has_spare = bool(np.any((after.counts == 0) & ~is_waiting))
    bar = 0.0 if has_spare else before.usual_cost * (1.1 + 6 / math.sqrt(batch.n_rows))
    if not (before.n_steps and settings.reassignment_ratio and cost > bar):
        return after, cost

    backend, chosen = batch.backend, np.flatnonzero(~is_waiting)
    k, rng = len(chosen), np.random.default_rng([settings.seed, before.n_steps])
    size = max(min(_PROBE_ROWS, _PROBE_CELLS // batch.n_features), 2 * k)
    indices, weights = np.arange(batch.n_rows), batch.host_weights()
    if batch.n_rows > size:
        indices, weights = batch.draw(size, rng, RoughFit(backend.asarray(before.centres), cost))
    weights = np.append(before.counts[chosen], weights)
    rows = backend.xp.concat([backend.asarray(before.centres[chosen]), batch.take(indices)])
    summary = MemorySource(backend, rows, weights / weights.max())
    found = fit(summary, Settings(k, seed=settings.seed + before.n_steps))
    blended = backend.asarray(after.centres[chosen])
    if found.inertia >= _WORTH_MOVING * summary.inertia(blended, summary.block.assign(blended)):
        return after._replace(usual_cost=cost), cost

    places = chosen[_heirs(backend.to_host(found.labels[:k]), after.counts[chosen])]
    after.centres[places] = backend.to_host(found.centres)
    after.counts[places] = found.weights * weights.max()
    left = summary.host_distances(found.centres, found.labels)[k:]
    return after._replace(usual_cost=float(np.average(left, weights=weights[k:]))), cost


def _heirs(labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each new cluster, the number of its heaviest old centre, or else one that is left."""
    order = np.argsort(-coarsen(counts), kind="stable")
    clusters, firsts = np.unique(labels[order], return_index=True)
    numbers = np.full(len(labels), -1)
    numbers[clusters] = order[firsts]
    numbers[numbers < 0] = np.setdiff1d(order, numbers)
    return numbers


def _blend(stream: Stream, batch: MemorySource, unit: float) -> tuple[np.ndarray, ...]:
    """The new centres and counts, and each row's squared distance to its old centre."""
    backend = batch.backend
    centres = backend.asarray(stream.centres[None])
    state = batch.start_lloyd(centres)
    step = state.step(centres, backend.asarray(np.ones(1, bool)))
    found = backend.means(step.sums, centres, False)
    means, weights = backend.to_host(found.centres)[0], backend.to_host(found.weights)[0]
    counts = stream.counts + unit * weights
    moved = stream.centres - means
    moved *= (stream.counts / np.where(counts > 0, counts, 1.0))[:, None]
    moved += means
    return moved, counts, batch.host_distances(centres[0, ...], state.labels(0))


def _blend_wide(stream: Stream, batch: MemorySource, unit: float) -> tuple[np.ndarray, ...]:
    """`_blend` without the dense sums, which would cost more than the sparse rows themselves."""
    block, weights = batch.sparse_block, unit * batch.host_weights()
    assert block
    labels, costs = block.labels_and_distances(stream.centres)
    counts = stream.counts + np.bincount(labels, weights, len(stream.counts))
    divisors = np.where(counts > 0, counts, 1.0)
    moved = np.multiply(
        stream.centres, np.where(counts > 0, stream.counts / divisors, 1)[:, None], order="C"
    )
    block.add_to(moved, labels, weights / divisors[labels])
    return moved, counts, costs


def _reassign(
    stream: Stream, batch: MemorySource, costs: np.ndarray, settings: MiniBatchSettings
) -> Stream:
    """Move starved centres onto badly served rows, where that gains more than it loses.

    A small cluster far from the others is starved too, but its rows would pay dearly.
    """
    backend, (centres, counts, first_shares, n_steps, _) = batch.backend, stream
    is_starved = counts < min(settings.reassignment_ratio, 1.0) * counts.max()
    weights = batch.host_weights() / batch.host_weights().sum()
    starved = np.flatnonzero(is_starved)[: min(np.count_nonzero(weights * costs), 256)]
    if not len(starved):
        return stream
    lots = np.random.default_rng([settings.seed, n_steps]).standard_exponential(len(costs))
    drawn = np.argsort(-weights * costs / lots, kind="stable")[: len(starved)]
    lonely = MemorySource(backend, backend.asarray(centres[starved]))
    others = backend.asarray(centres[~is_starved])
    shares = np.maximum(counts / counts.sum(), first_shares)[starved]
    losses = shares * lonely.host_distances(others, lonely.block.assign(others))

    rows = batch.take(drawn)
    takers = batch.block.assign(rows)
    savings = weights * np.maximum(costs - batch.host_distances(rows, takers), 0.0)
    savings[drawn] = 0.0  # a row always suits itself, which says nothing of the next batch
    moves = np.bincount(backend.to_host(takers), savings, len(drawn)) >= losses
    centres[starved[moves]] = backend.to_host(rows)[moves]
    is_kept = ~np.isin(np.arange(len(counts)), starved[moves])
    return stream._replace(counts=counts * is_kept, first_shares=first_shares * is_kept)


def fit_minibatch(source: MemorySource, settings: MiniBatchSettings, callback: Callback) -> Fitted:
    stream, size = _begin(source, settings), min(settings.batch_size, source.n_rows)
    tolerance, mean_weight = (
        shift_tolerance(source, settings.tol),
        source.total_weight() / source.n_rows,
    )
    batches, patience, progress = None, settings.max_no_improvement, 1e-4
    if size < source.n_rows:
        batches, progress = _batches(source, size, settings.seed), 1e-6
    elif patience:  # a batch of all rows has no noise to wait out
        patience = 1
    smoothed, least, waited = 0.0, math.inf, 0
    for number in range(1, settings.max_iter * source.n_rows // size + 1):
        before = stream.centres
        batch, unit = (next(batches), mean_weight) if batches else (source, 1.0)
        stream, costs, cost = learn(stream, batch, unit)
        if number % _STEPS_BETWEEN_REASSIGNMENTS == 2 and settings.reassignment_ratio:
            stream = _reassign(stream, batch, costs, settings)
        # A plain mean until half a pass is behind it, so that no single batch sets the bar.
        smoothed += (cost - smoothed) * min(max(2 * size / (source.n_rows + 1), 1 / number), 1.0)
        least, waited = (smoothed, 0) if smoothed < least * (1 - progress) else (least, waited + 1)
        shift = float(np.sum((stream.centres - before) ** 2)) if tolerance or callback else math.inf
        if callback:
            callback(Iteration(0, number, stream.centres.copy(), shift))
        is_stalled = patience is not None and waited >= patience
        if number > 1 and (is_stalled or (tolerance and shift <= tolerance)):
            break
    return _fitted("minibatch", source, settings, stream, smoothed)


def fit_batch(
    algorithm: str, stream: Stream | None, source: MemorySource, settings: MiniBatchSettings
) -> Fitted:
    """One step on all of the source, which starts the stream if there is none."""
    objective = settings.objective
    if callable(init := settings.init):
        settings = replace(settings, init=lambda: objective.to_view(init()))
    try:
        rows = objective.view(source)
    except NoDirectionError:
        if stream is None:
            raise
        return _fitted(algorithm, source, settings, stream, 1.0)
    if stream is None:
        check_fits(rows, settings.n_clusters)
        centres = objective.from_view(first_centres(rows, settings))
        stream = Stream.at(centres, callable(settings.init))
    stream, cost = learn_in_order(stream, rows, settings)
    del rows  # it may be a scaled copy, and labelling makes its own
    centres, counts = objective.running_centres(stream.centres, stream.counts)
    return _fitted(
        algorithm, source, settings, stream._replace(centres=centres, counts=counts), cost
    )


def _fitted(
    algorithm: str, source: MemorySource, settings: MiniBatchSettings, stream: Stream, cost: float
) -> Fitted:
    """Without labels, the inertia is estimated from the batches' mean `cost`."""
    model = Model(algorithm, source.backend.asarray(stream.centres, source.dtype))
    n_iter = math.ceil(stream.n_steps * min(settings.batch_size, source.n_rows) / source.n_rows)
    if settings.compute_labels:
        return labelled(settings.objective, model, source, n_iter)._replace(stream=stream)
    inertia = cost * source.total_weight()
    return Fitted(model, None, inertia, stream.counts, n_iter, source.backend.name, stream=stream)


def _batches(source: MemorySource, size: int, seed: int) -> Iterator[MemorySource]:
    """Rows drawn in proportion to their weight, at a cost that does not grow with their number."""
    rng = np.random.default_rng([seed, 0])
    running = None if source.weights is None else np.cumsum(source.host_weights())
    while True:
        # One draw from each equal share of the weight: sorted reads, and less noise.
        places = np.minimum((np.arange(size) + rng.random(size)) / size, 1 - 2.0**-50)
        if running is None:
            indices = (places * source.n_rows).astype(np.int64)
        else:
            indices = running.searchsorted(places * running[-1], side="right")
        yield MemorySource(source.backend, source.rows(indices))
