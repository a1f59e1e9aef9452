"""Lloyd's algorithm, for a batch of runs.

Lloyd, "Least squares quantization in PCM", 1982.
"""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Relocation
from gpukmeans.algorithms.objective import KMEANS, Objective
from gpukmeans.arrays import Array
from gpukmeans.sources.protocol import LloydState, Source


class Runs(NamedTuple):
    """Finished runs. `state` holds the labels that belong to `centres`."""

    centres: Array
    means: Array
    """Where one more iteration would take the centres."""
    weights: Array
    state: LloydState
    log: list[tuple[Array, Array, Array]]
    """For each pass of the loop: which runs moved, and the gains of assigning and of moving."""


def lloyd(
    source: Source,
    centres: Array,
    max_iter: int | Array,
    tolerance: float,
    relocate: Relocation,
    watch: Callable[[int, Array, Array, Array], None] | None = None,
    objective: Objective = KMEANS,
) -> Runs:
    """Improve (runs, k, d) centres until their squared shift is at most `tolerance`.

    Sums are exact, so unchanged labels give a shift of exactly zero. The flags stay on the
    device, and the host looks only now and then: a run with an empty cluster waits for that
    look, so the result does not depend on how often it comes.

    `max_iter` is for all runs, or one for each. `watch` gets each iteration's number, the runs that
    moved, the centres and their shifts.
    """
    backend, xp = source.backend, source.backend.xp
    poll_interval = 1 if watch else backend.poll_interval
    state = source.start_lloyd(centres)
    moving = backend.asarray(np.ones(centres.shape[0], dtype=bool))
    n_iter = xp.zeros_like(moving, dtype=xp.int64)
    running = n_iter < max_iter
    log = []
    for tick in count(1):
        step = state.step(centres, moving)
        means = objective.update(source, step, centres)
        if tick % poll_interval == 0:
            live, has_empty = backend.to_host(xp.concat([running, means.has_empty])).reshape(2, -1)
            if not live.any():
                log.append((running, step.gain, means.gain))
                break
            for run in (live & has_empty).nonzero()[0].tolist():
                relocate(source, state, run, centres, means, objective.has_means)
            moving = running
        else:
            moving = running & ~means.has_empty
        log.append((moving, step.gain, means.gain))
        centres = xp.where(moving[:, None, None], means.centres, centres)
        n_iter += xp.astype(moving, xp.int64)
        running = running & ~(moving & ((means.shift <= tolerance) | (n_iter >= max_iter)))
        if watch:
            watch(tick, moving, centres, means.shift)
    return Runs(centres, means.centres, means.weights, state, log)


def inertia_history(source: Source, runs: Runs, run: int, inertia: float) -> np.ndarray:
    """The inertia after each iteration, summed back from the last so that nothing cancels."""
    backend = source.backend
    moved, assigning, moving = (
        backend.to_host(backend.xp.concat(column))[run :: runs.centres.shape[0]]
        for column in zip(*runs.log, strict=True)
    )
    # An iteration is a move and the assignment that follows it.
    gains = (moving[:-1] + assigning[1:])[moved[:-1]]
    return np.cumsum(np.append(inertia, gains[:0:-1]))[::-1].copy()
