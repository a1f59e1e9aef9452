"""Exact cluster sums, and the means that follow from them."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import bits, convert, lane_numbers, magnitude, splat, total, where
from gpukmeans.backends.cpu.simd_memory import (
    exchange,
    item,
    load,
    store,
    store_first,
    yield_thread,
)
from gpukmeans.backends.cpu.simd_rows import read_row
from gpukmeans.backends.protocol import MEAN_NOISE


class Sums(NamedTuple):
    limbs: ndarray
    """(limbs, k, d + 1 padded to a multiple of 8)"""
    rounders: ndarray
    locks: ndarray
    """(k,) int32 if workers share `limbs`, else empty. Exact sums make their order irrelevant."""


@helper
def _set_locks(locks: ndarray, first: int, second: int, held: int) -> None:
    """Take or release two locks, which may be the same. Taking the lower first avoids deadlock.

    With more threads than cores the holder may be waiting for a core, so a waiter gives up its own.
    """
    while exchange(locks, min(first, second), held) & held:
        yield_thread()
    while first != second and exchange(locks, max(first, second), held) & held:
        yield_thread()


@helper
def _move_terms(terms: Any, lanes: int, leaves: int, arrives: int, sums: Sums) -> None:
    """Between two places in the first limb. If they are the same, the terms only arrive."""
    n_limbs, k, width = sums.limbs.shape
    limb = 0
    while True:
        rounder, at = item(sums.rounders, limb), limb * k * width
        pieces = (terms + rounder) - rounder
        store(sums.limbs, at + arrives, load(sums.limbs, at + arrives, lanes) + pieces)
        if leaves != arrives:
            store(sums.limbs, at + leaves, load(sums.limbs, at + leaves, lanes) - pieces)
        terms -= pieces
        limb += 1
        # Testing the terms also keeps LLVM from unrolling this very short loop.
        if limb == n_limbs or bits(magnitude(terms) > 0.0) == 0:
            break


@helper
def move_row(X: ndarray, row: int, weight: float, old: int, new: int, sums: Sums) -> None:
    """Move weight * (row, 1) between two clusters' sums.

    A row without a cluster yet has `old` equal to `new`.
    """
    d, width, feature = X.shape[1], sums.limbs.shape[2], 0
    if len(sums.locks):
        _set_locks(sums.locks, old, new, 1)
    while feature + 32 <= d:
        wide = read_row(X, row, feature, 32) * weight
        _move_terms(wide, 32, old * width + feature, new * width + feature, sums)
        feature += 32
    while feature <= d:
        terms = where(lane_numbers(8) == d - feature, 1.0, read_row(X, row, feature, 8)) * weight
        _move_terms(terms, 8, old * width + feature, new * width + feature, sums)
        feature += 8
    if len(sums.locks):
        _set_locks(sums.locks, old, new, 0)


@helper
def saving(X: ndarray, row: int, old: int, new: int, centres: ndarray) -> float:
    """How much nearer the new centre is, in squared distance."""
    saved = splat(0.0, 8)
    for feature in range(0, X.shape[1], 8):
        values = read_row(X, row, feature, 8)
        before = values - read_row(centres, old, feature, 8)
        after = values - read_row(centres, new, feature, 8)
        saved += before * before - after * after
    return total(saved)


@helper
def _weight(sums: ndarray, first: int, k: int, n_limbs: int, d: int) -> float:
    weight = 0.0
    for limb in range(n_limbs):
        weight += sums[first + limb * k, d]
    return weight


@helper
def _means(
    sums: ndarray, first: int, k: int, n_limbs: int, feature: int, d: int, weight: float, old: Any
) -> Any:
    """Eight features of the mean whose first limb is that line of `sums`."""
    if weight == 0:
        return old
    totals = read_row(sums, first, feature, 8)
    for limb in range(1, n_limbs):
        totals += read_row(sums, first + limb * k, feature, 8)
    means = where(lane_numbers(8) < d - feature, totals / weight, 0.0)
    return where(magnitude(means - old) <= magnitude(old) * MEAN_NOISE, old, means)


@kernel
def write_means(
    sums: ndarray,
    centres: ndarray,
    masses: ndarray,
    changed: ndarray,
    step: int,
    start: int,
    stop: int,
) -> None:
    """`Backend.means` in place, for those of some clusters that `changed` in this step."""
    (k, d), n_limbs = centres.shape, len(sums) // len(centres)
    for cluster in range(start, stop):
        if changed[cluster] == step:
            masses[cluster] = weight = _weight(sums, cluster, k, n_limbs, d)
            for feature in range(0, d, 8):
                old = read_row(centres, cluster, feature, 8)
                means = _means(sums, cluster, k, n_limbs, feature, d, weight, old)
                store_first(centres, cluster * d + feature, means, d - feature)


@kernel
def fill_means(
    sums: ndarray,
    centres: ndarray,
    is_float32: bool,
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
            weight = _weight(sums, first, k, n_limbs, d)
            weights[run, cluster] = weight
            has_empty[run] |= weight == 0
            for feature in range(0, d, 8):
                old = read_row(centres, row, feature, 8)
                means = _means(sums, first, k, n_limbs, feature, d, weight, old)
                new = convert(convert(means, np.float32), np.float64) if is_float32 else means
                store_first(moved, row * d + feature, new, d - feature)
                shifts += (new - old) * (new - old)
                gains += ((old - means) * (old - means) - (new - means) * (new - means)) * weight
        shift[run], gain[run] = total(shifts), total(gains)
