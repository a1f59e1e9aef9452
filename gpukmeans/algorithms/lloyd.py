"""Lloyd's algorithm, for a batch of runs.

Lloyd, "Least squares quantization in PCM", 1982.
"""

from collections.abc import Callable
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.objective import KMEANS, Objective
from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Means, Report
from gpukmeans.sources.protocol import LloydState, Source


class Runs(NamedTuple):
    """Finished runs. `state` holds the labels that belong to `centres`."""

    centres: Array
    means: Array
    """Where one more iteration would take the centres."""
    weights: Array
    state: LloydState
    log: list[tuple[set[int], Report]]
    """For each pass of the loop: which runs took a step, and what came of it."""


def lloyd(
    source: Source,
    centres: Array,
    max_iter: int | Array,
    tolerance: float,
    relocate: Relocation,
    watch: Callable[[int, np.ndarray, np.ndarray, np.ndarray], None] | None = None,
    objective: Objective = KMEANS,
) -> Runs:
    """Improve (runs, k, d) centres until their squared shift is at most `tolerance`.

    Sums are exact, so unchanged labels give a shift of exactly zero. Every move is followed by a
    step, so a device can start on that step while the host reads the move's report. Only a run with
    an empty cluster must pause for the host, and then it goes on one pass behind the others.

    `max_iter` is for all runs, or one for each. `watch` gets each iteration's number, the runs that
    moved, the centres and their shifts.
    """
    backend, to_host = source.backend, source.backend.to_host
    looks_ahead = backend.looks_ahead and not watch
    pause = looks_ahead and relocate.strategy != "keep"
    state = source.start_lloyd(centres)
    updates = backend.start_updates(centres, objective.update_rule(source))
    runs = np.arange(centres.shape[0])
    moves_left = np.full(len(runs), to_host(max_iter)).tolist()
    stepped, paused = set(runs.tolist()), set[int]()
    step, log = state.step(updates.means, updates.active), []
    for tick in count(1):
        moving = [run for run in stepped if moves_left[run] > 0]
        going = paused.union(moving)
        updates.advance(step, going, pause)
        if looks_ahead and going:
            step = state.step(updates.means, updates.active)
        log.append((stepped, report := updates.report()))
        if not going:
            break
        paused = set()
        for run in moving:
            if report.has_empty[run]:
                means = Means(updates.means, updates.weights, *report[:3])
                relocate(source, state, run, updates.centres, means, objective.has_means)
                if pause:
                    paused.add(run)
            moves_left[run] = 0 if report.shift[run] <= tolerance else moves_left[run] - 1
        stepped = going - paused
        if watch:
            moved = to_host(updates.centres).copy()
            moved[moving] = to_host(updates.means)[moving]
            watch(tick, np.isin(runs, moving), moved, np.array(report.shift))
        if not looks_ahead:
            step = state.step(updates.means, updates.active)
    return Runs(updates.centres, updates.means, updates.weights, state, log)


def inertia_history(runs: Runs, run: int, inertia: float) -> np.ndarray:
    """The inertia after each iteration, summed back from the last so that nothing cancels."""
    reports = [report for stepped, report in runs.log if run in stepped]
    # An iteration is a move and the assignment that follows it.
    gains = [move.move_gain[run] + after.step_gain[run] for move, after in pairwise(reports)]
    return np.cumsum([inertia, *gains[:0:-1]])[::-1].copy()
