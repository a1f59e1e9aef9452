"""Each sparse row's summed Euclidean distance to each cluster.

A row's products with all others come from the columns that it uses, so pairs that share no column
cost only their square root.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import bits, lane_numbers, lowest_bit, splat, sqrt, total, where
from gpukmeans.backends.cpu.simd_memory import item, load
from gpukmeans.backends.cpu.threads import Plan
from gpukmeans.metrics.distances import CANCELLED

_LANES = 8


class SparsePairs:
    """For a CSR matrix whose rows are sorted into clusters of the given sizes."""

    def __init__(self, X: Any, sizes: ndarray) -> None:
        self._n_features, self._edges = X.shape[1], np.append(0, sizes.cumsum())
        self._rows, self._columns = (
            (
                form.data.astype(np.float64),
                form.indices.astype(np.uint32),
                form.indptr.astype(np.int64),
            )
            for form in (X, X.tocsc())
        )
        owners = np.arange(X.shape[0]).repeat(np.diff(X.indptr))
        self._norms = np.bincount(owners, self._rows[0] ** 2, X.shape[0] + _LANES).astype(float)

    def sums(self, rows: slice) -> ndarray:
        """(clusters, rows)"""
        out = np.empty((rows.stop - rows.start, len(self._edges) - 1))

        def task(_: int, start: int, stop: int) -> None:
            scratch = np.zeros(len(self._norms)), np.zeros(self._n_features)
            given = self._rows, self._columns, self._norms, self._edges
            _fill_sums(*given, rows.start + start, *scratch, out[start:stop])

        Plan.of(len(out), 8 * len(self._norms)).run(task)
        return out.T


@helper
def _directly(rows: tuple, one: int, other: int, gaps: ndarray) -> float:
    """The distance by differences. `gaps` is zero before and after."""
    (values, columns, starts), square = rows, 0.0
    for row, sign in ((one, 1.0), (other, -1.0)):
        for at in range(starts[row], starts[row + 1]):
            gaps[columns[at]] += sign * values[at]
    for row in (one, other):
        for at in range(starts[row], starts[row + 1]):
            square += gaps[columns[at]] ** 2
            gaps[columns[at]] = 0.0
    return np.sqrt(square)


@kernel
def _fill_sums(
    rows: tuple,
    by_column: tuple,
    norms: ndarray,
    edges: ndarray,
    first: int,
    dots: ndarray,
    gaps: ndarray,
    out: ndarray,
) -> None:
    (values, columns, starts), (column_values, holders, column_starts) = rows, by_column
    for row in range(first, first + len(out)):
        for other in range(len(dots)):
            dots[other] = 0.0
        for at in range(starts[row], starts[row + 1]):
            value, column = values[at], np.int64(columns[at])
            for place in range(column_starts[column], column_starts[column + 1]):
                dots[item(holders, place)] += value * item(column_values, place)
        for cluster in range(out.shape[1]):
            sums, direct, stop = splat(0.0, _LANES), 0.0, edges[cluster + 1]
            for other in range(edges[cluster], stop, _LANES):
                both = load(norms, other, _LANES) + norms[row]
                squares = both - load(dots, other, _LANES) * 2.0
                is_member = lane_numbers(_LANES) < stop - other
                is_lost = is_member & (squares < both * CANCELLED)
                sums += where(is_member ^ is_lost, sqrt(squares), 0.0)
                lost = bits(is_lost)
                while lost:
                    direct += _directly(rows, row, other + lowest_bit(lost), gaps)
                    lost &= lost - 1
            out[row - first, cluster] = total(sums) + direct
