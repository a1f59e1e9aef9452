"""Rows that kernels gather from separate columns, which spares a copy of a DataFrame."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.scaled import WIDEST_READ


class Columns(NamedTuple):
    """Kernels take it in place of an array, as `read_row` knows its fields."""

    table: ndarray
    """int64, a column for each feature and padding. Its lines are the first value's address, the
    stride, the bits that a value leaves free in a word, and a mask: -1 for a signed integer, all of
    its bits for an unsigned one, and 0 for a float."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, columns: list[ndarray]) -> "Columns":
        """The caller keeps the columns alive. They must be `readable`."""
        table = np.zeros((4, len(columns) + WIDEST_READ), np.int64)
        for at, column in enumerate(columns):
            bits = 8 * column.itemsize
            mask = {"i": -1, "f": 0}.get(column.dtype.kind, (1 << bits) - 1)
            table[:, at] = column.ctypes.data, column.strides[0], 64 - bits, mask
        return cls(table, (len(columns[0]), len(columns)))

    def part(self, rows: slice) -> "Columns":
        table = self.table.copy()
        table[0] += rows.start * table[1]
        return Columns(table, (rows.stop - rows.start, self.shape[1]))


def readable(column: ndarray) -> ndarray:
    """The column itself, or a float64 copy of a kind that `Columns` cannot describe."""
    is_known = column.dtype.kind in "bi" or column.dtype.str[1:] in ("u1", "u2", "u4", "f4", "f8")
    is_plain = column.dtype.isnative and column.flags.aligned
    return column if is_known and is_plain else column.astype(np.float64)
