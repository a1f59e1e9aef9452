"""Importance sampling of rows, as for the coresets of Bachem, Lucic and Krause (2018).

Each row has a whole-number probability mass, and the host draws one point from each of `size`
equal strata of the total. Whole numbers add exactly, so the draw is the same for any backend or
block size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend

# Not a round number: round needs must not land where backends could round them differently.
_MASS_PER_NEED = 10 * np.pi


def quantize(xp: Any, needs: Array, rows_per_draw: float) -> Array:
    """Masses for rows whose `needs` average about 1.

    A few draws' worth makes a row certain to be drawn, and far more would crowd the others out.
    Past that, masses grow slowly, so that the furthest rows stay certain even when many are far.
    """
    enough = min(2 * max(rows_per_draw, 1.0) * _MASS_PER_NEED, 2.0**26)
    masses = xp.clip(needs * _MASS_PER_NEED, None, 256 * enough)
    return xp.astype(xp.ceil(xp.minimum(masses, xp.sqrt(masses * enough))), xp.int32)


def count(backend: Backend, masses: list[Array]) -> np.ndarray:
    """The total mass of each slab."""
    xp = backend.xp
    return backend.to_host(xp.stack([xp.sum(part, dtype=xp.int64) for part in masses]))


def draw(
    counts: np.ndarray,
    size: int,
    rng: np.random.Generator,
    find: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The rows drawn, and how many rows each stands for. `find` is `locate` over all rows."""
    total = int(counts.sum())
    rows, held = find(_one_per_stratum(total, size, rng))
    indices, first, wins = np.unique(rows, return_index=True, return_counts=True)
    return indices, wins * (total / size) / held[first]


def locate(
    backend: Backend, masses: list[Array], counts: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """(2, points): the row of consecutive slabs that holds each, and that row's mass."""
    xp = backend.xp
    found_rows, found_masses = [], []
    first_row = 0
    for part, local in zip(masses, deal(points, counts), strict=True):
        running = xp.cumulative_sum(part, dtype=xp.int64)
        rows = xp.searchsorted(running, backend.asarray(local), side="right")
        found_rows.append(rows + first_row)
        found_masses.append(xp.take(part, rows))
        first_row += part.shape[0]
    return np.stack([backend.to_host(xp.concat(found)) for found in (found_rows, found_masses)])


def deal(numbers: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """Sorted numbers, split among consecutive runs of `counts` and counted from their starts."""
    starts = np.cumsum(counts) - counts
    runs = np.split(numbers, np.searchsorted(numbers, starts[1:]))
    return [run - start for run, start in zip(runs, starts, strict=True)]


def draw_evenly(n_rows: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`draw` for rows that all have the same mass."""
    size = min(size, n_rows)
    edges = np.arange(size + 1) * n_rows // size
    widths = np.diff(edges)
    return edges[:-1] + (rng.random(size) * widths).astype(np.int64), widths.astype(np.float64)


def _one_per_stratum(total: int, size: int, rng: np.random.Generator) -> np.ndarray:
    positions = (np.arange(size) + rng.random(size)) * (total / size)
    return np.minimum(positions.astype(np.int64), total - 1)
