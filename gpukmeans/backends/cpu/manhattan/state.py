"""The CPU's state between steps of k-medians."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import slabs
from gpukmeans.backends.array_api.manhattan import ArrayApiMedianState
from gpukmeans.backends.cpu.manhattan import kernels
from gpukmeans.backends.cpu.manhattan.windows import Windows
from gpukmeans.parallel import parallel_map

if TYPE_CHECKING:
    from gpukmeans.backends.cpu.manhattan.block import CpuManhattanBlock

_SLAB_ROWS, _SORT_CELLS = 1 << 16, 1 << 20


class CpuMedianState(ArrayApiMedianState):
    """A row's *lead* is at most how much farther its second centre is than its own. Moves of those
    two cost it no more than their lengths, and while it lasts the label stands.
    """

    _block: "CpuManhattanBlock"

    def __init__(self, block: "CpuManhattanBlock", centres: ndarray) -> None:
        super().__init__(block, centres)
        runs, k, d = centres.shape
        self._previous, self._leads = centres.copy(), np.zeros(self.labels.shape)
        self._windows = [Windows(block.n_rows, k, d) for _ in range(runs * (block.weights is None))]
        self._is_float32 = np.can_cast(block.take(np.arange(1)).dtype, np.float32)

    def _advance(self, run: int, centres: ndarray) -> None:
        block, (k, d), is_first = self._block, centres.shape, self.labels[run, 0] < 0
        moves = np.abs(centres - self._previous[run]).sum(axis=1)
        self._previous[run] = centres
        relabel = partial(self._relabel, run, centres, moves + moves.max())
        is_stale = np.full(k, is_first)
        parts = list(slabs(block.n_rows, _SLAB_ROWS))
        for some in slabs(len(parts), 4):  # a few at a time, as the moves take memory
            for moved, old, new in parallel_map(relabel, parts[some], _SLAB_ROWS * (d + 8)):
                is_stale[old] = is_stale[new] = True
                for few in slabs(len(moved) * bool(self._windows), _SORT_CELLS // d):
                    rows = block.take(moved[few]).astype(np.float64, copy=False)
                    self._windows[run].move(rows, old[few], new[few])
        if self._windows:
            is_stale &= ~self._windows[run].middles()[1]
        if is_stale.any():
            self._sort_all(run, np.flatnonzero(is_stale).tolist())
        if self._windows:
            self._medians[run] = self._windows[run].middles()[0]
            self._weights[run, 0, :, 0] = self._windows[run].counts

    def _relabel(
        self, run: int, centres: ndarray, losses: ndarray, rows: slice
    ) -> tuple[ndarray, ndarray, ndarray]:
        """The rows that left a cluster, with their old and new labels."""
        labels, leads = self.labels[run, rows], self._leads[run, rows]
        doubt = (centres.shape[1] + 8) * 2.0**-40
        leads -= (losses * (1 + doubt)).take(labels)
        unsure = np.flatnonzero(leads <= 0)
        new, first, second = self._block.two_nearest(centres, unsure + rows.start)
        old = labels[unsure]
        labels[unsure], leads[unsure] = new, second * (1 - doubt) - first
        left = np.flatnonzero((old != new) & (old >= 0))
        return unsure[left] + rows.start, old[left], new[left]

    def _sort_all(self, run: int, clusters: list[int]) -> None:
        (k, d), n = self._previous.shape[1:], self._block.n_rows
        edges, order = np.zeros(k + 2, np.int64), np.empty(n, np.int32 if n < 2**31 else np.int64)
        kernels.group_rows(self.labels[run], edges, order)

        def sort(cluster: int) -> None:
            indices = order[edges[cluster] : edges[cluster + 1]]
            if not self._windows:
                self._sort(run, cluster, indices)
            elif len(indices):
                for some, lines in self._lines(indices):
                    self._windows[run].fill(cluster, some, lines)

        parallel_map(sort, clusters, 6 * n * d / k)

    def _lines(self, indices: ndarray) -> Iterator[tuple[slice, ndarray]]:
        dtype = np.float32 if self._is_float32 else np.float64
        for some in slabs(self._block.n_features, _SORT_CELLS // len(indices)):
            lines = np.empty((some.stop - some.start, len(indices)), dtype)
            kernels.fill_lines(self._block.values, indices, some.start, lines)
            yield some, lines
