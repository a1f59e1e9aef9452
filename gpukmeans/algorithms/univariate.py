"""The optimum for one feature: clusters are runs of the sorted values, cut by dynamic programming.

Grønlund, Larsen, Mathiasen, Nielsen, Schneider and Song, "Fast exact k-means, k-medians and Bregman
divergence clustering in 1D", 2017. With many distinct values, cuts are first chosen among a few of
them, and then among more and more, each within a band around its last place.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.backends.protocol import Backend

_CELLS = 1 << 19
"""All cuts together may try this many places at a time."""
_NARROWEST = 128
_FINER = 16
_MOST_SHIFTS = 32
_CANCELLING = 1e10
"""Running sums are too coarse if they are this many times what they must tell apart."""


def optimal_centres(
    backend: Backend, values: ndarray, weights: ndarray | None, k: int
) -> ndarray | None:
    """(k,) ascending; or None, if clusters are too tight beside their distances for float64."""
    values, weights = _distinct(values, weights)
    if len(values) <= k:
        return values[np.minimum(np.arange(k), len(values) - 1)]
    if weights.sum() > _CANCELLING * 1e3 * weights.min():
        return None
    running = _running_sums(values, weights)
    cuts = _cuts(backend, running, values, weights, k)
    starts, sizes = cuts[:-1], np.diff(cuts)
    offsets = values - values[starts].repeat(sizes)
    masses = np.add.reduceat(weights, starts)
    shifts = np.add.reduceat(weights * offsets, starts) / masses
    inertia, centres = (
        np.sum(weights * (offsets - shifts.repeat(sizes)) ** 2),
        values[starts] + shifts,
    )
    # The sums must resolve the inertia of each cluster of several values, and each cut's worth.
    scales = np.maximum(np.abs(running[2, starts]), np.abs(running[2, cuts[1:]])) / _CANCELLING
    worths = np.diff(centres) ** 2 * np.minimum(masses[:-1], masses[1:])
    is_sound = (
        scales[sizes > 1].max() <= inertia
        and scales.max() <= _CANCELLING * inertia
        and np.all(np.maximum(scales[:-1], scales[1:]) <= 1e3 * worths)
    )
    return centres if is_sound else None


def _distinct(values: ndarray, weights: ndarray | None) -> tuple[ndarray, ndarray]:
    """The sorted values of positive weight, as float64, and the weight of each."""
    if weights is None:
        values, counts = np.unique(values, return_counts=True)
        return values.astype(np.float64), counts.astype(np.float64)
    values, groups = np.unique(values, return_inverse=True)
    weights = np.bincount(groups, weights / weights.max())
    return values[weights > 0].astype(np.float64), weights[weights > 0]


def _running_sums(values: ndarray, weights: ndarray) -> ndarray:
    """Of weight * (1, value, value^2), outwards from the median so that a tail swamps nothing."""
    middle = int(weights.cumsum().searchsorted(weights.sum() / 2))
    running, terms, offsets = np.zeros((3, len(values) + 1)), weights, values - values[middle]
    for line in running:
        np.cumsum(terms[middle:], out=line[middle + 1 :])
        line[:middle] = -np.cumsum(terms[:middle][::-1])[::-1]
        terms = terms * offsets
    return running


def _cuts(backend: Backend, running: ndarray, values: ndarray, weights: ndarray, k: int) -> ndarray:
    """(k + 1,): where each cluster starts, and the end."""
    n, reach = len(values), max(_CELLS // (2 * k), _NARROWEST)
    count = min(max(2 * reach, 8 * k), n)
    spread = _spread(values, weights, count) if n > reach else np.arange(n + 1.0)
    cuts, order = _evenly(spread, k), np.arange(k + 1)
    while True:
        places = _union(_evenly(spread, count), cuts) if count < n else np.arange(n + 1)
        sums, at, last = (
            running[:, places] if count < n else running,
            places.searchsorted(cuts),
            len(places) - 1,
        )
        for _ in range(_MOST_SHIFTS):
            width = last if last <= 2 * reach + k else reach
            lows, highs = np.maximum(at - width, order), np.minimum(at + width, last - k + order)
            lows[-1], highs[0] = last, 0
            before, at = at, backend.best_cuts(sums, lows, highs)
            if 2 * np.abs(at - before).max() < width or width == last:
                break
        cuts = places[at]
        if count >= n:
            return cuts
        count *= _FINER


def _union(places: ndarray, cuts: ndarray) -> ndarray:
    """Of two rising arrays that end alike. `np.union1d` hashes, and would be most of a fit."""
    at = places.searchsorted(cuts)
    is_new = places[at] != cuts
    return np.insert(places, at[is_new], cuts[is_new])


def _spread(values: ndarray, weights: ndarray, count: int) -> ndarray:
    """(n + 1,) running shares in which good clusters are about equal: the density's cube root."""
    gaps = np.gradient(values)
    shares = np.cbrt(weights * gaps * gaps)
    # No value can use more than one of `count` places, so the largest shares are cut down.
    ranked = np.partition(shares, -count)
    rest, largest = ranked[:-count].sum(), np.sort(ranked[-count:])
    limits = (rest + largest.cumsum()) / np.arange(1, count + 1)
    limit = limits[np.flatnonzero(largest <= limits)[-1:]].max(initial=largest[0])
    return np.append(0.0, np.minimum(shares, limit).cumsum())


def _evenly(spread: ndarray, count: int) -> ndarray:
    """count + 1 different places from the first to the last, at about equal steps of `spread`."""
    n, order = len(spread) - 1, np.arange(count + 1)
    places = spread.searchsorted(order * (spread[-1] / count))
    places[-1] = n
    return np.minimum(np.maximum.accumulate(places - order), n - count) + order
