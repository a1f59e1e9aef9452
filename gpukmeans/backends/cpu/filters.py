"""Choosing the filter's precision by its cost, and making its scratch memory."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import aligned_empty, padded
from gpukmeans.backends.cpu.encoding import QUEUE_SLACK, Codes, Frame
from gpukmeans.backends.cpu.processor import HAS_INT8_DOT, HAS_INT16_DOT, TILE_ROWS
from gpukmeans.backends.cpu.scoring import Filter, Tile, prepare_filter

_ROWS_WORTH_A_PROBE = 4096
_MOST_FEATURES_FOR_INTEGERS = 1 << 15
"""Beyond this an integer dot product could overflow."""


def scoring_cycles(k: int, d: int, precision: int) -> float:
    """A rough cost of scoring one row against k centres. Only ratios of such costs matter."""
    per_centre = d + 4 if precision == 32 else d * precision / 32 + 7
    return k * per_centre * 2 / TILE_ROWS


def reading_cycles(d: int, precision: int) -> float:
    return 14 + d * 0.7 if precision == 32 else 18 + d * 0.8


def row_cycles(k: int, d: int, precision: int) -> float:
    return reading_cycles(d, precision) + scoring_cycles(k, d, precision)


@lru_cache
def precisions(k: int, d: int) -> list[int]:
    """Those worth trying, the fastest first. Each is more accurate than the one before."""
    available = (
        [8] * HAS_INT8_DOT + [16] * HAS_INT16_DOT if d <= _MOST_FEATURES_FOR_INTEGERS else []
    )
    return [p for p in available if row_cycles(k, d, p) < 0.8 * row_cycles(k, d, 32)] + [32]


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
        contests=np.empty((k + 4, 2), np.int64),
    )


def in_fours(centres: ndarray, k: int) -> ndarray:
    """A list of centres for scoring, padded with k."""
    order = np.full(padded(len(centres), 4), k, np.uint32)
    order[: len(centres)] = centres
    return order


class Load(NamedTuple):
    """The work for which a filter is chosen."""

    width: int
    """The centres that a row meets."""
    uses: int = 1
    """How often it does so, for each time that it is encoded."""
    lists_per_tile: float = 1.0
    """A tile is scored whole for each list among its rows."""


class Scorer:
    """The filter for (k, d) centres, and each worker's tile.

    It takes the cheapest filter that does not leave too many rows to float64. `doubts` has the
    distances that each precision is known to leave for a row, and is kept up to date. The choice
    changes the time taken, never a result.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        load: Load,
        frame: Frame,
        workers: int,
        doubts: dict[int, float],
    ) -> None:
        (self._k, self._d), self._load, self.frame, self._doubts = shape, load, frame, doubts
        self._to_encode = np.arange(self._k + QUEUE_SLACK, dtype=np.uint32) % self._k
        self._scored = round(math.prod(load))
        self._precisions = precisions(self._scored, self._d)
        self.tiles = [_new_tile(load.width, self._d) for _ in range(workers)]
        self.filter = _new_filter(self._k, self._d, self._cheapest())

    @property
    def precision(self) -> int:
        return self.filter.precision

    def prepare(self, centres: ndarray) -> None:
        prepare_filter(centres, self._to_encode, self.frame, self.tiles[0].codes, self.filter)

    def needs_probe(self, n: int) -> bool:
        """Whether a few of n rows should go first, to show whether the filter is fine enough."""
        return len(self._precisions) > 1 and n > _ROWS_WORTH_A_PROBE

    def adapt(self, scored: int, measured: int) -> bool:
        """Whether so many float64 distances for so many rows led to another filter."""
        if scored < TILE_ROWS:
            return False
        self._doubts[self.precision] = measured / scored
        if (precision := self._cheapest()) == self.precision:
            return False
        self.filter = _new_filter(self._k, self._d, precision)
        return True

    def _cheapest(self) -> int:
        (width, uses, _), d = self._load, self._d
        each = uses * (90 + d / 2 + width / 5)  # an unsure row also costs a scan of the floors
        return min(
            self._precisions,
            key=lambda it: row_cycles(self._scored, d, it) + self._doubts.get(it, 0) * each,
        )
