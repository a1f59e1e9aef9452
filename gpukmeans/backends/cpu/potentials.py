"""k-means++ potentials on the CPU."""

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.cross import GROUP, as_panels, draw_rows, keep_trial, try_candidates
from gpukmeans.backends.cpu.threads import Plan


class CpuPotentials:
    def __init__(self, X: ndarray, weights: ndarray | None, first: ndarray) -> None:
        self._panels = as_panels(X, GROUP)
        n = padded(len(X), GROUP)
        self._weights = np.zeros(n)
        self._weights[: len(X)] = 1.0 if weights is None else weights
        self._current = np.full((len(first), n), np.inf)
        self._current_totals = np.empty((len(first), n // GROUP))
        self._tried = np.empty((0, 0, 0))
        self.try_rows(first[:, None])
        self.choose(np.zeros_like(first))

    def draw(self, uniforms: ndarray) -> ndarray:
        rows = np.empty(uniforms.shape, np.int64)
        draw_rows(self._current, self._current_totals, uniforms, rows)
        return rows

    def try_rows(self, candidates: ndarray) -> ndarray:
        if self._tried.shape[:2] != candidates.shape:
            self._make_room(*candidates.shape)
        self._candidates = candidates
        self._plan.run(self._try_groups)
        return self._group_totals.sum(axis=2)

    def _make_room(self, runs: int, trials: int) -> None:
        n, d = len(self._weights), self._panels.shape[1]
        self._plan = Plan.of(n // GROUP, GROUP * runs * padded(trials, 4) * (d + 6) / 16)
        self._points = np.zeros((self._plan.workers, padded(trials, 4), padded(d, 16)))
        self._tried = np.empty((runs, trials, n))
        self._group_totals = np.empty((runs, trials, n // GROUP))

    def _try_groups(self, worker: int, start: int, stop: int) -> None:
        try_candidates(
            self._panels,
            self._weights,
            self._candidates,
            self._current,
            start,
            stop,
            self._points[worker],
            self._tried,
            self._group_totals,
        )

    def choose(self, trial: ndarray) -> ndarray:
        chosen = np.empty(len(trial), np.int64)
        keep_trial(
            trial,
            self._candidates,
            self._tried,
            self._group_totals,
            self._current,
            self._current_totals,
            chosen,
        )
        return chosen
