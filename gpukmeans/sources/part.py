"""One run of consecutive rows out of many, and what can be asked of it.

Answers are small and on the host, so that they can be added up anywhere. A part keeps labels and
bounds from its last Lloyd step, but only to save time: a new part gives the same answers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from zlib_ng import zlib_ng

from gpukmeans.arrays import Array, to_host
from gpukmeans.backends.exact import Extent
from gpukmeans.backends.protocol import Backend
from gpukmeans.sources import lottery
from gpukmeans.sources.checks import RowError, as_weights, check_values, survey_weights
from gpukmeans.sources.memory import MemorySource, MemoryTracking
from gpukmeans.sources.protocol import Guide, Picked, Score, Whole

Answer = TypeVar("Answer")


class Span(NamedTuple):
    """Where a part's rows are: among all rows, and in the file that holds them."""

    first_row: int
    n_rows: int
    file: str
    first_row_in_file: int

    @property
    def in_file(self) -> slice:
        return slice(self.first_row_in_file, self.first_row_in_file + self.n_rows)


class Survey(NamedTuple):
    backend: str
    extent: Extent
    weight: float
    weight_facts: np.ndarray | None


class _Steps(NamedTuple):
    key: str
    tracking: MemoryTracking
    centres: np.ndarray
    """Those of each run's last step; NaN before its first."""


class Part:
    def __init__(self, backend: Backend, span: Span, rows: Array, weights: Array | None) -> None:
        self.backend, self.span, self.rows, self.weights = backend, span, rows, weights
        self._opened: MemorySource | None = None
        self._steps: _Steps | None = None

    def ask(self, question: Callable[..., Answer], *arguments: Any) -> Answer:
        """`question(self, *arguments)`, with errors that say where a bad value is."""
        with self.backend.activate():
            try:
                return question(self, *arguments)
            except RowError as error:
                raise error.within(self.span.file, self.span.first_row_in_file) from None

    def survey(self) -> Survey:
        backend, n_rows = self.backend, self.span.n_rows
        if self.rows.shape[0] != n_rows:
            raise ValueError(f"A chunk has {self.rows.shape[0]} rows, but claims {n_rows}.")
        extent = check_values(backend, backend.open(self.rows, None), self.rows.shape)
        if self.weights is None:
            return Survey(backend.name, extent, n_rows, None)
        weights = as_weights(backend, self.weights, n_rows)
        total = float(backend.to_host(backend.xp.sum(weights)))
        return Survey(backend.name, extent, total, survey_weights(backend, weights))

    def survey_and_checksum(self) -> tuple[Survey, int]:
        return self.survey(), zlib_ng.crc32(np.ascontiguousarray(to_host(self.rows)).data)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return to_host(self.rows[indices])

    def weights_at(self, indices: np.ndarray) -> np.ndarray:
        assert self.weights is not None
        return to_host(self.weights[indices]).astype(np.float64)

    def moments(self, whole: Whole, anchor: np.ndarray, reach: float) -> np.ndarray:
        return self.backend.to_host(
            self._source(whole).moments(self.backend.asarray(anchor), reach)
        )

    def count_tickets(self, whole: Whole, size: int, guide: Guide | None) -> int:
        return int(lottery.count(self.backend, self._tickets(whole, size, guide)).sum())

    def holders(
        self, winners: np.ndarray, whole: Whole, size: int, guide: Guide | None
    ) -> np.ndarray:
        """Tickets are issued again: keeping them would take memory for every row."""
        tickets = self._tickets(whole, size, guide)
        counts = lottery.count(self.backend, tickets)
        found = lottery.holders(self.backend, tickets, counts, winners)
        found[0] += self.span.first_row
        return found

    def step(self, whole: Whole, key: str, centres: np.ndarray, active: np.ndarray) -> np.ndarray:
        """The sums of the active runs. They are valid until the next step. Keeps `centres`."""
        backend = self.backend
        given = backend.asarray(centres)
        if self._steps is None or self._steps.key != key:
            self._steps = None  # freed before its successor takes as much
            tracking = self._source(whole).track(given)
            self._steps = _Steps(key, tracking, np.full((len(centres), 1, 1), np.nan))
        steps, self._steps = self._steps, None  # an interrupted step leaves no state behind
        sums = backend.to_host(steps.tracking.step(given, backend.asarray(active)).sums)
        if not active.all():
            centres = np.where(active[:, None, None], centres, steps.centres)
        self._steps = steps._replace(centres=centres)
        return sums if active.all() else sums[active]

    def labels(self, whole: Whole, centres: np.ndarray) -> np.ndarray:
        return self.backend.to_host(self._assigned(whole, centres)[1]).copy()

    def inertia(self, whole: Whole, centres: np.ndarray) -> float:
        return self._source(whole).inertia(*self._assigned(whole, centres))

    def errors(self, whole: Whole, centres: np.ndarray) -> np.ndarray:
        return self._source(whole).errors(*self._assigned(whole, centres))

    def top_rows(
        self, whole: Whole, centres: np.ndarray, count: int, score: Score
    ) -> tuple[np.ndarray, Picked]:
        return self._source(whole).top_rows(*self._assigned(whole, centres), count, score)

    def _source(self, whole: Whole) -> MemorySource:
        if self._opened is None:
            first = self.span.first_row
            self._opened = MemorySource(self.backend, self.rows, self.weights, whole, first)
        return self._opened

    def _tickets(self, whole: Whole, size: int, guide: Guide | None) -> list[Array]:
        if guide:
            guide = guide._replace(centres=self.backend.asarray(guide.centres))
        return self._source(whole).tickets(size, guide)

    def _assigned(self, whole: Whole, centres: np.ndarray) -> tuple[Array, Array]:
        """The centres on the device, and the labels: a run's, if its last step had them."""
        given = self.backend.asarray(centres)
        if steps := self._steps:
            for run in np.flatnonzero((steps.centres == centres).all(axis=(1, 2))).tolist():
                return given, steps.tracking.labels(run)
        return given, self._source(whole).block.assign(given)
