"""Telling from a file's first lines where its table is: delimiter, titles and header."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from gpukmeans.tables import first_row
from gpukmeans.tables.first_row import HEAD_COLUMNS, plain_cell
from gpukmeans.tables.notation import is_number, missing_words
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.wording import counted, shorten

COLUMN_LIMIT = 200_000

_HEAD_RECORDS = 100
_DELIMITERS = "\t;|,"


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
        cells = [plain_cell(cell) for fields in even[-10:] for cell in fields[:HEAD_COLUMNS]]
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
    later = [record.fields[:HEAD_COLUMNS] for record in rows[len(rows) // 2 :][-20:]]
    for index, column in enumerate(zip(*later, strict=True)):
        cells = [cell for cell in map(plain_cell, column) if cell not in missing]
        if cells and 2 * sum(map(is_number, cells)) >= len(cells):
            numeric.append(index)
    return numeric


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
    cells = [plain_cell(record.fields[index]) for index in numeric if index < len(record.fields)]
    return any(map(is_number, cells))


def _count_header_rows(found: list[Record], numeric: list[int], missing: frozenset[str]) -> int:
    if not numeric:
        return 1
    rows = [[plain_cell(it.fields[at]) for at in numeric if at < len(it.fields)] for it in found]

    def is_words(index: int) -> bool:
        # A dash is the unit of a pure number, and also a missing value. Data has more than those.
        is_dashes = any(rows[index]) and set(map(str.strip, found[index].fields)) <= {"", "-"}
        has_words = not missing.issuperset(rows[index])
        is_heading = len(fields := found[index].fields) > 1 and not "".join(fields[1:]).strip()
        return is_dashes or (has_words and not is_heading and not any(map(is_number, rows[index])))

    chance = first_row.chance_of_data([it.fields for it in found], rows, missing)
    if chance > first_row.PERHAPS_NAMES:
        return 0
    if chance > first_row.SURELY_NAMES:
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
