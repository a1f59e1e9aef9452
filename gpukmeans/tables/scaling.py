"""Putting columns on one scale, and taking them back to their own units."""

from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import slabs

_SLAB_CELLS = 1 << 20


class Scaling(NamedTuple):
    """A feature is (value - shift) / scale. Each field has an entry for each feature."""

    fill: np.ndarray
    """What stands in for a gap, in the column's own units."""
    log: np.ndarray
    """Whether the value first becomes sign(x) * log(1 + |x|)."""
    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, method: str, has_gaps: bool) -> "Scaling":
        """For (n, width) values. Their gaps count as filled."""
        n, width = values.shape
        if method == "none" and not has_gaps:
            # The median then serves only later tables: not worth reading all of a huge array for.
            values = values[:: -(-n * width // _SLAB_CELLS)]
        parts = [_fit(values[:, part], method) for part in slabs(width, _SLAB_CELLS // len(values))]
        return cls.join(parts)

    @classmethod
    def join(cls, parts: list["Scaling"]) -> "Scaling":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def identity(cls, width: int) -> "Scaling":
        return cls(np.zeros(width), np.zeros(width, bool), np.zeros(width), np.ones(width))

    @property
    def is_identity(self) -> bool:
        return not (self.log.any() or self.shift.any() or (self.scale != 1).any())

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Fill and scale (rows, features) float64 values, in place."""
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


def _log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def _fit(values: np.ndarray, method: str) -> Scaling:
    columns = np.array(values.T, np.float64, order="C")
    is_gap = np.isnan(columns)
    if is_gap.any():
        fill = np.array([_median(it[~gaps]) for it, gaps in zip(columns, is_gap, strict=True)])
        np.copyto(columns, fill[:, None], where=is_gap)
    else:
        fill = _median(columns.copy())
    if method == "none":
        return Scaling.identity(len(fill))._replace(fill=fill)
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
    return Scaling(fill, np.full(len(fill), method == "log"), shift, scale)


def _median(values: np.ndarray) -> np.ndarray:
    """Along the last axis, which it reorders. One partition is several times NumPy's speed."""
    n = values.shape[-1]
    values.partition(n // 2)
    upper = values[..., n // 2]
    return upper.copy() if n % 2 else (values[..., : n // 2].max(axis=-1) + upper) / 2
