"""Missing values: codes that stand for them, the rows that are clustered, and what is reported."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from gpukmeans.tables.table import Table
from gpukmeans.tables.values import Values
from gpukmeans.tables.wording import counted, listing

_USUAL_CODES = {sign * (10**digits - 1) for digits in range(2, 10) for sign in (1, -1)}


def find_code(values: np.ndarray, least: float, greatest: float) -> float | None:
    """Such as -999 or 9999, if it is the only negative value or far outside the others."""
    for code in _USUAL_CODES.intersection([least, greatest]):
        others = values[(values != code) & ~np.isnan(values)]
        if len(others) < 10 or (low := others.min()) == (high := others.max()):
            continue
        if code < 0 <= low or max(low - code, code - high) > 3 * (high - low) + abs(low):
            return float(code)
    return None


@dataclass(frozen=True)
class MissingCounts:
    """Those of a table's pieces add up to the table's."""

    by_column: Counter[str] = field(default_factory=Counter)
    left_out: int = 0
    first_left_out: str = ""
    unknown: Counter[str] = field(default_factory=Counter)
    """By column, the rows of a category that the fit did not have."""

    def __add__(self, later: "MissingCounts") -> "MissingCounts":
        first = self.first_left_out or later.first_left_out
        sums = self.by_column + later.by_column, self.left_out + later.left_out
        return MissingCounts(*sums, first, self.unknown + later.unknown)

    def notes(self, policy: str) -> list[str]:
        new = [f"{it}: {counted(n, 'row')} of no known category." for it, n in self.unknown.items()]
        return self._missing_notes(policy) + new

    def _missing_notes(self, policy: str) -> list[str]:
        where = listing([f"{n:,} in {name}" for name, n in self.by_column.items()], 10)
        rows = counted(self.left_out, "row")
        if policy == "drop":
            return [f"Missing values leave {rows} without a cluster: {where}."] * bool(where)
        blank = f"No cluster for {rows} without any number, first at {self.first_left_out}."
        return [f"Filled missing values: {where}."] * bool(where) + [blank] * bool(self.left_out)


def select_rows(
    table: Table, values: list[Values], policy: str
) -> tuple[np.ndarray | None, MissingCounts]:
    """The rows to cluster, or None for all. A row without any value is never one of them."""
    if not (lacking := [it for it in values if len(it.missing)]):
        return None, MissingCounts()
    if policy == "refuse":
        raise table.error(
            "a missing value. Pass --missing median to fill them, or --missing drop to skip "
            "their rows.",
            *min((it.missing[0], it.place) for it in lacking),
        )
    is_kept = np.ones(len(table), bool)
    is_kept[reduce(partial(np.intersect1d, assume_unique=True), [it.empty for it in values])] = 0
    counts = Counter[str]()
    for it in lacking:
        counts[it.column.name] = (
            len(it.missing) if policy == "drop" else int(is_kept[it.missing].sum())
        )
        is_kept[it.missing] &= policy != "drop"
    if is_kept.all():
        return None, MissingCounts(counts)
    left_out = np.flatnonzero(~is_kept)
    first = "" if policy == "drop" else table.locate(left_out[0])
    return np.flatnonzero(is_kept), MissingCounts(+counts, len(left_out), first)
