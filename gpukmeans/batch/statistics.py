"""Exact quantiles of columns that do not fit in memory.

Each pass counts the values below a bracket, and the distinct values within it. If those are too
many they lose their last bits, and the next pass looks only at the cells that hold the quantile.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.tables.scaling import between, filled, ranks_around

_COUNTED_VALUES = 1 << 21
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1


class _Bracket(NamedTuple):
    column: int
    share: float
    low: float
    high: float


class _Counts(NamedTuple):
    known: int
    below: int
    least: float
    greatest: float
    shift: int
    """How many bits the cells have lost."""
    cells: np.ndarray
    counts: np.ndarray


class StreamedColumns:
    """The `scaling.Columns` of all rows.

    `scan` gives a function's result for the (width, rows) values of each chunk. `sample` is some
    rows in that form, and only saves passes.
    """

    def __init__(
        self, scan: Callable[[Callable[[np.ndarray], Any]], Iterator[Any]], sample: np.ndarray
    ) -> None:
        self._scan, self._sample = scan, sample

    def total(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return reduce(add, self._scan(function))

    def quantiles(self, shares: Sequence[float], fill: np.ndarray | None = None) -> np.ndarray:
        sample = filled(self._sample, fill)
        brackets = [_guess(at, share, it) for share in shares for at, it in enumerate(sample)]
        found, waiting = np.empty(len(brackets)), dict(enumerate(brackets))
        ends = np.empty((2, len(sample)))
        while waiting:
            most = max(_COUNTED_VALUES // len(waiting), 256)
            counted = self._scan(partial(_count, [*waiting.values()], fill, most))
            totals = reduce(lambda *both: [*map(partial(_add, most), *both)], counted)
            for (index, bracket), counts in zip([*waiting.items()], totals, strict=True):
                ends[:, bracket.column] = counts.least, counts.greatest
                if isinstance(narrowed := _narrow(bracket, counts), _Bracket):
                    waiting[index] = narrowed
                else:
                    found[index] = narrowed
                    del waiting[index]
        return np.vstack([ends[0], found.reshape(len(shares), -1), ends[1]]) + 0.0


def _guess(column: int, share: float, sample: np.ndarray) -> _Bracket:
    """Four standard errors either side of the sample's own quantile."""
    values = np.sort(np.concatenate([[-np.inf], sample[~np.isnan(sample)], [np.inf]]))
    ranks = share * (len(values) - 1) + np.array([-2, 2]) * np.sqrt(len(values))
    return _Bracket(column, share, *values[ranks.astype(int).clip(0, len(values) - 1)])


def _count(
    brackets: list[_Bracket], fill: np.ndarray | None, most: int, columns: np.ndarray
) -> list[_Counts]:
    columns, found = filled(columns, fill), []
    for column, _, low, high in brackets:
        values = columns[column]
        within = _keys(values[(low <= values) & (values <= high)])
        cells, counts = np.unique(within, return_counts=True)
        ends = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        sizes = len(values) - int(np.isnan(values).sum()), int(np.sum(values < low))
        found.append(_coarsened(_Counts(*sizes, *ends, 0, cells, counts), most))
    return found


def _add(most: int, first: _Counts, second: _Counts) -> _Counts:
    shift = max(first.shift, second.shift)
    cells = np.concatenate([it.cells >> (shift - it.shift) for it in (first, second)])
    merged = _merged(cells, np.concatenate([first.counts, second.counts]))
    sizes = first.known + second.known, first.below + second.below
    ends = min(first.least, second.least), max(first.greatest, second.greatest)
    return _coarsened(_Counts(*sizes, *ends, shift, *merged), most)


def _coarsened(found: _Counts, most: int) -> _Counts:
    while len(found.cells) > most:
        cells, counts = _merged(found.cells >> 4, found.counts)
        found = found._replace(shift=found.shift + 4, cells=cells, counts=counts)
    return found


def _merged(cells: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, places = np.unique(cells, return_inverse=True)
    return distinct, np.bincount(places, counts, len(distinct))


def _narrow(bracket: _Bracket, found: _Counts) -> _Bracket | float:
    """The quantile, or a bracket that is sure to hold it."""
    lower, upper, fraction = ranks_around(bracket.share, found.known)
    ends = found.below + np.cumsum(found.counts)
    if not len(ends) or lower < found.below or upper >= ends[-1]:
        return bracket._replace(low=-np.inf, high=np.inf)
    first, last = found.cells[np.searchsorted(ends, [lower, upper], side="right")].tolist()
    low, high = _value(first << found.shift), _value(((last + 1) << found.shift) - 1)
    return bracket._replace(low=low, high=high) if found.shift else between(low, high, fraction)


def _keys(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the order of the values."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _value(key: int) -> float:
    return float(np.uint64(key ^ (_SIGN if key >= _SIGN else _ALL_BITS)).view(np.float64))
