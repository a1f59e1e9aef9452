"""One run of consecutive rows out of many, and what can be asked of it.

Answers are small and on the host, so that they can be added up anywhere. A new partition gives the
same answers as one that has been asked before.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from zlib_ng import zlib_ng

from gpukmeans.arrays import Array, fits_float32, to_host
from gpukmeans.backends.exact import ValueRange
from gpukmeans.backends.protocol import Backend
from gpukmeans.sources import groups, importance
from gpukmeans.sources.checks import RowError, as_weights, check_values, survey_weights
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.partition_state import BoundsState, PartitionState
from gpukmeans.sources.protocol import Picked, RoughFit, Score, Whole

Answer = TypeVar("Answer")


class Survey(NamedTuple):
    backend: str
    shape: tuple[int, ...]
    is_float32: bool
    value_range: ValueRange
    weight: float
    weight_facts: np.ndarray | None


class Partition:
    """`span` is where its rows are among all rows."""

    def __init__(self, backend: Backend, span: range, rows: Array, weights: Array | None) -> None:
        self.backend, self.span, self.rows, self.weights = backend, span, rows, weights
        self.state: PartitionState | None = None
        self.new_state: Callable[[str, Whole, int], PartitionState] = BoundsState
        self._opened: MemorySource | None = None

    def ask(self, question: Callable[..., Answer], *arguments: Any) -> Answer:
        """`question(self, *arguments)`, with errors that say where a bad value is."""
        with self.backend.activate():
            try:
                return question(self, *arguments)
            except RowError as error:
                raise error.within("", self.span.start) from None

    def survey(self) -> Survey:
        backend, shape = self.backend, tuple(self.rows.shape)
        facts = backend.name, shape, fits_float32(self.rows)
        value_range = check_values(backend, backend.open(self.rows, None), self.rows.shape)
        if self.weights is None:
            return Survey(*facts, value_range, shape[0], None)
        weights = as_weights(backend, self.weights, shape[0])
        total = float(backend.to_host(backend.xp.sum(weights)))
        return Survey(*facts, value_range, total, survey_weights(backend, weights))

    def survey_and_checksums(self) -> tuple[Survey, tuple[int, int], tuple[int, int]]:
        weights = np.empty(0) if self.weights is None else self.weights
        return self.survey(), checksum(self.rows), checksum(weights)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return to_host(self.rows[indices])

    def weights_at(self, indices: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return np.ones(len(indices))
        return to_host(self.weights[indices]).astype(np.float64)

    def moments(self, whole: Whole, anchor: np.ndarray, reach: float) -> np.ndarray:
        return self.backend.to_host(
            self._source(whole).moments(self.backend.asarray(anchor), reach)
        )

    def count_masses(self, whole: Whole, size: int, rough_fit: RoughFit | None) -> int:
        return int(importance.count(self._masses(whole, size, rough_fit)).sum())

    def locate(
        self, points: np.ndarray, whole: Whole, size: int, rough_fit: RoughFit | None
    ) -> np.ndarray:
        """Masses are computed again: keeping them would take memory for every row."""
        masses = self._masses(whole, size, rough_fit)
        found = importance.locate(masses, points)
        found[0] += self.span.start
        return found

    def step(self, whole: Whole, key: str, centres: np.ndarray, active: np.ndarray) -> np.ndarray:
        """See `PartitionState.step`."""
        state, self.state = self.state, None  # an interrupted step leaves no state behind
        if state is None or state.key != key:
            state = self.new_state(key, whole, len(centres))
        sums = state.step(self._source(whole), centres, active)
        self.state = state
        return sums

    def labels(self, whole: Whole, centres: np.ndarray) -> np.ndarray:
        return self.backend.to_host(self._assigned(whole, centres)[1]).copy()

    def inertia(self, whole: Whole, centres: np.ndarray) -> float:
        return self._source(whole).inertia(*self._assigned(whole, centres))

    def errors(self, whole: Whole, centres: np.ndarray) -> np.ndarray:
        return self._source(whole).errors(*self._assigned(whole, centres))

    def first_rows(self, whole: Whole, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return groups.first_rows(self._source(whole), self._assigned(whole, centres)[1])

    def top_rows(
        self, whole: Whole, centres: np.ndarray, count: int, score: Score
    ) -> tuple[np.ndarray, Picked]:
        return self._source(whole).top_rows(*self._assigned(whole, centres), count, score)

    def _source(self, whole: Whole) -> MemorySource:
        if self._opened is None:
            first = self.span.start
            # Other partitions may have weights where this one has none.
            weights = 1.0 if self.weights is None and whole.mean_weight != 1 else self.weights
            self._opened = MemorySource(self.backend, self.rows, weights, whole, first)
        return self._opened

    def _masses(self, whole: Whole, size: int, rough_fit: RoughFit | None) -> list[Array]:
        if rough_fit:
            rough_fit = rough_fit._replace(centres=self.backend.asarray(rough_fit.centres))
        return self._source(whole).masses(size, rough_fit)

    def _assigned(self, whole: Whole, centres: np.ndarray) -> tuple[Array, Array]:
        """The centres on the device, and the labels: a run's, if its last step had them."""
        given = self.backend.asarray(centres)
        known = self.state.labels_for(centres) if self.state else None
        return given, self._source(whole).block.assign(given) if known is None else known


def checksum(values: Array) -> tuple[int, int]:
    """The CRC-32 of their bytes, and how many those are."""
    values = np.ascontiguousarray(to_host(values))
    return zlib_ng.crc32(values.data), values.nbytes
