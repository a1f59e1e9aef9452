"""Telling from a file's first lines where its table is: delimiter, titles and header."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from gpukmeans.tables.notation import is_currency, is_number, missing_words, rough_value, unit_of
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.vectors import is_written_vector
from gpukmeans.tables.wording import counted, shorten

COLUMN_LIMIT = 200_000

_HEAD_RECORDS = 100
_HEAD_COLUMNS = 64
_DELIMITERS = "\t;|,"
_FLAGS = {"false": "0", "true": "1"}
_ROUND_FRACTIONS = (np.arange(1, 10)[:, None] / 10.0 ** np.arange(1, 10)).ravel()
_RARE = 1e-3
"""The chance that a row of data shows any one sign of being a header."""
_SURELY_NAMES, _PERHAPS_NAMES = 1e-4, 4e-3
"""So one such sign makes a question, and two make a header."""


class Record(NamedTuple):
    line: int
    """Where it starts, counted from 1."""
    fields: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(field.strip() for field in self.fields)


class Header(NamedTuple):
    titles: list[Record]
    names: list[str] | None
    first_line: int
    """The line of the first row of data."""
    width: int


class LineError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


class NoRowsError(LineError):
    """An empty table is an error by itself, but not as one shard of many."""


def records(text: bytes, delimiter: str, skip: int = 0, strict: bool = False) -> Iterator[Record]:
    """The records after `skip` lines. This is slow: it serves the first lines, and errors."""
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(islice(lines, skip, None), delimiter=delimiter, strict=strict)
    line = skip + 1
    try:
        for fields in reader:
            yield Record(line, fields)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"a quote opens a cell and does not close it ({error}).") from None


def head(text: bytes, delimiter: str, skip: int) -> list[Record]:
    """The first records that are not blank."""
    found = (record for record in records(text, delimiter, skip) if not record.is_blank)
    first = list(islice(found, 12))
    if first and (width := len(first[-1].fields)) > COLUMN_LIMIT:
        raise LineError(first[-1].line, f"{width:,} columns. The limit is {COLUMN_LIMIT:,}.")
    is_wide = first and len(first[-1].fields) > 1000
    return first if is_wide else [*first, *islice(found, _HEAD_RECORDS - len(first))]


def guess_delimiter(text: bytes, skip: int) -> str:
    """The one that cuts the most lines alike, and into numbers. 1,5;2,5 cuts evenly both ways."""

    def merit(delimiter: str) -> float:
        found = head(text, delimiter, skip)
        width = _usual_width(found)
        if width < 2:
            return 0.0
        even = [record.fields for record in found if len(record.fields) == width]
        cells = [_plain(cell) for fields in even[-10:] for cell in fields[:_HEAD_COLUMNS]]
        cuts_lists = 2 * sum(it.count("[") > it.count("]") for it in cells) > len(even[-10:])
        return len(even) / len(found) + sum(map(is_number, cells)) / len(cells) - cuts_lists

    present = [mark for mark in _DELIMITERS if mark.encode() in text[: 1 << 20]]
    if len(present) < 2:
        return present[0] if present else ","
    return max(reversed(present), key=lambda mark: (merit(mark), mark != ","))


def find_header(found: list[Record], reading: ReadOptions) -> Header:
    """Split the first records into titles, header and data, or refuse to guess."""
    width = _usual_width(found)
    missing = missing_words(reading.na_values)
    numeric = _numeric_columns([r for r in found if len(r.fields) == width], missing)
    start = 0 if reading.skip_rows is not None else _first_full(found, width, numeric)
    titles, found = found[:start], found[start:]

    count = reading.header_rows
    if count is None:
        count = _count_header_rows(found, numeric, missing) if len(found[0].fields) == width else 1
        if titles and not count and not titles[-1].fields[0].startswith("#"):
            raise LineError(
                titles[-1].line,
                f"{_quote(titles[-1])} is too short to name the {width} fields of the rows below. "
                f"If it is a title, pass --skip-rows {found[0].line - 1}; else check --delimiter.",
            )
    if len(found) <= count:
        raise NoRowsError(found[-1].line, "there are no rows below the header.")
    header = _fit_header(found[0], found[count:], width) if count else None
    return Header(titles, header, found[count].line, len(header) if header else width)


def _usual_width(found: list[Record]) -> int:
    """The commonest number of fields. Titles come first, so later records count for more."""
    rows = [record for record in found if not record.fields[0].startswith("#")] or found
    widths = Counter(len(record.fields) for record in rows[len(rows) // 3 :])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _numeric_columns(rows: list[Record], missing: frozenset[str]) -> list[int]:
    numeric = []
    later = [record.fields[:_HEAD_COLUMNS] for record in rows[len(rows) // 2 :][-20:]]
    for index, column in enumerate(zip(*later, strict=True)):
        cells = [cell for cell in map(_plain, column) if cell not in missing]
        if cells and 2 * sum(map(is_number, cells)) >= len(cells):
            numeric.append(index)
    return numeric


def _plain(field: str) -> str:
    """Trimmed, and a number in place of a flag or a vector."""
    cell = field.strip()
    return "0" if is_written_vector(cell) else _FLAGS.get(cell.lower(), cell)


def _first_full(found: list[Record], width: int, numeric: list[int]) -> int:
    """The first record as wide as the table. Spreadsheets pad their titles with empty cells."""
    filled = [[bool(field.strip()) for field in record.fields] for record in found]
    used = max(sum(row) for row in filled if len(row) == width)
    for index, (record, row) in enumerate(zip(found, filled, strict=True)):
        is_full = 2 * sum(row) > used or (sum(row) == used - 1 and not row[0])
        # A header may lack the field above row names, but one lone field is a title.
        if not (is_full and len(row) >= max(width - 1, min(width, 2))):
            continue
        following = found[index + 1 : index + 2]
        if following and numeric and not _has_numbers(following[0], numeric):
            is_apart = following[0].line > record.line + 1 or record.fields[0].startswith("#")
            if (is_apart or len(row) != width) and 2 * sum(filled[index + 1]) > used:
                continue
        elif record.fields[0].startswith("# ") and len(row) != width:
            continue
        return index
    return 0


def _has_numbers(record: Record, numeric: list[int]) -> bool:
    cells = [_plain(record.fields[index]) for index in numeric if index < len(record.fields)]
    return any(map(is_number, cells))


def _count_header_rows(found: list[Record], numeric: list[int], missing: frozenset[str]) -> int:
    if not numeric:
        return 1
    rows = [[_plain(it.fields[at]) for at in numeric if at < len(it.fields)] for it in found]

    def is_words(index: int) -> bool:
        # A dash is the unit of a pure number, and also a missing value. Data has more than those.
        is_dashes = any(rows[index]) and set(map(str.strip, found[index].fields)) <= {"", "-"}
        has_words = not missing.issuperset(rows[index])
        is_heading = len(fields := found[index].fields) > 1 and not "".join(fields[1:]).strip()
        return is_dashes or (has_words and not is_heading and not any(map(is_number, rows[index])))

    chance = _chance_of_data(found, rows, missing)
    if chance > _PERHAPS_NAMES:
        return 0
    if chance > _SURELY_NAMES:
        raise LineError(
            found[0].line,
            f"{_quote(found[0])} could be column names or data. Pass --header-rows 1 or "
            "--header-rows 0.",
        )
    if more := len(list(takewhile(is_words, range(1, len(found))))):
        raise LineError(
            found[1].line,
            f"{_quote(found[1])} is a second row of names or units. Pass --header-rows {more + 1} "
            f"to use the names above it, or --skip-rows {found[1].line - 1}"
            f"{f' --header-rows {more}' * (more > 1)} to use these.",
        )
    return 1


def _chance_of_data(found: list[Record], rows: list[list[str]], missing: frozenset[str]) -> float:
    """Roughly, the chance that a row of data would differ from the rest as the first row does.

    `rows` holds the cells of the columns of numbers. Their names can be numbers too, such as years,
    doses or wavelengths. Those are in order, rounder than the data, and on another scale.
    """
    first, *below = [row for row in rows if len(row) == len(rows[0])]
    units = {unit_of(cell) for row in below[:5] for cell in row}

    def is_word(cell: str) -> bool:
        """Also 6h, above plain numbers."""
        if is_number(cell):
            return bool(unit := unit_of(cell)) and unit not in units and not is_currency(unit)
        return cell not in missing

    numbers = [at for at, cell in enumerate(first) if is_number(cell) and not is_word(cell)]
    has_words = any(map(is_word, first))
    if not numbers or (has_words and 4 * len(numbers) < 3 * len(first)):
        return 0.0
    chance = _RARE if has_words else _chance_of_labels(found, missing)
    top, *rest = np.array([[rough_value(row[at]) for at in numbers] for row in [first, *below]])
    if not rest or (len(top) > 1 and np.ptp(top) == 0):
        return chance

    by_luck = max(2 / math.factorial(min(len(top), 9)), _RARE)
    for shows, least in ((_is_ordered, by_luck), (_is_even, 3 * _RARE), (_is_years, _RARE)):
        if shows(top):
            chance *= max(least, sum(map(shows, rest)) / len(rest))
    if _are_round(top).all():
        rounds = np.sum(_are_round(np.array(rest)), axis=0)
        chance *= max(np.prod((rounds + 0.5) / (len(rest) + 0.5)), _RARE)
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    far = np.mean((top < low - (high - low) / 2) | (top > high + (high - low) / 2))
    chance *= max(len(rest) ** (-2.0 * min(1.5 * far, 1)), _RARE)
    if len(top) > 1 and (top == np.arange(len(top))).all():  # the names that pandas makes up
        return min(chance, _PERHAPS_NAMES)
    is_rising = _is_ordered(top) and (top[0] < top[-1] or len(top) > 8)
    is_sequence = is_rising or _is_even(top) or _is_years(top)
    # An outlier shows the other signs too.
    return chance if is_sequence or has_words else max(chance, _RARE)


def _chance_of_labels(found: list[Record], missing: frozenset[str]) -> float:
    """The same for columns of text: a blank corner, a word above dates, or a new category."""
    chance, width = 1.0, len(found[0].fields)
    rows = [it.fields[:_HEAD_COLUMNS] for it in found if len(it.fields) == width]
    for index, column in enumerate(zip(*rows, strict=True)):
        top, *cells = map(_plain, column)
        if index == 0 and not top and all(cells):
            return _RARE
        if top in missing or top in cells or is_number(top) or len(cells) < 5:
            continue
        if not re.search(r"\d", top) and all(re.search(r"\d", cell) for cell in cells):
            return _RARE
        chance *= (sum(count == 1 for count in Counter(cells).values()) + 0.5) / (len(cells) + 0.5)
    return max(chance, _RARE)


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


def _fit_header(record: Record, rows: list[Record], width: int) -> list[str]:
    """The names, made as many as the rows' fields where it is clear how."""
    names = record.fields
    if len(names) > width and not any(name.strip() for name in names[width:]):
        return names[:width]
    if len(names) == width - 1:
        if not any(row.fields[-1].strip() for row in rows):
            return [*names, ""]
        # R leaves out the field above its row names.
        labels = [row.fields[0] for row in rows]
        is_labelled = len(set(labels)) == len(labels) and not any(map(is_number, labels))
        if is_labelled or labels == [str(number + 1) for number in range(len(rows))]:
            return ["", *names]
    if len(names) != width:
        raise LineError(
            record.line,
            f"the header has {counted(len(names), 'field')}, but the rows below have {width}. "
            "Check --delimiter and --skip-rows, and that cells holding the delimiter are quoted.",
        )
    return names


def _quote(record: Record) -> str:
    return repr(shorten(" | ".join(field for field in record.fields if field.strip())))
