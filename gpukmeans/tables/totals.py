"""Refusing a row of totals, which would pass for the largest customer."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import islice
from math import isfinite

import numpy as np

from gpukmeans.tables.table import Table

_SUM = (
    "(grand |sub-?)?totals?|sum|(zwischen|gesamt)?summe|gesamt|(gesamt)?ergebnis|totaal|totale"
    "|合计|总计|小计|合計|小計|итого"
)
_SUM_LABEL = re.compile(f"({_SUM}) *:?", re.IGNORECASE)
_MEAN_LABEL = re.compile("(average|mean) *:?", re.IGNORECASE)
_NAMES_A_SUM = re.compile(rf"({_SUM})\b.{{,30}}|.{{,30}}\b({_SUM}) *:?", re.IGNORECASE)

_FOOTER_ROWS = 4
"""Totals may have averages and notes below them."""
_COLUMNS_COMPARED = 9
_COLUMNS_SEARCHED = 100


def refuse_totals(table: Table, columns: list[np.ndarray], skipped: int | None) -> None:
    """Raise at a row that is labelled as totals, or adds up all the others.

    `skipped` is --skip-footer, where 0 says that every row is data.
    """
    n = len(table)
    if skipped == 0 or n < 4 or not columns:
        return
    footer = range(max(n - _FOOTER_ROWS, 2), n)
    compared = columns[:_COLUMNS_COMPARED]
    peaks = [_peak(values, 1, footer.start) for values in compared]
    # Of the rows between, only those that top many columns are worth a look.
    subtotals = [row for row, count in Counter(peaks).items() if 3 * count >= len(compared)]

    @cache
    def total(column: int) -> float:
        with np.errstate(invalid="ignore", over="ignore"):
            plain = columns[column].sum()
            return float(np.nansum(columns[column]) if np.isnan(plain) else plain)

    def has_sums(row: int) -> bool:
        """Unlike a firm called Total."""
        for at, (values, peak) in enumerate(zip(compared, peaks, strict=True)):
            if values[row] > max(1.5 * abs(values[peak]), 0.9 * (total(at) - values[row])):
                return True
        return 3 * sum(_sums_its_neighbours(it, row) for it in compared) >= len(compared)

    def is_totals(row: int) -> bool:
        for column, cell in _texts(table, row):
            if _NAMES_A_SUM.fullmatch(cell) and has_sums(row):
                return True
            is_sum = _SUM_LABEL.fullmatch(cell)
            is_mean = (is_sum or _MEAN_LABEL.fullmatch(cell)) and _is_mean(compared, row)
            if (is_mean or (is_sum and _has_blanks(table, row))) and _is_rare(table, row, column):
                return True
        return _adds_up(columns[:_COLUMNS_SEARCHED], total, row)

    for row in filter(is_totals, [0, *sorted(subtotals), *footer]):
        fix = "Remove it, and any like it"
        if row in footer:
            fix = f"Pass --skip-footer {n - row + (skipped or 0)} to leave it out"
        message = f"this row looks like totals. {fix}. If it is data, pass --skip-footer 0."
        raise table.error(message, row)


def _peak(values: np.ndarray, start: int, stop: int) -> int:
    part = values[start:stop]
    return start + int((part == np.fmax.reduce(part)).argmax())


def _adds_up(columns: list[np.ndarray], total: Callable[[int], float], row: int) -> bool:
    values = enumerate(float(it[row]) for it in columns)
    given = list(islice(((at, it) for at, it in values if it and isfinite(it)), _COLUMNS_COMPARED))
    sums = [columns[at] for at, value in given if _is_sum(columns[at], value, total(at) - value)]
    # Of a few values besides zeros, a sum can be chance.
    return 2 * len(sums) > len(given) and sum(int(np.sum(abs(it) > 0)) - 1 for it in sums) >= 10


def _is_sum(values: np.ndarray, value: float, others: float) -> bool:
    # Flags, and ratings from -2 to 2, often add up to one of their own values.
    return bool(abs(others - value) <= 1e-4 * abs(value) and np.sum(values == value) == 1)


def _sums_its_neighbours(values: np.ndarray, row: int) -> bool:
    """Whether two or more rows right above it, or right below, add up to it, but for rounding."""
    with np.errstate(invalid="ignore", over="ignore"):
        runs = (np.nancumsum(side)[1:] for side in (values[:row][::-1], values[row + 1 :]))
        return any((abs(run - values[row]) < 1e-4 * abs(values[row])).any() for run in runs)


def _is_mean(columns: list[np.ndarray], row: int) -> bool:
    given = [(it[row], it[np.isfinite(it)]) for it in columns if np.isfinite(it[row])]
    means = sum(abs(value - known.mean()) < 0.05 * known.std() for value, known in given)
    return 2 * means > len(given)


def _texts(table: Table, row: int) -> list[tuple[int, str]]:
    columns = range(min(len(table.names), _COLUMNS_SEARCHED))
    return [(at, table.cell(row, at).strip()) for at in columns if table.holds_text(at)]


def _has_blanks(table: Table, row: int) -> bool:
    """Whether it lacks what every other row has, such as an ID. A firm called Total does not."""
    blank = [column for column, cell in _texts(table, row) if not cell]
    return any(_is_rare(table, row, column) for column in blank)


def _is_rare(table: Table, row: int, column: int) -> bool:
    """False for a category, such as a rating of Average."""
    near = table.cells(column)[max(row - 1000, 0) : row + 1000]
    return near.to_pylist().count(table.cell(row, column)) == 1
