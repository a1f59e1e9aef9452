"""Exact cluster sums, and the means that follow from them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import convert, lane_numbers, magnitude, splat, total, where
from gpukmeans.backends.cpu.simd_memory import exchange, load, read_row, store, store_first
from gpukmeans.backends.protocol import MEAN_NOISE


class Sums(NamedTuple):
    limbs: ndarray
    """(limbs, k, d + 1 padded to a multiple of 8)"""
    rounders: ndarray
    locks: ndarray
    """(k,) int32 if workers share `limbs`, else empty. Exact sums make their order irrelevant."""


@helper
def add_row(X: ndarray, row: int, weight: float, cluster: int, sums: Sums) -> None:
    """Add weight * (row, 1) to a cluster. A negative weight takes the row out again."""
    n_limbs, k, width = sums.limbs.shape
    while len(sums.locks) and exchange(sums.locks, cluster, 1):
        pass
    for feature in range(0, width, 8):
        is_count = lane_numbers(8) == X.shape[1] - feature
        terms = where(is_count, 1.0, read_row(X, row, feature, 8)) * weight
        for limb in range(n_limbs):
            pieces = (terms + sums.rounders[limb]) - sums.rounders[limb]
            terms -= pieces
            at = (limb * k + cluster) * width + feature
            store(sums.limbs, at, load(sums.limbs, at, 8) + pieces)
    if len(sums.locks):
        exchange(sums.locks, cluster, 0)


@kernel
def fill_means(
    sums: ndarray,
    centres: ndarray,
    single: bool,
    moved: ndarray,
    weights: ndarray,
    has_empty: ndarray,
    shift: ndarray,
    gain: ndarray,
) -> None:
    """`Backend.means`. Leading axes of `sums` and `centres` are flattened into rows."""
    runs, k, d = moved.shape
    n_limbs = len(sums) // len(centres)
    for run in range(runs):
        shifts = gains = splat(0.0, 8)
        has_empty[run] = False
        for cluster in range(k):
            first, row = run * n_limbs * k + cluster, run * k + cluster
            weight = 0.0
            for limb in range(n_limbs):
                weight += sums[first + limb * k, d]
            weights[run, cluster] = weight
            has_empty[run] |= weight == 0
            for feature in range(0, d, 8):
                means = old = read_row(centres, row, feature, 8)
                if weight != 0:
                    totals = read_row(sums, first, feature, 8)
                    for limb in range(1, n_limbs):
                        totals += read_row(sums, first + limb * k, feature, 8)
                    means = where(lane_numbers(8) < d - feature, totals / weight, 0.0)
                    means = where(magnitude(means - old) <= magnitude(old) * MEAN_NOISE, old, means)
                new = convert(convert(means, np.float32), np.float64) if single else means
                store_first(moved, row * d + feature, new, d - feature)
                shifts += (new - old) * (new - old)
                gains += ((old - means) * (old - means) - (new - means) * (new - means)) * weight
        shift[run], gain[run] = total(shifts), total(gains)
