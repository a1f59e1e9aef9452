"""Putting columns on one scale, and taking them back to their own units."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukmeans.arrays import slabs

_SLAB_CELLS = 1 << 20
_CACHED_CELLS = 1 << 15
_BITS = 62


class Scaler(NamedTuple):
    """A feature is (value - shift) / scale. Each field has an entry for each feature."""

    fill: np.ndarray
    """What stands in for a missing value, in the column's own units."""
    log: np.ndarray
    """Whether the value first becomes sign(x) * log(1 + |x|)."""
    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, method: str) -> "Scaler":
        """For (n, width) values in memory."""
        parts = slabs(values.shape[1], _SLAB_CELLS // len(values))
        return cls.join([cls.of(_InMemory(values[:, part]), method) for part in parts])

    @classmethod
    def of(cls, columns: "Columns", method: str) -> "Scaler":
        """Missing values count as filled. The bits do not depend on how the rows are split."""
        low, fill, high = columns.quantiles([0.5])
        if method == "none":
            return cls.identity(len(fill))._replace(fill=fill)
        if method == "min-max":
            shift, scale = low, high - low
        else:
            shift, scale = _mean_and_deviation(columns, low, fill, high, method == "log")
        if method == "robust":
            _, first, third, _ = columns.quantiles([0.25, 0.75], fill)
            # A column that is mostly one value has no interquartile range.
            shift, scale = fill, np.where(third > first, third - first, scale)
        scale = np.where((high > low) & (scale > 0), scale, 1.0)
        return cls(fill, np.full(len(fill), method == "log"), shift, scale)

    @classmethod
    def join(cls, parts: list["Scaler"]) -> "Scaler":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def identity(cls, width: int) -> "Scaler":
        return cls(np.zeros(width), np.zeros(width, bool), np.zeros(width), np.ones(width))

    @property
    def is_identity(self) -> bool:
        return not (self.log.any() or self.shift.any() or (self.scale != 1).any())

    def apply(self, values: np.ndarray, has_missing: bool = True) -> np.ndarray:
        """Fill and scale (rows, features) float64 values, in place."""
        if has_missing:
            np.copyto(values, self.fill, where=np.isnan(values))
        if self.log.any():
            values[:, self.log] = _log(values[:, self.log])
        values -= self.shift
        values /= self.scale
        return values

    def undo(self, features: np.ndarray) -> np.ndarray:
        values = features * self.scale + self.shift
        logs = values[:, self.log]
        values[:, self.log] = np.sign(logs) * np.expm1(np.abs(logs))
        return values


Scaling = Scaler  # its name in pickles of version 0.1.0


def standardize_rows(values: np.ndarray) -> np.ndarray:
    """Each row's own z-scores, which keep only its shape. A missing value gets 0, the mean."""
    values = np.ascontiguousarray(values)  # so that a row adds up alike in any block
    is_known = ~np.isnan(values)
    counts = np.maximum(is_known.sum(axis=1, keepdims=True), 1)
    # Measured from one of its own values, a flat row is exactly zero.
    offsets = np.where(is_known, values - np.fmin.reduce(values, axis=1, keepdims=True), 0)
    offsets = (offsets - offsets.sum(axis=1, keepdims=True) / counts) * is_known
    deviations = np.sqrt(np.sum(offsets**2, axis=1, keepdims=True) / counts)
    return offsets / np.where(deviations > 0, deviations, 1)


def _log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


class Columns(Protocol):
    """Columns of numbers, with NaN where one is missing."""

    def quantiles(self, shares: Sequence[float], fill: np.ndarray | None = None) -> np.ndarray:
        """A line each for the least values, for these quantiles and for the greatest."""

    def total(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The sum of its results for (width, rows) values that together are all rows."""


class _InMemory:
    def __init__(self, values: np.ndarray) -> None:
        self._columns = np.ascontiguousarray(values.T, np.float64)

    def quantiles(self, shares: Sequence[float], fill: np.ndarray | None = None) -> np.ndarray:
        ordered = np.sort(filled(self._columns, fill))  # NaN comes last
        known, each = ordered.shape[1] - np.isnan(ordered).sum(axis=1), np.arange(len(ordered))
        ranks = [ranks_around(share, known) for share in (0, *shares, 1)]
        return np.array([between(ordered[each, a], ordered[each, b], part) for a, b, part in ranks])

    def total(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        width, n_rows = self._columns.shape
        blocks = slabs(n_rows, max(_CACHED_CELLS // width, 256))
        return np.sum([function(self._columns[:, rows]) for rows in blocks], axis=0)


def filled(columns: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    return columns if fill is None else np.where(np.isnan(columns), fill[:, None], columns)


def ranks_around(share: float, count: Any) -> tuple[Any, Any, Any]:
    """The two ranks that a quantile of that many values lies between, and how far along."""
    place = share * (count - 1)
    return np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64), place % 1


def between(low: Any, high: Any, fraction: Any) -> Any:
    return np.where(low == high, low, low * (1 - fraction) + high * fraction) + 0.0


def _mean_and_deviation(
    columns: Columns, low: np.ndarray, fill: np.ndarray, high: np.ndarray, is_log: bool
) -> tuple[np.ndarray, np.ndarray]:
    """From offsets to the median, which is within a deviation of the mean: nothing cancels."""
    low, origin, high = map(_log, (low, fill, high)) if is_log else (low, fill, high)
    unit = np.ldexp(1.0, np.frexp(np.maximum(high - origin, origin - low))[1])
    count, offsets, squares = columns.total(partial(_whole_sums, fill, is_log, origin, unit))
    mean, square = ((it / (count << _BITS)).astype(np.float64) for it in (offsets, squares))
    return origin + mean * unit, np.sqrt(np.maximum(square - mean**2, 0)) * unit


def _whole_sums(
    fill: np.ndarray, is_log: bool, origin: np.ndarray, unit: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The count, and the sums of the offsets and their squares in fixed point, as Python's ints."""
    offsets = filled(columns, fill)
    offsets = ((_log(offsets) if is_log else offsets) - origin[:, None]) / unit[:, None]
    sums = [np.full(len(fill), columns.shape[1], object)]
    for terms in offsets, offsets * offsets:
        # int64 keeps the exact sum's last 64 bits, and float64 tells how often that wrapped.
        wrapped = (terms * 2.0**_BITS).astype(np.int64).sum(axis=1)
        wraps = np.rint((terms.sum(axis=1) * 2.0**_BITS - wrapped) / 2.0**64).astype(np.int64)
        sums.append(wrapped.astype(object) + (wraps.astype(object) << 64))
    return np.array(sums)
