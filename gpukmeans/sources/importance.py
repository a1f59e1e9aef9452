"""Importance sampling of rows, as for the coresets of Bachem, Lucic and Krause (2018).

Each row has a whole-number probability mass, and the host draws one point from each of `size`
equal strata of the total. Whole numbers add exactly, so the draw is the same for any backend or
block size.
"""

from collections.abc import Callable

import numpy as np

from gpukmeans.backends.protocol import Masses, MassRule

# Not a round number: round needs must not land where backends could round them differently.
_MASS_PER_NEED = 10 * np.pi


def mass_rule(rows_per_draw: float, typical_distance: float, mean_weight: float) -> MassRule:
    """A few draws' worth makes a row certain to be drawn, and far more would crowd the others out.

    Past that, masses grow slowly, so that the furthest rows stay certain even when many are far.
    """
    enough = min(2 * max(rows_per_draw, 1.0) * _MASS_PER_NEED, 2.0**26)
    return MassRule(float(typical_distance), float(mean_weight), _MASS_PER_NEED, enough)


def count(masses: list[Masses]) -> np.ndarray:
    """The total mass of each slab."""
    return np.array([part.total for part in masses])


def draw(
    counts: np.ndarray,
    size: int,
    rng: np.random.Generator,
    find: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The rows drawn, and how many rows each stands for. `find` is `locate` over all rows."""
    total = int(counts.sum())
    rows, held = find(_one_per_stratum(total, size, rng))
    edges = np.concatenate([[True], rows[1:] != rows[:-1], [True]]).nonzero()[0]
    first = edges[:-1]
    return rows[first], (edges[1:] - first) * (total / size) / held[first]


def locate(masses: list[Masses], points: np.ndarray) -> np.ndarray:
    """(2, points): the row of consecutive slabs that holds each, and that row's mass."""
    found, first_row = [], 0
    for part, own in zip(masses, deal(points, count(masses)), strict=True):
        found.append(part.locate(own) + np.array([[first_row], [0]]))
        first_row += part.n_rows
    return np.hstack(found)


def deal(numbers: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """Sorted numbers, split among consecutive runs of `counts` and counted from their starts."""
    starts = np.cumsum(counts) - counts
    runs = np.split(numbers, np.searchsorted(numbers, starts[1:]))
    return [run - start for run, start in zip(runs, starts, strict=True)]


def draw_evenly(n_rows: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`draw` for rows that all have the same mass."""
    size = min(size, n_rows)
    edges = np.arange(size + 1) * n_rows // size
    offsets = (rng.random(size) * (edges[1:] - edges[:-1])).astype(np.int64)
    return edges[:-1] + offsets, np.full(size, n_rows / size)


def _one_per_stratum(total: int, size: int, rng: np.random.Generator) -> np.ndarray:
    positions = (np.arange(size) + rng.random(size)) * (total / size)
    return np.minimum(positions.astype(np.int64), total - 1)
