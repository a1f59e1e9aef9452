"""Putting columns on one scale, and taking them back to their own units."""

from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import slabs

_SLAB_CELLS = 1 << 20


class Scaler(NamedTuple):
    """A feature is (value - shift) / scale. Each field has an entry for each feature."""

    fill: np.ndarray
    """What stands in for a missing value, in the column's own units."""
    log: np.ndarray
    """Whether the value first becomes sign(x) * log(1 + |x|)."""
    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, method: str, has_missing: bool) -> "Scaler":
        """For (n, width) values. The missing ones count as filled."""
        n, width = values.shape
        if method == "none" and not has_missing:
            # The median then serves only later tables: not worth reading all of a huge array for.
            values = values[:: -(-n * width // _SLAB_CELLS)]
        parts = [_fit(values[:, part], method) for part in slabs(width, _SLAB_CELLS // len(values))]
        return cls.join(parts)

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


def _fit(values: np.ndarray, method: str) -> Scaler:
    columns = np.array(values.T, np.float64, order="C")
    is_missing = np.isnan(columns)
    if is_missing.any():
        fill = np.array(
            [_median(it[~absent]) for it, absent in zip(columns, is_missing, strict=True)]
        )
        np.copyto(columns, fill[:, None], where=is_missing)
    else:
        fill = _median(columns.copy())
    if method == "none":
        return Scaler.identity(len(fill))._replace(fill=fill)
    if method == "log":
        columns = _log(columns)
    low, high = columns.min(axis=1), columns.max(axis=1)
    if method == "min-max":
        shift, scale = low, high - low
    else:
        shift, scale = columns.mean(axis=1), columns.std(axis=1)
    if method == "robust":
        first, third = np.quantile(columns, [0.25, 0.75], axis=1)
        # A column that is mostly one value has no interquartile range.
        shift, scale = fill, np.where(third > first, third - first, scale)
    scale = np.where((high > low) & (scale > 0), scale, 1.0)
    return Scaler(fill, np.full(len(fill), method == "log"), shift, scale)


def _median(values: np.ndarray) -> np.ndarray:
    """Along the last axis, which it reorders. One partition is several times NumPy's speed."""
    n = values.shape[-1]
    values.partition(n // 2)
    upper = values[..., n // 2]
    return upper.copy() if n % 2 else (values[..., : n // 2].max(axis=-1) + upper) / 2
