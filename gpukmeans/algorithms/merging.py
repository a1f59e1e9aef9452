"""Merging clusters at the least cost in inertia (Ward's rule). It runs on the host.

Each cluster remembers its cheapest merge with a later one. No merge makes another cheaper, so a
remembered cost is a lower bound, and is looked at again only when it is the lowest of all.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.cross import PANEL, as_panels, as_points, distances_to_four
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import bits, lane_numbers, least, lowest_bit, maximum, where
from gpukmeans.backends.cpu.simd_memory import load

_MOST_WORK = 2e9
"""Merging takes about clusters^2 * d steps. Past this, only the lightest clusters take part."""
_GONE = -1.0


class _Clusters(NamedTuple):
    """Padded with clusters that are gone."""

    points: ndarray
    panels: ndarray
    """The same centres."""
    masses: ndarray
    costs: ndarray
    partners: ndarray
    partner_masses: ndarray
    """When the cost was found. It is out of date if they have changed."""


def most_candidates(n_features: int) -> int:
    return max(int(math.sqrt(_MOST_WORK / (n_features + 16))), 8)


def merge_cheapest(centres: ndarray, weights: ndarray, count: int) -> ndarray:
    """The centres after `count` merges."""
    light, clusters = _lightest(centres, weights)
    _merge(clusters, count)
    centres = centres.copy()
    centres[light] = clusters.points[: len(light), : centres.shape[1]]
    return np.delete(centres, light[clusters.masses[: len(light)] == _GONE], axis=0)


def cheapest_merge(centres: ndarray, weights: ndarray) -> float:
    """The inertia that the first merge would add."""
    return _merge(_lightest(centres, weights)[1], 1)


def _lightest(centres: ndarray, weights: ndarray) -> tuple[ndarray, _Clusters]:
    light = np.sort(np.argsort(weights, kind="stable")[: most_candidates(centres.shape[1])])
    masses, costs, seen = np.repeat([[_GONE], [np.inf], [0.0]], padded(len(light), PANEL), axis=1)
    masses[: len(light)] = weights[light]
    points, panels = as_points(centres[light]), as_panels(centres[light], PANEL)
    return light, _Clusters(points, panels, masses, costs, np.zeros(len(masses), np.int64), seen)


@helper
def _cheapest(costs: Any, first: int, cost: float, cluster: int) -> tuple[float, int]:
    """The least of `cost` and the `costs` of the clusters from `first`, and whose it is."""
    if bits(costs < cost):
        cost = least(costs)
        cluster = first + lowest_bit(bits(costs == cost))
    return cost, cluster


@helper
def _find_partners(clusters: _Clusters, first: int) -> None:
    """For four consecutive clusters, which takes little longer than for one."""
    points, panels, masses, costs, partners, partner_masses = clusters
    for cluster in range(first, first + 4):
        costs[cluster] = np.inf
    for at in range(first - first % PANEL, len(masses), PANEL):
        four, others = (
            distances_to_four(panels, at // PANEL, points, first),
            load(masses, at, PANEL),
        )
        for j in range(4):
            cluster, mass = first + j, masses[first + j]
            if mass != _GONE:
                found = four[j] * (others * mass / maximum(others + mass, 1e-300))
                found = where(
                    (others > _GONE) & (lane_numbers(PANEL) > cluster - at), found, np.inf
                )
                costs[cluster], partners[cluster] = _cheapest(
                    found, at, costs[cluster], partners[cluster]
                )
    for cluster in range(first, first + 4):
        partner_masses[cluster] = masses[partners[cluster]]


@kernel
def _merge(clusters: _Clusters, count: int) -> float:
    """Returns the cost of the last merge."""
    points, panels, masses, costs, partners, partner_masses = clusters
    for first in range(0, len(points), 4):
        _find_partners(clusters, first)
    cost = np.inf
    while count:
        cost, kept = np.inf, 0
        for first in range(0, len(masses), PANEL):
            cost, kept = _cheapest(load(costs, first, PANEL), first, cost, kept)
        gone = partners[kept]
        if masses[gone] == partner_masses[kept]:
            count -= 1
            masses[kept] += masses[gone]
            share = masses[gone] / masses[kept] if masses[gone] else 0.0
            for feature in range(panels.shape[1]):
                points[kept, feature] += share * (points[gone, feature] - points[kept, feature])
                panels[kept // PANEL, feature, kept % PANEL] = points[kept, feature]
            masses[gone], costs[gone] = _GONE, np.inf
        _find_partners(clusters, kept - kept % 4)
    return cost
