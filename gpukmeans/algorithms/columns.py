"""Centres as the columns of an array, so that host kernels measure a point against many at once."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper
from gpukmeans.backends.cpu.simd import (
    bits,
    lane_numbers,
    least,
    lowest_bit,
    multiply_add,
    splat,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, load

LANES = 16


def as_columns(values: ndarray) -> ndarray:
    """The transpose of `values`, padded with zeros to a multiple of LANES columns."""
    count = len(values)
    columns = np.zeros((*values.shape[1:], count + -count % LANES))
    columns[..., :count] = values.T
    return columns


@helper
def distances_from(points: ndarray, start: int, stride: int, columns: ndarray, first: int) -> Any:
    """Squared distances to LANES columns, from the point at `points.flat[start::stride]`."""
    result = splat(0.0, LANES)
    for feature in range(len(columns)):
        coordinate = item(points, start + feature * stride)
        gaps = load(columns, feature * columns.shape[1] + first, LANES) - coordinate
        result = multiply_add(gaps, gaps, result)
    return result


@helper
def cheapest(costs: Any, first: int, stop: int, cost: float, column: int) -> tuple[float, int]:
    """The least of `cost` and the `costs` of columns from `first` to `stop`, and whose it is."""
    costs = where((lane_numbers(LANES) < stop - first) & (costs < cost), costs, np.inf)
    if bits(costs < cost):
        cost = least(costs)
        column = first + lowest_bit(bits(costs == cost))
    return cost, column
