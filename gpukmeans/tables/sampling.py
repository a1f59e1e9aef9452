"""Samples that depend on the number of rows alone, so that any split of a table has the same."""

import numpy as np

FEWEST_ROWS, _MOST_ROWS = 10_000, 100_000


def sample_rows(n_rows: int, size: int) -> np.ndarray:
    """The ascending indices of up to `size` rows. A larger sample holds every smaller one."""
    if n_rows <= min(size, _MOST_ROWS):
        return np.arange(n_rows)
    order = np.random.default_rng(0).choice(n_rows, min(n_rows, _MOST_ROWS), replace=False)
    return np.sort(order[:size])
