"""A SciPy matrix as checked arrays for the kernels, which do not look at bounds."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import read_only
from gpukmeans.backends.array_api.sparse import as_floats
from gpukmeans.backends.cpu.jit import kernel
from gpukmeans.backends.cpu.simd_memory import item
from gpukmeans.parallel import Plan

_RISING, _SHUFFLED, _REPEATED, _OUTSIDE = range(4)
"""What a row's columns can be, from best to worst."""


class Csr(NamedTuple):
    """No row repeats a column. With stops of their own, any rows can be picked without a copy."""

    values: ndarray
    columns: ndarray
    starts: ndarray
    stops: ndarray

    @classmethod
    def of(cls, values: ndarray, columns: ndarray, edges: ndarray) -> "Csr":
        edges = edges.astype(np.int64)
        values, columns = (np.ascontiguousarray(part[: edges[-1]]) for part in (values, columns))
        return cls(read_only(values), read_only(columns), edges[:-1], edges[1:])

    def pick(self, which: slice | ndarray) -> "Csr":
        return Csr(self.values, self.columns, self.starts[which], self.stops[which])

    def sorted(self, n_features: int) -> "Csr":
        """A copy whose columns rise within each row."""
        sizes = self.stops - self.starts
        edges, owners = np.append(0, sizes.cumsum()), np.arange(len(sizes)).repeat(sizes)
        places = np.arange(edges[-1]) + (self.starts - edges[:-1])[owners]
        places = places[np.argsort(owners * n_features + self.columns[places])]
        return Csr.of(self.values[places], self.columns[places], edges)


def checked(X: Any) -> tuple[Any, Csr, bool]:
    """X as floats in CSR form, its arrays, and whether its columns rise. X is never changed.

    scikit-learn's vectorisers leave columns out of order, and sorting costs more than labelling.
    """
    X = X.tocsr()
    rows = Csr.of(X.data, X.indices, X.indptr)
    found: list[int] = []
    Plan.of(X.shape[0], 2 + len(rows.columns) / X.shape[0]).run(
        lambda _, start, stop: found.append(_survey(rows.pick(slice(start, stop)), X.shape[1]))
    )
    if max(found) == _OUTSIDE:
        raise ValueError(f"The sparse matrix has indices outside its shape {X.shape}.")
    if (floats := as_floats(X, max(found) == _REPEATED)) is not X:
        rows = Csr.of(floats.data, floats.indices, floats.indptr)
    return floats, rows, max(found) != _SHUFFLED


def _survey(rows: Csr, n_features: int) -> int:
    found = _find_order(*rows[1:], n_features)
    if found != _SHUFFLED:
        return found
    seen = np.zeros(n_features, np.uint32)
    return _REPEATED if _has_repeats(*rows[1:], seen) else _SHUFFLED


@kernel
def _find_order(columns: ndarray, starts: ndarray, stops: ndarray, n_features: int) -> int:
    """For consecutive rows. Their columns rise if they only fall where a row starts."""
    first, last, is_outside = starts[0], stops[-1], False
    for row in range(len(starts)):
        is_outside |= item(starts, row) > item(stops, row)
    if is_outside or first < 0 or last > len(columns):
        return _OUTSIDE
    if first == last:
        return _RISING
    falls, lowest, highest = 0, columns[first], columns[first]
    for at in range(first + 1, last):
        column = item(columns, at)
        falls += column <= item(columns, at - 1)
        lowest, highest = min(lowest, column), max(highest, column)
    for row in range(len(starts)):
        start = item(starts, row)
        at = min(start, last - 1)
        is_fall = item(columns, at) <= item(columns, max(at - 1, first))
        falls -= is_fall & (first < start) & (start < item(stops, row))
    if lowest < 0 or highest >= n_features:
        return _OUTSIDE
    return _SHUFFLED if falls else _RISING


@kernel
def _has_repeats(columns: ndarray, starts: ndarray, stops: ndarray, seen: ndarray) -> bool:
    found = False
    for row in range(len(starts)):
        for at in range(starts[row], stops[row]):
            column = np.uint64(item(columns, at))
            found |= seen[column] == row + 1
            seen[column] = row + 1
    return found
