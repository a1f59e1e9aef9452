"""Rows with gaps: which of them are clustered, and what the user is told."""

from functools import partial, reduce
from itertools import islice

import numpy as np

from gpukmeans.tables.recipe import Values
from gpukmeans.tables.table import Table
from gpukmeans.tables.wording import counted

_USUAL_CODES = {sign * (10**digits - 1) for digits in range(2, 8) for sign in (1, -1)} - {99}
_MOST_CODES = 5


def kept_rows(table: Table, parts: list[Values], missing: str) -> np.ndarray | None:
    """The rows to cluster, or None for all."""
    gappy = [part for part in parts if len(part.gaps)]
    if not gappy or missing == "median":
        return None
    if missing == "refuse":
        first = min(gappy, key=lambda part: part.gaps[0])
        message = "a gap. Pass --missing median to fill gaps, or --missing drop to skip their rows."
        raise table.error(message, first.gaps[0], first.column)
    is_whole = np.ones(len(table), bool)
    for part in gappy:
        is_whole[part.gaps] = False
    if not is_whole.any():
        raise table.error("every row has a gap, so --missing drop leaves none.")
    return np.flatnonzero(is_whole)


def describe(table: Table, parts: list[Values], kept: np.ndarray | None) -> list[str]:
    notes = list(islice(filter(None, map(_undeclared_code, parts)), _MOST_CODES))
    counts = [f"{len(it.gaps):,} in {it.ingredient.name}" for it in parts if len(it.gaps)]
    where = ", ".join(counts[:10]) + (
        f" and {len(counts) - 10:,} more columns" * (len(counts) > 10)
    )
    if kept is not None:
        notes.append(
            f"Gaps leave {counted(len(table) - len(kept), 'row')} without a cluster: {where}."
        )
    elif counts:
        notes.append(f"Filled gaps with the median: {where}.")
        notes += _rows_without_numbers(table, parts)
    return notes


def _rows_without_numbers(table: Table, parts: list[Values]) -> list[str]:
    """Often notes and section headings."""
    gaps = [part.gaps for part in parts if part.ingredient.kind == "number"]
    common = partial(np.intersect1d, assume_unique=True)
    if len(gaps) < 2 or not len(rows := reduce(common, gaps)):
        return []
    return [
        f"No number at all in {counted(len(rows), 'row')}, first at {table.locate(rows[0])}. "
        "--missing drop gives such rows no cluster."
    ]


def _undeclared_code(part: Values) -> str | None:
    """Such as -999, far outside the other values."""
    if part.ingredient.kind != "number":
        return None
    values = part.data[:, 0]
    for code in _USUAL_CODES.intersection([np.fmin.reduce(values), np.fmax.reduce(values)]):
        others = values[(values != code) & ~np.isnan(values)]
        if len(others) and (code < 0 <= others.min() or 2 * np.abs(others).max() < abs(code)):
            return (
                f"{part.ingredient.name} has {code:.0f}, far from its other values. If that marks "
                f"a gap, pass --na-values={code:.0f}."
            )
    return None
