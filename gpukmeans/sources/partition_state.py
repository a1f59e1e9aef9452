"""What a partition remembers between Lloyd steps. It saves time, and changes no answer."""

from abc import ABC, abstractmethod

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.parallel import Plan
from gpukmeans.sources.memory import MemoryLloydState, MemorySource
from gpukmeans.sources.protocol import Whole

MOST_MOVED = 1 / 8
"""If a larger share of the rows changes label, they are summed afresh, which copies none."""
_COMPARING_CYCLES = 2


def label_dtype(k: int) -> np.dtype:
    return np.min_scalar_type(k - 1)


class PartitionState(ABC):
    """A batch of runs, which `key` tells from any other. Centres are (runs, k, d), on the host."""

    def __init__(self, key: str, whole: Whole, n_runs: int) -> None:
        self.key, self._whole = key, whole
        self._centres = np.full((n_runs, 1, 1), np.nan)
        """Those of each run's last step; NaN before its first."""

    def step(self, source: MemorySource, centres: np.ndarray, active: np.ndarray) -> np.ndarray:
        """The sums of the active runs. They are valid until the next step. Keeps `centres`."""
        sums = self._advance(source, centres, active)
        is_all = active.all()
        self._centres = (
            centres if is_all else np.where(active[:, None, None], centres, self._centres)
        )
        return sums

    def labels_for(self, centres: np.ndarray) -> Array | None:
        """The labels of a run whose last step had these (k, d) centres."""
        runs = np.flatnonzero((self._centres == centres).all(axis=(1, 2))).tolist()
        return self._labels(runs[0]) if runs else None

    @abstractmethod
    def _advance(
        self, source: MemorySource, centres: np.ndarray, active: np.ndarray
    ) -> np.ndarray: ...

    @abstractmethod
    def _labels(self, run: int) -> Array: ...


class BoundsState(PartitionState):
    """The backend's own state, with its bounds. It holds on to the rows."""

    _state: MemoryLloydState | None = None

    def _advance(self, source: MemorySource, centres: np.ndarray, active: np.ndarray) -> np.ndarray:
        backend = source.backend
        given = backend.asarray(centres)
        self._state = self._state or source.start_lloyd(given)
        sums = backend.to_host(self._state.step(given, backend.asarray(active)).sums)
        return sums if active.all() else sums[active]

    def _labels(self, run: int) -> Array:
        assert self._state
        return self._state.labels(run)


class LabelsState(PartitionState):
    """Only sums, and labels of a byte or two, for a backend that computes with NumPy.

    Every row is assigned on every step, but only those that changed label move between the sums.
    On narrow rows that halves the work.
    """

    def __init__(self, key: str, whole: Whole, n_runs: int) -> None:
        super().__init__(key, whole, n_runs)
        self._last: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        """Each run's labels and sums."""

    def _advance(self, source: MemorySource, centres: np.ndarray, active: np.ndarray) -> np.ndarray:
        runs = np.flatnonzero(active).tolist()
        for run in runs:
            if not (run in self._last and self._move_rows(source, run, centres[run])):
                state = source.start_lloyd(centres[run, None])
                sums = state.step(centres[run, None], np.ones(1, bool)).sums[0]
                self._last[run] = state.labels(0).astype(label_dtype(len(centres[run]))), sums
        return np.stack([self._last[run][1] for run in runs])

    def _move_rows(self, source: MemorySource, run: int, centres: np.ndarray) -> bool:
        """Bring a run up to date, unless too many rows change label."""
        (labels, sums), assigned = self._last[run], source.block.assign(centres)
        found, crowded = [], []

        def compare(_: int, start: int, stop: int) -> None:
            new = assigned[start:stop].astype(labels.dtype)
            moved = np.flatnonzero(new != labels[start:stop]) + start
            labels[start:stop] = new
            if len(moved) > MOST_MOVED * len(new):
                crowded.append(start)
            elif len(moved):
                found.append((moved, source.rows(moved)))

        Plan.of(len(labels), _COMPARING_CYCLES).run(compare)
        if found and not crowded:
            moved, rows = map(np.concatenate, zip(*found, strict=True))
            weights = None if source.weights is None else source.weights_at(moved)
            # Labels follow from centres, so the old centres give the sums that these rows leave.
            both = np.stack([self._centres[run], centres])
            state = MemorySource(source.backend, rows, weights, self._whole).start_lloyd(both)
            old, new = state.step(both, np.ones(2, bool)).sums
            sums += new - old
        return not crowded

    def _labels(self, run: int) -> np.ndarray:
        return self._last[run][0].astype(np.int32)
