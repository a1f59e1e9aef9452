"""Drawing a weighted sample of rows.

Each row holds a whole number of tickets, and the host draws one ticket from each of `size` equal
runs of them. Counting tickets is exact, so the draw is the same for any backend or block size.
"""

from typing import Any

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend

# Not a round number: round needs must not land where backends could round them differently.
_TICKETS_PER_NEED = 10 * np.pi


def issue(xp: Any, needs: Array, rows_per_draw: float) -> Array:
    """Tickets for rows whose `needs` average about 1.

    A few draws' worth makes a row certain to be drawn; more would crowd the other rows out.
    """
    most = min(4 * max(rows_per_draw, 1.0) * _TICKETS_PER_NEED, 2.0**30)
    return xp.astype(xp.ceil(xp.clip(needs * _TICKETS_PER_NEED, None, most)), xp.int32)


def draw(
    backend: Backend, tickets: list[Array], size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The winning rows of consecutive slabs of tickets, and how many rows each stands for."""
    xp = backend.xp
    totals = backend.to_host(xp.stack([xp.sum(part, dtype=xp.int64) for part in tickets]))
    total = int(totals.sum())
    winners = _one_per_stratum(total, size, rng)
    found_rows, found_tickets = [], []
    first_row = 0
    for part, first_ticket, count in zip(tickets, np.cumsum(totals) - totals, totals, strict=True):
        local = winners[(winners >= first_ticket) & (winners < first_ticket + count)] - first_ticket
        running = xp.cumulative_sum(part, dtype=xp.int64)
        rows = xp.searchsorted(running, backend.asarray(local), side="right")
        found_rows.append(rows + first_row)
        found_tickets.append(xp.take(part, rows))
        first_row += part.shape[0]
    indices, first, wins = np.unique(
        backend.to_host(xp.concat(found_rows)), return_index=True, return_counts=True
    )
    return indices, wins * (total / size) / backend.to_host(xp.concat(found_tickets))[first]


def draw_evenly(n_rows: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`draw` for rows that all hold the same number of tickets."""
    size = min(size, n_rows)
    edges = np.arange(size + 1) * n_rows // size
    widths = np.diff(edges)
    return edges[:-1] + (rng.random(size) * widths).astype(np.int64), widths.astype(np.float64)


def _one_per_stratum(total: int, size: int, rng: np.random.Generator) -> np.ndarray:
    positions = (np.arange(size) + rng.random(size)) * (total / size)
    return np.minimum(positions.astype(np.int64), total - 1)
