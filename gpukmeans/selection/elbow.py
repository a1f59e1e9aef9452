"""The elbow of the inertia against k, which decides the number of clusters.

Inertia is what a fit minimises, so it hardly depends on the seed. Scores of the clusters' shapes
do, as fits of nearly equal inertia can differ in shape.

Satopää, Albrecht, Irwin and Raghavan, "Finding a 'Kneedle' in a haystack", ICDCS Workshops, 2011.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_SHARP = 2.0
"""How many times faster the inertia falls before a sharp bend than after it."""
_STRAY_ROWS, _STRAY_SHARE = 10, 0.02


class Elbow(NamedTuple):
    at: int
    """An index into the values of k."""
    is_sharp: bool


def find_elbow(
    ks: np.ndarray,
    inertias: np.ndarray,
    largest: int,
    is_apart: Callable[[int], bool],
    is_allowed: np.ndarray,
) -> Elbow:
    """The last sharp bend, or else the point farthest below the line between the curve's ends.

    On log-log axes, splitting a cloud gives a straight line. Groups of clusters bend it early, and
    the clusters themselves last. Halving long clusters bends it too, but leaves no space between
    the halves, which `is_apart` tells for an index. Points past the `largest` k only show whether
    it bends there.
    """
    if inertias[-1] == 0 and is_allowed[-1]:
        return Elbow(len(ks) - 1, True)
    falls = -np.diff(np.log(np.maximum(inertias, 1e-30 * inertias[0]))) / np.diff(np.log(ks))
    # Two steps after, because one can be short by chance.
    sharp = [at for at in range(1, len(falls)) if falls[at - 1] > _SHARP * falls[at:][:2].max()]
    if sharp := [at for at in sharp if is_allowed[at]]:
        apart = filter(is_apart, sharp[::-1]) if len(sharp) > 1 else iter(sharp)
        return Elbow(next(apart, sharp[-1]), True)
    ends = [0, int(np.searchsorted(ks, largest, "right")) - 1]
    depths = np.interp(ks, ks[ends], inertias[ends]) - inertias
    return Elbow(int(np.where(is_allowed, depths, -np.inf).argmax()), False)


def are_strays(rows: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Which clusters, of these numbers of rows and weights, are only outliers."""
    return (rows == 1) | (
        (rows > 0) & (rows < _STRAY_ROWS) & (masses < _STRAY_SHARE * masses.sum())
    )
