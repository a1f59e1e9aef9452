"""`Block.nearest_centres` and `Block.descend` on the CPU: launching their kernels."""

from functools import partial

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import aligned_empty, padded
from gpukmeans.backends.cpu import shortlist_kernels as kernels
from gpukmeans.backends.cpu.distance import own_distances
from gpukmeans.backends.cpu.encoding import QUEUE_SLACK, Frame
from gpukmeans.backends.cpu.filters import Load, Scorer, reading_cycles, scoring_cycles
from gpukmeans.backends.cpu.hartigan import Clusters
from gpukmeans.backends.cpu.processor import TILE_ROWS
from gpukmeans.backends.cpu.state import SharedSums
from gpukmeans.backends.cpu.sums import write_means
from gpukmeans.backends.exact import LimbSplit
from gpukmeans.backends.protocol import Descent, Neighbours, Shortlists
from gpukmeans.parallel import Plan


def _tiles_in_cache(d: int) -> int:
    """Encoding so many at a time leaves their rows in the cache for the kernel that follows."""
    return 1 + (1 << 18) // (TILE_ROWS * (d + 8))


def _listed(shortlists: Shortlists, k: int) -> kernels.Listed:
    rows, groups, lists = shortlists
    in_fours = np.full((len(lists), padded(lists.shape[1], 4)), k, np.uint32)
    in_fours[:, : lists.shape[1]] = lists
    with_slack = np.zeros(len(rows) + QUEUE_SLACK, np.int64)
    with_slack[: len(rows)] = rows
    return kernels.Listed(with_slack, np.require(groups, np.int32, ["C", "W"]), in_fours)


def _load(shortlists: Shortlists, uses: int) -> Load:
    (groups, width), n = shortlists.centres.shape, len(shortlists.rows)
    return Load(width, uses, min(1 + TILE_ROWS * (groups - 1) / max(n, 1), TILE_ROWS))


def _new_codes(n_tiles: int, scorer: Scorer) -> ndarray:
    shape = n_tiles, scorer.filter.words.shape[1] + 3, TILE_ROWS
    return aligned_empty(n_tiles * shape[1] * TILE_ROWS, np.float32).reshape(shape)


def nearest_centres(
    X: ndarray, frame: Frame, centres: ndarray, count: int, shortlists: Shortlists | None
) -> Neighbours:
    (k, d), n = centres.shape, X.shape[0]
    if shortlists is None:
        shortlists = Shortlists(np.arange(n), np.zeros(n, np.int32), np.arange(k)[None, :])
    listed, n, width = _listed(shortlists, k), len(shortlists.rows), shortlists.centres.shape[1]
    found = Neighbours(np.empty((n, count), np.int32), np.empty((n, count)))
    cycles = reading_cycles(d, 16) + scoring_cycles(width, d, 16) + count * (40 + d / 2)
    plan = Plan.of(-(-n // TILE_ROWS), cycles * TILE_ROWS)
    scorer = Scorer(centres.shape, _load(shortlists, 1), frame, plan.workers, {})
    chunk = _tiles_in_cache(d)
    measured: list[int] = []

    def task(worker: int, start: int, stop: int) -> None:
        tile, codes = scorer.tiles[worker], _new_codes(min(chunk, stop - start), scorer)
        minima = np.empty((5 * count + 1, TILE_ROWS), np.float32)
        size = kernels.PENDING
        pending = kernels.Pending(np.empty((2, size), np.int64), np.empty(size))
        for first in range(start, stop, chunk):
            some = codes[: stop - first]
            kernels.encode_tiles(X, listed, first, frame, scorer.precision, tile.codes, some)
            coded = some, frame.scale, scorer.filter
            measured.append(
                kernels.rank_tiles(X, listed, first, *coded, centres, tile, minima, pending, found)
            )

    scorer.prepare(centres)
    if scorer.needs_probe(n):
        task(0, 0, 1)
        if scorer.adapt(TILE_ROWS, measured[0] - TILE_ROWS * count):
            scorer.prepare(centres)
    plan.run(task)
    return found


def descend(
    X: ndarray,
    weights: ndarray,
    frame: Frame,
    doubts: dict[int, float],
    limb_split: LimbSplit,
    centres: ndarray,
    shortlists: Shortlists,
    steps: int,
    hartigan: bool,
) -> Descent:
    (k, d), n, width = centres.shape, len(shortlists.rows), shortlists.centres.shape[1]
    listed, n_tiles = _listed(shortlists, k), -(-n // TILE_ROWS)
    cycles = 8 + d / 4 + scoring_cycles(width, d, 16)
    first_plan = Plan.of(n_tiles, TILE_ROWS * (cycles + 2 * reading_cycles(d, 16)))
    plan = Plan.within(workers := first_plan.workers, n_tiles, TILE_ROWS * cycles, 1)
    scorer = Scorer(centres.shape, _load(shortlists, steps), frame, workers, doubts)
    sums = SharedSums(limb_split, (1, k, d), workers)
    centres, masses = centres.copy(), np.zeros(k + 1)
    state = Clusters(
        np.zeros(n_tiles * TILE_ROWS, np.int32), centres, masses, np.zeros(k + 1, np.int32)
    )
    pulls = np.ones(len(state.labels))
    if len(weights):
        pulls[:n] = weights[shortlists.rows]
    codes, idle = None, 0
    counts: list[tuple[int, int, int]] = []

    def task(worker: int, start: int, stop: int) -> None:
        assert codes is not None
        tile, own_sums = scorer.tiles[worker], sums.of(0, worker)
        chunk = _tiles_in_cache(d) if is_stale else n_tiles
        for first in range(start, stop, chunk):
            some = codes[first : min(first + chunk, stop)]
            if is_stale:
                kernels.encode_tiles(X, listed, first, frame, scorer.precision, tile.codes, some)
            coded = some, frame.scale, scorer.filter
            counts.append(
                kernels.step_tiles(
                    X, pulls, listed, first, *coded, state, own_sums, tile, step, hartigan
                )
            )

    def update(totals: ndarray, _: int, start: int, stop: int) -> None:
        write_means(totals, centres, masses, state.changed, step, start, stop)

    for step in range(steps):
        if is_stale := codes is None:
            codes = _new_codes(n_tiles, scorer)
        scorer.prepare(centres)
        counts.clear()
        (first_plan if is_stale else plan).run(task)
        scored, measured, moved = map(sum, zip(*counts, strict=True))
        idle = 0 if moved else idle + 1
        if idle > hartigan:
            break
        if moved:
            totals = sums.total().reshape(-1, d + 1)
            Plan.of(k, 20 + 2 * d).run(partial(update, totals))
        # Only in the first step is every float64 distance the filter's fault.
        if step == 0 and scorer.adapt(scored, measured):
            codes = None

    labels = state.labels[:n]
    return Descent(labels, own_distances(X, centres, labels, listed.rows), centres, masses[:k])
