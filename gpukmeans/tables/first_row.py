"""Whether a table's first row is names or data, when the names may be numbers too."""

import math
import re
from collections import Counter

import numpy as np

from gpukmeans.tables.notation import is_currency, is_number, rough_value, unit_of
from gpukmeans.tables.vectors import is_written_vector

HEAD_COLUMNS = 64

_RARE = 1e-3
"""The chance that a row of data shows any one sign of being a header."""
SURELY_NAMES, PERHAPS_NAMES = 1e-4, 4e-3
"""So one such sign makes a question, and two make a header."""

_FLAGS = {"false": "0", "true": "1"}
_ROUND_FRACTIONS = (np.arange(1, 10)[:, None] / 10.0 ** np.arange(1, 10)).ravel()
_USUAL_POINTS = [*range(11), *range(0, 101, 10), *range(0, 1001, 50)]
_USUAL_POINTS += [12, 14, 15, 18, 21, 24, 25, 28, 36, 45, 48, 72, 96, 120, 180]
"""The times, doses and wavelengths at which people measure."""


def plain_cell(field: str) -> str:
    """Trimmed, and a number in place of a flag or a vector."""
    cell = field.strip()
    return "0" if is_written_vector(cell) else _FLAGS.get(cell.lower(), cell)


def chance_of_data(
    records: list[list[str]], rows: list[list[str]], missing: frozenset[str]
) -> float:
    """Roughly, the chance that a row of data would differ from the rest as the first row does.

    `rows` holds the cells of the columns of numbers. Their names can be numbers too, such as years,
    doses or wavelengths. Those are in order, rounder than the data, and on another scale.
    """
    first, *below = [row for row in rows if len(row) == len(rows[0])]
    given = [at for at, cell in enumerate(first) if cell not in missing]
    numbers = [at for at in given if not _is_word(first[at], [row[at] for row in below[:5]])]
    has_words = len(numbers) < len(given)
    if not numbers or 2 * len(numbers) < len(given):
        return 0.0
    values = np.array([[rough_value(row[at]) for at in numbers] for row in [first, *below]])
    top, rest = values[0], values[1:]
    if 4 * len(numbers) < 3 * len(given):  # names, unless it is data with a slip
        is_usual = np.isin(top, _USUAL_POINTS).all() or _is_years(top)
        return _RARE if below and not is_usual and not _are_far(top, rest).any() else 0.0
    by_labels, has_known_label = (_RARE, False) if has_words else _judge_labels(records, missing)
    if not below or (len(top) > 1 and np.ptp(top) == 0):
        return by_labels

    chance = by_labels * _chance_of_numbers(top, rest)
    if _has_made_up_names(records) or (len(top) > 1 and (top == np.arange(len(top))).all()):
        return min(chance, PERHAPS_NAMES)
    if not has_known_label and _are_usual_points(top, rest):
        return min(chance, PERHAPS_NAMES)
    is_round, is_long = _are_round(top).all(), len(top) > 8
    is_rising = _is_ordered(top) and (top[0] < top[-1] or is_long)
    if has_words or _is_even(top) or _is_years(top) or (is_rising and (is_round or is_long)):
        return chance
    # An outlier shows the other signs too. Names have no gaps, and without an order are whole.
    has_gaps = not missing.isdisjoint(first[1:])
    is_outlier = has_known_label or has_gaps or not (is_round or is_rising)
    return by_labels if is_outlier else max(chance, _RARE)


def _has_made_up_names(records: list[list[str]]) -> bool:
    """pandas counts columns from 0, also those of text. A lone 0 is a sign only above decimals."""
    first, *below = records
    is_counting = all(cell == str(at) for at, cell in enumerate(first))
    return is_counting and (len(first) > 1 or all("." in row[0] for row in below))


def _is_word(cell: str, below: list[str]) -> bool:
    """Also 6h, above plain numbers."""
    if not is_number(cell):
        return True
    unit, units = unit_of(cell), {unit_of(it) for it in below if is_number(it)}
    return bool(unit) and len(units) < 2 and unit not in units and not is_currency(unit)


def _judge_labels(records: list[list[str]], missing: frozenset[str]) -> tuple[float, bool]:
    """The chance by the columns of text, and whether one of the row's labels comes again.

    Its signs are a blank corner, a word above dates, and a new category.
    """
    chance, is_known = 1.0, False
    rows = [it[:HEAD_COLUMNS] for it in records if len(it) == len(records[0])]
    for index, column in enumerate(zip(*rows, strict=True)):
        top = plain_cell(column[0])
        if is_number(top):
            continue
        cells = [*map(plain_cell, column[1:])]
        if index == 0 and not top and all(cells):
            return _RARE, False
        is_known |= top not in missing and top in cells
        if top in missing or top in cells or len(cells) < 5:
            continue
        if not re.search(r"\d", top) and all(re.search(r"\d", cell) for cell in cells):
            return _RARE, False
        chance *= (sum(count == 1 for count in Counter(cells).values()) + 0.5) / (len(cells) + 0.5)
    return max(chance, _RARE), is_known


def _chance_of_numbers(top: np.ndarray, rest: np.ndarray) -> float:
    chance, by_luck = 1.0, max(2 / math.factorial(min(len(top), 9)), _RARE)
    for shows, least in ((_is_ordered, by_luck), (_is_even, 3 * _RARE), (_is_years, _RARE)):
        if shows(top):
            chance *= max(least, sum(map(shows, rest)) / len(rest))
    if _are_round(top).all():
        rounds = np.sum(_are_round(rest), axis=0)
        chance *= max(np.prod((rounds + 0.5) / (len(rest) + 0.5)), _RARE)
    far = _are_far(top, rest).mean()
    return chance * max(len(rest) ** (-2.0 * min(1.5 * far, 1)), _RARE)


def _are_far(top: np.ndarray, rest: np.ndarray) -> np.ndarray:
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    return (top < low - (high - low) / 2) | (top > high + (high - low) / 2)


def _are_usual_points(top: np.ndarray, rest: np.ndarray) -> bool:
    """Such as 0, 10 or 3, 6, 12, unless the columns often hold these or count on from one."""
    if not (len(top) > 1 and (np.diff(top) > 0).all() and np.isin(top, _USUAL_POINTS).all()):
        return False
    steps = np.diff(np.vstack([top, rest[:4]]), axis=0)
    counts_on = len(steps) > 1 and ((steps == steps[0]).all(axis=0) & (steps[0] != 0)).any()
    is_inside = (np.fmin.reduce(rest) <= top) & (top <= np.fmax.reduce(rest))
    shares = (np.sum(rest == top, axis=0) + np.where(is_inside, 1, 0.25)) / (len(rest) + 1)
    return not counts_on and bool(np.prod(10 * shares) < 1)


def _are_round(values: np.ndarray) -> np.ndarray:
    """Whole, missing, or of one digit like 0.03."""
    return ~(values % 1 > 0) | np.isin(values, _ROUND_FRACTIONS)


def _is_ordered(values: np.ndarray) -> bool:
    return len(values) > 1 and abs(np.sign(np.diff(values)).sum()) == len(values) - 1


def _is_even(values: np.ndarray) -> bool:
    steps = np.diff(values)
    is_long = len(steps) > 1 or (len(steps) == 1 and _is_years(values))
    return is_long and bool(np.ptp(steps) < 1e-6 * abs(steps[0]))


def _is_years(values: np.ndarray) -> bool:
    return bool(np.all((values % 1 == 0) & (abs(values - 2000) <= 200)))
