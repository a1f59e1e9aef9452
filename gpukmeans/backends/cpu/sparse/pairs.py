"""Distances between rows of one sparse matrix.

A row's products with all the others come from the columns that it uses, so a pair that shares no
column costs next to nothing.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import slabs
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd_memory import item
from gpukmeans.backends.cpu.sparse.kernels import TRUSTED
from gpukmeans.backends.cpu.sparse.rows import Csr
from gpukmeans.backends.protocol import Memberships
from gpukmeans.parallel import parallel_map

_TILE_CELLS = 1 << 16


class Pairs:
    """For a matrix from `rows.checked`."""

    def __init__(self, X: Any) -> None:
        self._rows, self._by_column = (Csr.of(m.data, m.indices, m.indptr) for m in (X, X.tocsc()))
        self._lengths = np.empty(X.shape[0])
        fill_lengths(self._rows, self._lengths)

    def squares(self, indices: ndarray) -> ndarray:
        """(len(indices), n)"""
        out, gaps = (
            np.zeros((len(indices), len(self._lengths))),
            np.zeros(len(self._by_column.starts)),
        )
        _fill_squares(self._rows, self._by_column, self._lengths, indices, gaps, out)
        return out


def distance_sums(X: Any, members: Memberships, rows: slice) -> ndarray:
    """`Block.distance_sums`"""
    pairs, n, indices = Pairs(X[members.order]), X.shape[0], np.arange(rows.start, rows.stop)
    runs = [(labels, np.flatnonzero(np.diff(labels, prepend=-1))) for labels in members.clusters.T]
    sums, height = np.zeros((members.n_clusters, len(indices))), max(_TILE_CELLS // n, 16)

    def add(some: slice) -> None:
        tile = pairs.squares(indices[some])
        np.sqrt(tile, out=tile)
        tile *= members.weights
        for labels, starts in runs:
            np.add.at(sums[:, some], labels[starts], np.add.reduceat(tile, starts, axis=1).T)

    parallel_map(add, slabs(len(indices), height), 8 * n * height)
    return sums


@kernel
def fill_lengths(rows: Csr, out: ndarray) -> None:
    for row in range(len(out)):
        length = 0.0
        for at in range(rows.starts[row], rows.stops[row]):
            length += np.float64(item(rows.values, at)) ** 2
        out[row] = length


@helper
def _directly(rows: Csr, one: int, other: int, gaps: ndarray) -> float:
    """By differences, whatever the order of the columns. `gaps` is zero before and after."""
    square = 0.0
    for row, sign in ((one, 1.0), (other, -1.0)):
        for at in range(rows.starts[row], rows.stops[row]):
            gaps[rows.columns[at]] += sign * rows.values[at]
    for row in (one, other):
        for at in range(rows.starts[row], rows.stops[row]):
            square += gaps[rows.columns[at]] ** 2
            gaps[rows.columns[at]] = 0.0
    return square


@kernel
def _fill_squares(
    rows: Csr, by_column: Csr, lengths: ndarray, indices: ndarray, gaps: ndarray, out: ndarray
) -> None:
    for slot in range(len(indices)):
        row, line = indices[slot], out[slot]
        for at in range(rows.starts[row], rows.stops[row]):
            factor, column = -2 * np.float64(rows.values[at]), rows.columns[at]
            for place in range(by_column.starts[column], by_column.stops[column]):
                holder = np.uint64(item(by_column.columns, place))
                line[holder] += factor * item(by_column.values, place)
        length = lengths[row]
        for other in range(len(line)):
            both = item(lengths, other) + length
            found = item(line, other) + both
            line[other] = found if found >= TRUSTED * both else _directly(rows, row, other, gaps)
