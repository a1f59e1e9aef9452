"""A source whose rows come in partitions, from files or a cluster. It adds up their answers."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from zlib_ng import zlib_ng

from gpukmeans.arrays import Array
from gpukmeans.backends.exact import LimbSplit, ValueRange, coarsen
from gpukmeans.backends.protocol import Backend, Step
from gpukmeans.sources import importance
from gpukmeans.sources.checks import UNWEIGHTED, survey_weights, weight_range
from gpukmeans.sources.memory import MemorySource, ranked, ratios
from gpukmeans.sources.partition import Answer, Partition
from gpukmeans.sources.protocol import Picked, RoughFit, Score, Whole


class Partitions(Protocol):
    """Puts questions, which take a `Partition` first, to partitions that are never empty."""

    backend: Backend
    """For samples and centres."""
    spans: Sequence[range]
    n_features: int
    dtype: np.dtype

    def ask(
        self, question: Callable[..., Answer], arguments: Mapping[int, tuple[Any, ...]]
    ) -> Iterator[Answer]:
        """The answers of the partitions that have arguments, in order."""

    def take(self, indices: Mapping[int, tuple[np.ndarray]]) -> Iterator[np.ndarray]:
        """The answers to `Partition.take`, which may not need whole partitions."""

    def total(self, question: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """The sum of all partitions' answers, added in any order."""


def ask_all(
    partitions: Partitions, question: Callable[..., Answer], *arguments: Any
) -> Iterator[Answer]:
    return partitions.ask(question, dict.fromkeys(range(len(partitions.spans)), arguments))


def add_up(answers: Iterator[np.ndarray]) -> np.ndarray:
    total = next(answers).copy()
    for answer in answers:
        total += answer
    return total


def joint_checksum(checksums: Iterable[tuple[int, int]]) -> int:
    """That of consecutive arrays, from each one's `partition.checksum`."""
    joint = 0
    for checksum, size in checksums:
        joint = zlib_ng.crc32_combine(joint, checksum, size)
    return joint


class PartitionedSource:
    """Checked rows and weights. Use it inside `partitions.backend.activate()`.

    `checksums` are the CRC-32 of the rows and of the weights, however they are split.
    """

    def __init__(self, partitions: Partitions, with_checksums: bool = False) -> None:
        self.backend = backend = partitions.backend
        self.partitions = partitions
        self._sizes = np.array([*map(len, partitions.spans)])
        self.n_rows = int(self._sizes.sum())
        self.row_cells = self.n_features = partitions.n_features
        if with_checksums:
            surveys, *found = zip(*ask_all(partitions, Partition.survey_and_checksums), strict=True)
            self.checksums = [*map(joint_checksum, found)]
        else:
            surveys = (*ask_all(partitions, Partition.survey),)

        # A Dask array only claims its shape and dtype.
        for survey, span in zip(surveys, partitions.spans, strict=True):
            if survey.shape != (claimed := (len(span), self.n_features)):
                raise ValueError(f"A chunk has the shape {survey.shape}, but claims {claimed}.")
        self.is_float32 = all(survey.is_float32 for survey in surveys)
        self.dtype = backend.xp.float32 if self.is_float32 else backend.xp.float64
        self.backend_name = "+".join(sorted({survey.backend for survey in surveys}))
        value_ranges = np.array([survey.value_range for survey in surveys])
        self.value_range = ValueRange(
            float(value_ranges[:, 0].max()), float(value_ranges[:, 1].min())
        )
        facts = [survey.weight_facts for survey in surveys if survey.weight_facts is not None]
        self._is_weighted = bool(facts)
        if 0 < len(facts) < len(surveys):
            facts.append(survey_weights(backend, backend.asarray(np.ones(1))))
        weights = weight_range(np.concatenate(facts)) if facts else UNWEIGHTED
        mean_weight = sum(survey.weight for survey in surveys) / self.n_rows
        limb_split = LimbSplit.covering(self.value_range, weights, self.n_rows)
        self.whole = Whole(self.n_rows, self.value_range, limb_split, mean_weight)

    def ask_all(self, question: Callable[..., Answer], *arguments: Any) -> Iterator[Answer]:
        return ask_all(self.partitions, question, self.whole, *arguments)

    def _rows_at(self, indices: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(indices, return_inverse=True)
        found = np.concatenate([*self.partitions.take(_dealt(distinct, self._sizes))])
        return found if np.array_equal(distinct, indices) else found[places]

    def _weights_at(self, ascending: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [*self.partitions.ask(Partition.weights_at, _dealt(ascending, self._sizes))]
        )

    def take(self, indices: np.ndarray) -> Array:
        return self.backend.asarray(self._rows_at(indices), self.backend.xp.float64)

    def in_memory(self) -> MemorySource:
        indices = np.arange(self.n_rows)
        weights = self._weights_at(indices) if self._is_weighted else None
        return MemorySource(self.backend, self._rows_at(indices), weights)

    def subset(self, indices: np.ndarray, weights: np.ndarray) -> MemorySource:
        return MemorySource(self.backend, self._rows_at(indices), ratios(weights))

    def draw(
        self, size: int, rng: np.random.Generator, rough_fit: RoughFit | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if rough_fit is None and not self._is_weighted:
            return importance.draw_evenly(self.n_rows, size, rng)
        if rough_fit:
            rough_fit = rough_fit._replace(centres=self.backend.to_host(rough_fit.centres))
        counts = np.array([*self.ask_all(Partition.count_masses, size, rough_fit)])
        locate = partial(Partition.locate, whole=self.whole, size=size, rough_fit=rough_fit)

        def find(points: np.ndarray) -> np.ndarray:
            return np.hstack([*self.partitions.ask(locate, _dealt(points, counts))])

        indices, shares = importance.draw(counts, size, rng, find)
        return indices, shares * self._weights_at(indices) if self._is_weighted else shares

    def moments(self, anchor: Array, reach: float) -> Array:
        anchor = self.backend.to_host(anchor)
        return self.backend.asarray(add_up(self.ask_all(Partition.moments, anchor, reach)))

    def on_rows(self, centres: np.ndarray) -> np.ndarray | None:
        """If every cluster is copies of one row, those rows, however their means rounded."""
        exact = centres.copy()
        for clusters, rows in self.ask_all(Partition.first_rows, centres):
            exact[clusters] = rows
        return None if sum(self.ask_all(Partition.inertia, exact)) else exact

    def start_lloyd(self, centres: Array) -> "PartitionedLloydState":
        return PartitionedLloydState(self, tuple(centres.shape))


class Labels(NamedTuple):
    """Every row's label, a partition at a time."""

    source: PartitionedSource
    centres: np.ndarray

    def by_partition(self) -> Iterator[np.ndarray]:
        return self.source.ask_all(Partition.labels, self.centres)


class PartitionedLloydState:
    def __init__(self, source: PartitionedSource, shape: tuple[int, ...]) -> None:
        runs, k, d = shape
        self._source, self._to_host = source, source.backend.to_host
        self._key = secrets.token_hex(8)
        self._sums = np.zeros((runs, len(source.whole.limb_split.rounders), k, d + 1))
        self._has_stepped = np.zeros(runs, bool)
        self._centres = np.zeros(shape)

    def step(self, centres: Array, active: Array) -> Step:
        source, centres = self._source, self._to_host(centres).copy()
        # Centres that stood still, as they do once a run has converged, need no pass.
        is_new = ~self._has_stepped | (centres != self._centres).any(axis=(1, 2))
        active, gain = self._to_host(active) & is_new, np.zeros(len(centres))
        if active.any():
            sums = source.partitions.total(Partition.step, source.whole, self._key, centres, active)
            change = (sums - self._sums[active]).sum(axis=1)
            gain[active] = _gain(change, centres[active]) * self._has_stepped[active]
            self._sums[active], self._centres[active] = sums, centres[active]
            self._has_stepped |= active
        return Step(source.backend.asarray(self._sums), source.backend.asarray(gain))

    def labels(self, run: int) -> Labels:
        return Labels(self._source, self._centres[run].copy())

    def inertia(self, run: int, centres: Array) -> float:
        return sum(self._source.ask_all(Partition.inertia, self._to_host(centres)))

    def errors(self, run: int, centres: Array) -> np.ndarray:
        return coarsen(add_up(self._source.ask_all(Partition.errors, self._to_host(centres))))

    def top_rows(self, run: int, centres: Array, count: int, score: Score) -> Picked:
        answers = self._source.ask_all(Partition.top_rows, self._to_host(centres), count, score)
        scores, best = next(answers)
        for more_scores, more in answers:
            scores = np.concatenate([scores, more_scores])
            order = ranked(scores, count)
            best = Picked(*(np.concatenate(pair)[order] for pair in zip(best, more, strict=True)))
            scores = scores[order]
        return best


def _dealt(numbers: np.ndarray, counts: np.ndarray) -> dict[int, tuple[np.ndarray]]:
    """As arguments for the partitions whose counts hold some of the sorted numbers."""
    return {index: (own,) for index, own in enumerate(importance.deal(numbers, counts)) if len(own)}


def _gain(change: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The inertia saved by the rows whose moves changed the (runs, k, d + 1) sums that much.

    A partition that has lost its labels cannot say. Each row's own square leaves one cluster and
    enters another, so the sums suffice. Measuring from among the centres avoids cancellation.
    """
    origin = np.median(centres, axis=1, keepdims=True)
    offsets, weights = centres - origin, change[..., -1:]
    return np.sum(offsets * (2 * (change[..., :-1] - weights * origin) - weights * offsets), (1, 2))
