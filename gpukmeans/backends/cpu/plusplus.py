"""Greedy k-means++ on the CPU."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded, slabs
from gpukmeans.backends.cpu.cross import PANEL, as_panels, distances_to_four
from gpukmeans.backends.cpu.jit import bare_kernel, helper
from gpukmeans.backends.cpu.simd import minimum, total
from gpukmeans.backends.cpu.simd_memory import item, load, store
from gpukmeans.backends.protocol import TIE
from gpukmeans.parallel import Plan

_GROUP = 128
"""Potentials are totalled for fixed groups of rows, which makes a draw quick."""
_STEPS_A_CALL = 64


class _Run(NamedTuple):
    panels: ndarray
    weights: ndarray
    uniforms: ndarray
    candidates: ndarray
    points: ndarray
    """The candidates' rows, padded to a multiple of four."""
    current: ndarray
    """Each row's potential."""
    tried: ndarray
    """(trials, n): the same if each candidate were chosen."""
    totals: ndarray
    """(trials, groups) of `tried`."""
    chosen: ndarray


def plusplus(X: ndarray, weights: ndarray | None, first: ndarray, uniforms: ndarray) -> ndarray:
    (steps, runs, trials), n, d = uniforms.shape, padded(len(X), _GROUP), X.shape[1]
    panels, factors, groups = as_panels(X, _GROUP), np.zeros(n), n // _GROUP
    factors[: len(X)] = 1.0 if weights is None else weights
    plan = Plan.of(groups, _GROUP * padded(trials, 4) * (d + 6) / 16)
    points, chosen = np.zeros((padded(trials, 4), d)), np.empty((runs, steps + 1), np.int64)
    tried, totals = np.empty((trials, n)), np.empty((trials, groups))
    for number, row in enumerate(first.tolist()):
        points[:trials] = X[row]
        drawn = np.ascontiguousarray(uniforms[:, number]), np.full(trials, row), points
        run = _Run(panels, factors, *drawn, np.full(n, np.inf), tried, totals, chosen[number])
        if plan.workers == 1:
            for some in slabs(steps + 1, _STEPS_A_CALL):
                advance(run, some.start, some.stop, True, 0, groups)
            continue
        for step in range(steps + 1):
            plan.run(partial(_try_share, run))
            advance(run, step, step + 1, True, 0, 0)
    return chosen


def _try_share(run: _Run, _: int, start: int, stop: int) -> None:
    advance(run, 0, 1, False, start, stop)


@bare_kernel
def advance(run: _Run, first: int, last: int, chooses: bool, start: int, stop: int) -> None:
    """For some steps: try the candidates on some groups, then keep the best and draw the next."""
    for step in range(first, last):
        for group in range(start, stop):
            _try_candidates(run, group)
        if chooses:
            best = _keep_best(run)
            run.chosen[step] = run.candidates[best]
            if step < len(run.uniforms):
                _draw(run, run.totals[best], run.uniforms[step])


@helper
def _try_candidates(run: _Run, group: int) -> None:
    trials, n = run.tried.shape
    for trial in range(0, trials, 4):
        for at in range(group * _GROUP, (group + 1) * _GROUP, PANEL):
            four = distances_to_four(run.panels, at // PANEL, run.points, trial)
            factors, before = load(run.weights, at, PANEL), load(run.current, at, PANEL)
            for j in range(4):
                if trial + j < trials:
                    store(run.tried, (trial + j) * n + at, minimum(four[j] * factors, before))
    for trial in range(trials):
        run.totals[trial, group] = total(load(run.tried, trial * n + group * _GROUP, _GROUP))


@helper
def _sum(values: ndarray) -> float:
    result = 0.0
    for value in values:
        result += value
    return result


@helper
def _keep_best(run: _Run) -> int:
    (trials, n), least, best = run.tried.shape, np.inf, 0
    for trial in range(trials):
        least = min(least, _sum(run.totals[trial]))
    while _sum(run.totals[best]) > least * (1 + TIE):
        best += 1
    for at in range(0, n, PANEL):
        store(run.current, at, load(run.tried, best * n + at, PANEL))
    return best


@helper
def _first_beyond(values: ndarray, target: float) -> tuple[int, float]:
    """Where the running sum passes `target`, and what is left of it there. Never on a zero."""
    found, left = 0, 0.0
    for at in range(len(values)):
        value = item(values, at)
        if value > 0:
            found, left = at, target
            if value > target:
                break
            target -= value
    return found, left


@helper
def _draw(run: _Run, totals: ndarray, uniforms: ndarray) -> None:
    whole = _sum(totals)
    for trial in range(len(uniforms)):
        group, left = _first_beyond(totals, uniforms[trial] * whole)
        row = group * _GROUP + _first_beyond(run.current[group * _GROUP :][:_GROUP], left)[0]
        run.candidates[trial] = row
        for feature in range(run.points.shape[1]):
            run.points[trial, feature] = run.panels[row // PANEL, feature, row % PANEL]
