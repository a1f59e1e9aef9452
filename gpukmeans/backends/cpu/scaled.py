"""Rows that kernels multiply by factors as they read them, which spares a scaled copy."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

WIDEST_READ = 32


class Scaled(NamedTuple):
    """Kernels take it in place of an array, as `read_row` knows its fields."""

    values: Any
    """An array, or `Columns`."""
    row_factors: ndarray
    """One for each row, or one for all."""
    column_factors: ndarray
    """Padded, so that no read passes their end."""
    is_float32: bool
    """Whether products are rounded to float32."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, values: Any, factors: ndarray, axis: int, is_float32: bool) -> "Scaled":
        """Float64 `factors` run along `axis`."""
        columns = np.ones(values.shape[1] + WIDEST_READ)
        if axis:
            columns[: len(factors)], factors = factors, np.ones(1)
        return cls(values, factors, columns, is_float32, values.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.is_float32 else np.float64)

    def part(self, rows: slice) -> "Scaled":
        values = self.values[rows] if isinstance(self.values, ndarray) else self.values.part(rows)
        factors = self.row_factors if len(self.row_factors) == 1 else self.row_factors[rows]
        return self._replace(values=values, row_factors=factors, shape=values.shape)
