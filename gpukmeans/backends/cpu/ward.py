"""`Backend.ward` on the CPU."""

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.jit import bare_kernel, helper
from gpukmeans.backends.cpu.simd import (
    bits,
    lane_numbers,
    least,
    lowest_bit,
    maximum,
    minimum,
    splat,
    where,
)
from gpukmeans.backends.cpu.simd_memory import item, load, store

_LANES = 16


def ward(centres: ndarray, weights: ndarray, k: int) -> tuple[ndarray, ndarray, ndarray]:
    batch, have, d = centres.shape
    length = padded(have, _LANES)
    columns, masses = np.zeros((batch, d, length)), np.full((batch, length), -1.0)
    columns[..., :have], masses[:, :have] = centres.transpose(0, 2, 1), weights
    scratch, prices = (np.empty((length, length)), np.empty(length)), np.empty(batch)
    _merge_each(columns, masses, have - k, *scratch, prices)
    stays = masses >= 0
    return (
        columns.transpose(0, 2, 1)[stays].reshape(batch, k, d),
        masses[stays].reshape(batch, k),
        prices,
    )


@bare_kernel
def _merge_each(
    columns: ndarray, masses: ndarray, count: int, table: ndarray, lowest: ndarray, prices: ndarray
) -> None:
    """A cluster that is gone has a negative mass. `lowest` has the least of each line."""
    for problem in range(len(columns)):
        features, mass = columns[problem], masses[problem]
        for cluster in range(len(mass)):
            _price(features, mass, cluster, table)
            lowest[cluster] = _least(table[cluster])[0]
        for _ in range(count):
            kept = _least(lowest)[1]
            gone = _least(table[kept])[1]
            mass[kept] += mass[gone]
            share = mass[gone] / max(mass[kept], 1e-308)
            for feature in range(len(features)):
                features[feature, kept] += share * (
                    features[feature, gone] - features[feature, kept]
                )
            mass[gone], lowest[gone] = -1.0, np.inf
            _price(features, mass, kept, table)
            for other in range(len(mass)):
                if mass[other] >= 0:
                    was = min(table[other, kept], table[other, gone])
                    table[other, kept], table[other, gone] = table[kept, other], np.inf
                    if other == kept or min(was, table[other, kept]) <= lowest[other]:
                        lowest[other] = _least(table[other])[0]
        prices[problem] = _least(lowest)[0]


@helper
def _price(features: ndarray, masses: ndarray, cluster: int, table: ndarray) -> None:
    """Fill in the cluster's line: the inertia that merging with each other one would add."""
    length, own = len(masses), masses[cluster]
    for at in range(0, length, _LANES):
        squares, theirs = splat(0.0, _LANES), load(masses, at, _LANES)
        for line in range(0, features.size, length):
            gap = load(features, line + at, _LANES) - item(features, line + cluster)
            squares += gap * gap
        light, heavy = minimum(theirs, own), maximum(theirs, own)
        prices = squares * (light * (heavy / maximum(light + heavy, 1e-308)))
        spread = prices * (2.0**29 + 1)  # `coarsen`
        prices = where(light >= 0.0, spread - (spread - prices), np.inf)
        store(
            table,
            cluster * length + at,
            where(lane_numbers(_LANES) == cluster - at, np.inf, prices),
        )


@helper
def _least(values: ndarray) -> tuple[float, int]:
    """And where it first stands."""
    lows = splat(np.inf, _LANES)
    for at in range(0, len(values), _LANES):
        lows = minimum(load(values, at, _LANES), lows)
    at, low = 0, least(lows)
    while at + _LANES < len(values) and not bits(load(values, at, _LANES) == low):
        at += _LANES
    return low, at + lowest_bit(bits(load(values, at, _LANES) == low) | 1 << _LANES - 1)
