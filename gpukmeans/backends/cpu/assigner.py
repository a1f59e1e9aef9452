"""Launching the sweep kernel: its scratch memory, its threads and the filter's precision."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.encoding import QUEUE_SLACK, Codes, Frame
from gpukmeans.backends.cpu.processor import HAS_INT8_DOT, HAS_INT16_DOT, TILE_ROWS
from gpukmeans.backends.cpu.scoring import Filter, Tile, prepare_filter
from gpukmeans.backends.cpu.sums import Sums
from gpukmeans.backends.cpu.sweep import GAIN_ROWS, QUEUE_ROWS, Drift, Rows, sweep
from gpukmeans.backends.cpu.threads import Plan

NO_DRIFT = Drift(np.empty(0, np.float32), 0.0, np.empty(0, np.uint32), 0.0)
_MOST_FEATURES_FOR_INTEGERS = 1 << 15
"""Beyond this an integer dot product could overflow."""


def scoring_cycles(k: int, d: int, precision: int) -> float:
    """A rough cost of scoring one row against k centres. Only ratios of such costs matter."""
    per_centre = d + 4 if precision == 32 else d * precision / 32 + 7
    return k * per_centre * 2 / TILE_ROWS


def reading_cycles(d: int, precision: int) -> float:
    return 14 + d * 0.7 if precision == 32 else 18 + d * 0.8


def _row_cycles(k: int, d: int, precision: int) -> float:
    return reading_cycles(d, precision) + scoring_cycles(k, d, precision)


@lru_cache
def _precisions(k: int, d: int) -> list[int]:
    """Those worth trying, the fastest first. Each is more accurate than the one before."""
    available = (
        [8] * HAS_INT8_DOT + [16] * HAS_INT16_DOT if d <= _MOST_FEATURES_FOR_INTEGERS else []
    )
    return [p for p in available if _row_cycles(k, d, p) < 0.8 * _row_cycles(k, d, 32)] + [32]


def aligned_empty(size: int, dtype: type) -> ndarray:
    """An array that starts on a cache line."""
    memory: ndarray = np.empty(size + 16, dtype)
    start = -memory.__array_interface__["data"][0] % 64 // memory.itemsize
    return memory[start : start + size]


def _new_filter(k: int, d: int, precision: int) -> Filter:
    words = np.zeros((k + 1, -(-d * precision // 32)), np.float32)
    units, biases, lengths = np.zeros((3, k + 1), np.float32)
    return Filter(precision, words, units, biases, lengths, np.zeros(1))


def _new_tile(k: int, d: int) -> Tile:
    height = padded(d, 8)
    lines = aligned_empty((10 + height + k + 4) * TILE_ROWS, np.float32).reshape(-1, TILE_ROWS)
    lines.fill(0)
    norms, units, residuals, labels, ceilings, firsts, seconds, lifts = lines[:8]
    return Tile(
        Codes(lines[10 : 10 + height], norms, units, residuals),
        lines[10 + height :].ravel(),
        labels.view(np.int32),
        ceilings,
        firsts,
        seconds,
        lifts,
        lines[8:10].ravel().view(np.float64),
        contests=np.empty((k + 1, 2), np.int64),
    )


def in_fours(centres: ndarray, k: int) -> ndarray:
    """A list of centres for scoring, padded with k."""
    order = np.full(padded(len(centres), 4), k, np.uint32)
    order[: len(centres)] = centres
    return order


class Assigner:
    """Sweeps one array of rows, again and again, with k centres.

    It starts with the cheapest filter, and moves to a finer one for good if too many rows need
    float64. That changes the time taken, never a result.
    """

    def __init__(self, X: ndarray, weights: ndarray, k: int, frame: Frame) -> None:
        self._X, self._weights, self._k = X, weights, k
        self.frame = frame
        self._everyone = in_fours(np.arange(k), k)
        self._to_encode = np.arange(k + QUEUE_SLACK, dtype=np.uint32) % k
        self._precisions = _precisions(k, X.shape[1])
        cycles = _row_cycles(k, X.shape[1], self.precision)
        self._plan = Plan.of(X.shape[0], cycles, GAIN_ROWS)
        self.workers = self._plan.workers
        index_type = np.uint32 if X.shape[0] < 2**32 else np.int64
        longest = min(X.shape[0], QUEUE_ROWS) + QUEUE_SLACK
        self._queues = np.empty((self.workers, longest), index_type)
        self._tiles = [_new_tile(k, X.shape[1]) for _ in self._queues]
        self._filter = _new_filter(k, X.shape[1], self.precision)

    @property
    def precision(self) -> int:
        return self._precisions[0]

    def sweep(
        self, centres: ndarray, drift: Drift, rows: Rows, sums: Callable[[int], Sums]
    ) -> None:
        """Update every row. `sums` gives each worker's."""
        prepare_filter(centres, self._to_encode, self.frame, self._tiles[0].codes, self._filter)
        counts = []

        def task(worker: int, start: int, stop: int) -> None:
            counts.append(
                sweep(
                    self._X,
                    self._weights,
                    start,
                    stop,
                    centres,
                    self._everyone,
                    self.frame,
                    self._filter,
                    drift,
                    rows,
                    sums(worker),
                    self._tiles[worker],
                    self._queues[worker],
                )
            )

        self._plan.run(task)
        scored, measured = map(sum, zip(*counts, strict=True))
        if self.workers > 1:
            # As bounds take over, fewer tasks keep the workers from queueing for the GIL.
            n, d = self._X.shape
            cycles = 4 + _row_cycles(self._k, d, self.precision) * min(0.1 + 1.5 * scored / n, 1)
            self._plan = Plan.within(self.workers, n, cycles, GAIN_ROWS)
        if self._is_too_coarse(scored, measured):
            self._precisions = self._precisions[1:]
            self._filter = _new_filter(self._k, centres.shape[1], self.precision)

    def _is_too_coarse(self, scored: int, measured: int) -> bool:
        if len(self._precisions) == 1:
            return False
        k, d = self._k, self._X.shape[1]
        saved = _row_cycles(k, d, self._precisions[1]) - _row_cycles(k, d, self.precision)
        return measured * (90 + d / 2 + k / 5) > scored * saved
