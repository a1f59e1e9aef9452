"""`Backend.masses` on the CPU."""

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded, read_only
from gpukmeans.backends.cpu.jit import bare_kernel
from gpukmeans.backends.cpu.simd import (
    bits,
    convert,
    lane_numbers,
    minimum,
    rint,
    splat,
    sqrt,
    total,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, store
from gpukmeans.backends.cpu.simd_rows import read_row
from gpukmeans.backends.protocol import MassRule
from gpukmeans.parallel import Plan

_GROUP = 32
"""Masses are totalled for groups of rows, so that finding a point reads only one of them."""


class CpuMasses:
    def __init__(self, distances: ndarray | None, weights: ndarray | None, rule: MassRule) -> None:
        given = [
            read_only(np.ascontiguousarray(np.empty(0) if it is None else it)[None])
            for it in (distances, weights)
        ]
        self.n_rows = max(it.size for it in given)
        self._masses = np.empty(padded(self.n_rows, _GROUP), np.int32)
        totals = np.zeros(1 + len(self._masses) // _GROUP, np.int64)
        Plan.of(len(totals) - 1, 2 * _GROUP).run(
            lambda _, start, stop: _fill(*given, *rule, start, stop, self._masses, totals[1:])
        )
        self._starts = totals.cumsum()
        self.total = int(self._starts[-1])

    def locate(self, points: ndarray) -> ndarray:
        found, groups = np.empty((2, len(points)), np.int64), self._starts.searchsorted(points + 1)
        _locate(self._masses, groups - 1, points - self._starts[groups - 1], found)
        return found


@bare_kernel
def _fill(
    distances: ndarray,
    weights: ndarray,
    typical_distance: float,
    mean_weight: float,
    per_need: float,
    enough: float,
    start: int,
    stop: int,
    masses: ndarray,
    totals: ndarray,
) -> None:
    for group in range(start, stop):
        at, needs = group * _GROUP, splat(1.0, _GROUP)
        if distances.size:
            needs = read_row(distances, 0, at, _GROUP) / (2 * typical_distance) + 0.5
        if weights.size:
            needs = needs * (read_row(weights, 0, at, _GROUP) / mean_weight)
        wanted = minimum(needs * per_need, 256 * enough)
        if bits(wanted >= enough):
            wanted = minimum(wanted, sqrt(wanted * enough))
        whole = where(rint(wanted) < wanted, rint(wanted) + 1.0, rint(wanted))
        whole = where(lane_numbers(_GROUP) < max(distances.size, weights.size) - at, whole, 0.0)
        store(masses, at, convert(whole, np.int32))
        totals[group] = total(whole)


@bare_kernel
def _locate(masses: ndarray, groups: ndarray, offsets: ndarray, found: ndarray) -> None:
    for point in range(len(groups)):
        first = row = groups[point] * _GROUP
        running = 0
        for at in range(first, first + _GROUP):
            running += item(masses, at)
            row += running <= offsets[point]
        found[0, point], found[1, point] = row, item(masses, row)
