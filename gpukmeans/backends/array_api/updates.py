"""Moving the centres between two Lloyd steps."""

from itertools import product

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.exact import folded_sum
from gpukmeans.backends.protocol import Backend, Means, Report, Step, UpdateRule


class ArrayApiUpdates:
    def __init__(self, backend: Backend, centres: Array, rule: UpdateRule) -> None:
        self._backend, self._rule = backend, rule
        self._active = set(range(centres.shape[0]))
        self.centres = self.means = centres
        self.weights: Array = None
        self.active = backend.asarray(np.ones(centres.shape[0], bool))

    def advance(self, step: Step, going: set[int], pause: bool) -> None:
        backend, rule, where = self._backend, self._rule, self._backend.xp.where
        found = _RULES[rule.centre](backend, step, self.means, rule.is_float32)
        if rule.adjust:
            found = rule.adjust(self.means, found)
        facts = found.has_empty, found.shift, found.gain, step.gain
        self._report = Report(*(backend.to_host(fact).tolist() for fact in facts))
        runs = range(self.means.shape[0])
        if len(self._active) == len(runs):
            self.centres, self.means = self.means, found.centres
        else:
            for fact, run in product(self._report, set(runs) - self._active):
                fact[run] = 0
            active = self.active[:, None, None]
            self.centres = where(active, self.means, self.centres)
            self.means = where(active, found.centres, self.means)
        self.weights = found.weights
        if pause:
            going = {run for run in going if not self._report.has_empty[run]}
        if going != self._active:
            self._active = going
            self.active = backend.asarray(np.array([run in going for run in runs]))

    def report(self) -> Report:
        return self._report


def _means(backend: Backend, step: Step, centres: Array, is_float32: bool) -> Means:
    return backend.means(step.sums, centres, is_float32)


def _directions(backend: Backend, step: Step, centres: Array, is_float32: bool) -> Means:
    xp = backend.xp
    totals = xp.asarray(step.sums[:, :1, ...], copy=True)
    for limb in range(1, step.sums.shape[1]):
        totals += step.sums[:, limb : limb + 1, ...]
    vectors, weights = totals[..., :-1], xp.asarray(totals[:, 0, :, -1], copy=True)
    totals[..., -1] = xp.sqrt(folded_sum(xp, vectors * vectors))
    divided = backend.means(totals, centres, is_float32)
    return divided._replace(weights=weights, has_empty=xp.any(weights == 0, axis=1))


def _medians(backend: Backend, step: Step, centres: Array, is_float32: bool) -> Means:
    xp, weights = backend.xp, step.sums[:, 0, :, 0]
    medians = (
        xp.astype(xp.astype(step.medians, xp.float32), xp.float64) if is_float32 else step.medians
    )
    moved = xp.where(weights[..., None] > 0, medians, centres)
    shift = xp.sum((moved - centres) ** 2, axis=(1, 2))
    return Means(moved, weights, xp.any(weights == 0, axis=1), shift, xp.zeros_like(shift))


_RULES = {"mean": _means, "direction": _directions, "median": _medians}
