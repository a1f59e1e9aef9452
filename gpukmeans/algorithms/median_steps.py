"""The step of k-medians: Manhattan labels, and each cluster's median."""

from typing import Any, cast

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.manhattan.block import ManhattanBlock
from gpukmeans.backends.protocol import Step
from gpukmeans.backends.tasks import for_each
from gpukmeans.sources.groups import members
from gpukmeans.sources.memory import MemoryLloydState, MemorySource
from gpukmeans.sources.protocol import Picked, Score

_SORT_CELLS = 1 << 19


class MedianLloydState(MemoryLloydState):
    """Reports each cluster as its median with a weight of 1, so the "mean" is that median."""

    def __init__(self, source: MemorySource, centres: Array) -> None:
        self._source = source
        self._runs = [_Run(source, start) for start in source.backend.to_host(centres)]

    def labels(self, run: int) -> Array:
        return self._source.backend.asarray(self._runs[run].labels)

    def step(self, centres: Array, active: Array) -> Step:
        backend, xp = self._source.backend, self._source.backend.xp
        for run in np.flatnonzero(backend.to_host(active)).tolist():
            self._runs[run].step(centres[run, ...])
        sums = xp.stack([run.medians[None, ...] for run in self._runs])
        return Step(sums, xp.zeros_like(centres[:, 0, 0]))

    def top_rows(self, run: int, centres: Array, count: int, score: Score) -> Picked:
        """Without weight: a row that leaves a cluster does not pull its median along."""
        picked = super().top_rows(run, centres, count, score)
        return picked._replace(weights=np.zeros_like(picked.weights))


class _Run:
    """Labels are on the host, and (k, d + 1) medians on the device.

    A row's *lead* is at most how much farther its second centre is than its own. Moves of those two
    cost it no more than their lengths, and while it lasts the label stands.
    """

    def __init__(self, source: MemorySource, centres: np.ndarray) -> None:
        (k, d), backend = centres.shape, source.backend
        self._source, self._block = source, cast(ManhattanBlock, source.block)
        self._previous, self._leads = centres.copy(), np.zeros(source.n_rows)
        self.labels = np.full(source.n_rows, k, np.int32)
        self.medians = backend.asarray(np.zeros((k, d + 1)))
        self._windows = None
        if backend.name == "cpu" and source.weights is None:
            from gpukmeans.backends.manhattan.windows import Windows  # imports Numba

            self._windows = Windows(source.n_rows, k, d)

    def step(self, centres: Array) -> None:
        (k, d), is_first = centres.shape, self.labels[0] == centres.shape[0]
        moved, old, new = self._relabel(centres)
        is_stale = np.zeros(k + 1, bool)
        is_stale[old] = is_stale[new] = True
        if not self._windows:
            self._read_again(is_stale[:k])
            return
        if not is_first:
            for some in slabs(len(moved), _SORT_CELLS // d):
                self._windows.move(self._source.take(moved[some]), old[some], new[some])
        self._read_again(is_stale[:k] & ~self._windows.middles()[1])
        self.medians[:, :-1], self.medians[:, -1] = self._windows.middles()

    def _relabel(self, centres: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that changed cluster, with their old and new labels."""
        backend = self._source.backend
        places, doubt = backend.to_host(centres), (centres.shape[1] + 8) * 2.0**-40
        moves = np.abs(places - self._previous).sum(axis=1) * (1 + doubt)
        self._previous[:] = places
        self._leads -= (moves + moves.max()).take(self.labels, mode="clip")
        unsure = np.flatnonzero(self._leads <= 0)
        old = new = self.labels[unsure]
        if len(unsure):
            found = self._block.leads(centres, backend.asarray(unsure), doubt)
            new, self._leads[unsure] = map(backend.to_host, found)
        changed = np.flatnonzero(old != new)
        self.labels[unsure[changed]] = new[changed]
        return unsure[changed], old[changed], new[changed]

    def _read_again(self, is_stale: np.ndarray) -> None:
        if not is_stale.any():
            return
        rows = np.flatnonzero(is_stale.take(self.labels))
        groups = members(self.labels[rows], len(is_stale))
        for_each(
            self._source.backend,
            lambda cluster: self._read(cluster, rows[groups[cluster]]),
            np.flatnonzero(is_stale).tolist(),
            6 * len(rows) * self._source.n_features,
        )

    def _read(self, cluster: int, indices: np.ndarray) -> None:
        source, backend, xp = self._source, self._source.backend, self._source.backend.xp
        weights = None
        if source.weights is not None:
            weights = source.weights_at(indices)
            indices, weights = indices[weights > 0], backend.asarray(weights[weights > 0])
        self.medians[cluster, -1] = float(len(indices) > 0)
        if not len(indices):
            return
        rows = source.rows(indices)
        for some in slabs(source.n_features, _SORT_CELLS // len(indices)):
            lines = rows[:, some].T
            if xp is np:  # only contiguous lines of the wider types get NumPy's vectorised sorts
                lines = np.array(lines, np.promote_types(lines.dtype, np.float32), order="C")
            if self._windows:
                self._windows.fill(cluster, some, lines)
            else:
                self.medians[cluster, some] = _medians(xp, lines, weights)


def _medians(xp: Any, lines: Array, weights: Array | None) -> Array:
    """Each line's median: midway between two values if they split the weight evenly."""
    n = lines.shape[1]
    if weights is None:
        ordered = xp.sort(lines, axis=1, stable=False)
        middles = xp.stack([ordered[:, (n - 1) // 2], ordered[:, n // 2]], axis=1)
    else:
        order = xp.argsort(lines, axis=1, stable=False)
        in_order = xp.reshape(xp.take(weights, xp.reshape(order, (-1,))), order.shape)
        running = xp.cumulative_sum(in_order, axis=1)
        half = running[:, -1:] / 2
        # Rounding in the running sum, which differs between libraries, must not break a tie.
        places = [
            xp.argmax(xp.astype(running >= half * (1 + m), xp.int8), axis=1)
            for m in (-1e-12, 1e-12)
        ]
        picks = xp.take_along_axis(order, xp.stack(places, axis=1), axis=1)
        middles = xp.take_along_axis(lines, picks, axis=1)
    middles = xp.astype(middles, xp.float64)
    return (middles[:, 0] + middles[:, 1]) / 2
