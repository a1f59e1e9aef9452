"""Hartigan's rule as `Block.descend` defines it, for the CPU's kernels."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper
from gpukmeans.backends.cpu.simd_memory import item
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.protocol import MOVE_MARGIN

coarse = helper(coarsen)


class Clusters(NamedTuple):
    labels: ndarray
    centres: ndarray
    masses: ndarray
    changed: ndarray
    """The last step in which each gained or lost a row. Rows that have been found at rest among
    unchanged clusters, on an odd step and on an even one, need no further look."""


@helper
def survey(order: ndarray, clusters: Clusters) -> tuple[int, float]:
    """When any of the clusters last changed, and the largest inverse of a mass among them."""
    changed, lightest = 0, np.inf
    for centre in order:
        mass = item(clusters.masses, centre)
        changed = max(changed, item(clusters.changed, centre))
        lightest = min(lightest, mass if mass > 0 else np.inf)
    return changed, min(1 / lightest, 1e308)


@helper
def saving_by_leaving(distance: float, weight: float, mass: float) -> float:
    """Less the margin."""
    can_leave = mass - weight > MOVE_MARGIN * mass
    return distance * (mass / (mass - weight)) * (1 - MOVE_MARGIN) if can_leave else 0.0


@helper
def joining_share(weight: float, mass: float) -> float:
    return mass / (mass + min(weight, mass)) if mass > 0 else 1.0


@helper
def cost_to_join(
    way: int, distance: float, share: float, own_distance: float, leaving: float, turn: int
) -> float:
    """Infinite unless the move pays and may be made. The signs of `way` and `turn` say whether it
    goes up in index, and whether such moves have their turn."""
    is_open = way * turn > 0 or distance < own_distance * (1 - MOVE_MARGIN)
    return coarse(distance * share) if is_open and distance * share < leaving else np.inf
