"""Turning a column into numbers, with the rows where that fails."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.lazy import cached_property
from gpukmeans.tables import arrow, notation, parallel
from gpukmeans.tables.notation import OTHER_MARK, number_pattern
from gpukmeans.tables.options import Reading
from gpukmeans.tables.table import Table
from gpukmeans.tables.wording import shorten

_SAMPLE = 100
_NO_ROWS = np.empty(0, np.intp)


class Numbers(NamedTuple):
    values: np.ndarray
    """(n,), or (n, width) for a column of vectors. NaN marks a gap or junk."""
    junk: np.ndarray = _NO_ROWS
    """The rows that hold neither a number nor a gap."""
    mark: str = "."
    unit: str = ""
    doubt: int | None = None
    """A row whose value depends on a decimal mark that nothing in the table settles."""
    is_plain: bool = False
    """Whether every cell is empty, or a finite number as programs write it."""


class NumberReader:
    def __init__(self, table: Table, reading: Reading) -> None:
        self.table = table
        self._given_mark = reading.decimal
        self._gap_words = reading.na_values
        # Codes such as -999 are gaps however they are stored.
        codes = (_cast(arrow.texts([word.strip()])) for word in reading.na_values)
        self._gap_codes = [code[0] for code in codes if code is not None]

    @cached_property
    def _gaps(self) -> pa.Array:
        return arrow.texts(notation.gap_words(self._gap_words))

    def read_all(self, columns: Iterable[int]) -> dict[int, Numbers | None]:
        columns = list(columns)
        table = self.table
        work = len(table) * any(map(table.holds_text, columns))  # numbers are read as they lie
        found = dict(zip(columns, parallel.each(self.read, columns, work), strict=True))
        arrow.release_memory()
        table.has_decimal_commas = any(it and it.mark == "," for it in found.values())
        table.plain_columns = {column for column, it in found.items() if it and it.is_plain}
        return found

    def read(self, column: int) -> Numbers | None:
        """None for a column with few numbers or none."""
        if isinstance(self.table.data, np.ndarray):
            found: Numbers | None = Numbers(self.table.data)
        elif pa.types.is_string((cells := self.table.cells(column)).type):
            found = self._read_text(cells)
        elif _is_numeric(cells.type):
            found = Numbers(arrow.view_floats(cells.cast(pa.float64(), safe=False)))
        else:
            found = self._read_vectors(column, cells) if is_vector(cells.type) else None
        if found and self._gap_codes:
            is_code = np.isin(found.values, self._gap_codes)
            return found._replace(values=np.where(is_code, np.nan, found.values))
        return found

    def require(self, column: int, found: Numbers | None) -> Numbers:
        """The numbers of a column that is to be used, or an error at its first bad cell."""
        table = self.table
        if found is None:
            row = arrow.first_true(pc.is_valid(self.words(column))) or 0
            raise table.error(
                f"{shorten(table.cell(row, column))!r} is not a number. For a column of "
                "categories, pass --one-hot.",
                row,
                column,
            )
        if len(found.junk):
            row, more = found.junk[0], len(found.junk) - 1
            like = f" in {found.unit}" if found.unit else ""
            raise table.error(
                f"{shorten(table.cell(row, column))!r} is not a number{like} like the others"
                f"{f', nor are {more:,} more' if more else ''}. Correct it, call it a gap with "
                "--na-values, or leave the column out with --exclude.",
                row,
                column,
            )
        if found.doubt is not None:
            raise table.error(
                f"{table.cell(found.doubt, column)!r} could have decimals or thousands. Pass "
                "--decimal . or --decimal , to say which mark is the decimal one.",
                found.doubt,
                column,
            )
        return found

    def words(self, column: int) -> pa.ChunkedArray:
        """Any column as trimmed text, null at its gaps."""
        if isinstance(self.table.data, np.ndarray) or pa.types.is_nested(
            (cells := self.table.cells(column)).type
        ):
            raise self.table.error("expected single values, not lists.", column=column)
        return self._trimmed(cells.cast(pa.string()))

    def _trimmed(self, cells: arrow.Cells) -> arrow.Cells:
        cells = pc.utf8_trim_whitespace(cells)
        return arrow.null_where(pc.is_in(cells, value_set=self._gaps), cells)

    def _read_text(self, cells: pa.ChunkedArray) -> Numbers | None:
        if plain := self._read_plain(cells):
            return plain
        # After ", " a quote is not the cell's first character, and so stays in the cell.
        cells = self._trimmed(pc.ascii_trim(cells, ' "') if arrow.occurring(cells, '"') else cells)
        sample = arrow.sample(cells, _SAMPLE)
        numbers = [cell for cell in sample if notation.is_number(cell)]
        if 4 * len(numbers) < len(sample):
            return None
        mark, doubt = self._mark(cells, numbers)
        if OTHER_MARK[mark] not in arrow.occurring(cells, ".,"):
            values = _cast(cells if mark == "." else pc.replace_substring(cells, ",", "."))
            if values is not None:
                return Numbers(values, mark=mark, doubt=doubt)
        return _read_formatted(cells, mark, _usual_unit(numbers))._replace(doubt=doubt)

    def _read_plain(self, cells: pa.ChunkedArray) -> Numbers | None:
        """The quick way, for bare numbers and empty cells whose first rows settle the mark."""
        first = (notation.possible_marks(cell) for cell in cells[:8].to_pylist() if cell)
        insisted = next((marks[0] for marks in first if len(marks) == 1), None)
        mark = self._given_mark or insisted
        if mark != "." and arrow.occurring(cells, "."):
            if not self.table.point_is_decimal:
                return None
            mark = "."
        mark = "," if mark == "," and arrow.occurring(cells, ",") else "."
        cells = arrow.null_if_empty(cells)
        values = _cast(cells if mark == "." else pc.replace_substring(cells, ",", "."))
        if values is None:
            return None
        is_finite = np.count_nonzero(np.isfinite(values)) + cells.null_count == len(values)
        return Numbers(values, mark=mark, is_plain=bool(is_finite))

    def _mark(self, cells: pa.ChunkedArray, numbers: list[str]) -> tuple[str, int | None]:
        """The decimal mark by the column's own evidence, else by the rest of the table."""
        marks = arrow.occurring(cells, ".,")
        if not marks or (marks == ["."] and self.table.point_is_decimal):
            return ".", None
        if mark := self._given_mark or _evidence(numbers):
            return mark, None
        fits = {mark: pc.match_substring_regex(cells, number_pattern(mark)) for mark in ".,"}
        counts = {mark: pc.sum(fit).as_py() for mark, fit in fits.items()}
        if counts["."] != counts[","]:
            return max(counts, key=counts.__getitem__), None
        if self._table_mark:
            return self._table_mark, None
        if marks == ["."] and self.table.dialect.delimiter == ",":
            return ".", None
        marked = pc.match_substring_regex(cells, "[.,]")
        return ".", arrow.first_true(pc.and_(fits["."], marked))

    @cached_property
    def _table_mark(self) -> str | None:
        found = set()
        for column in range(min(len(self.table.names), 200)):
            if self.table.holds_text(column):
                sample = [cell.strip() for cell in arrow.sample(self.table.cells(column), _SAMPLE)]
                if 2 * sum(map(notation.is_number, sample)) > len(sample):
                    found.add(_evidence(sample))
        found.discard(None)
        return found.pop() if len(found) == 1 else None

    def _read_vectors(self, column: int, cells: pa.ChunkedArray) -> Numbers | None:
        lengths = arrow.to_numpy(pc.list_value_length(cells), -1)
        present = np.flatnonzero(lengths > 0)
        if not len(present):
            return None
        width = lengths[present[0]]
        for row in present[lengths[present] != width][:1]:
            if not pa.types.is_floating(cells.type.value_type):
                return None
            message = f"a list of {lengths[row]} numbers, where the first has {width}."
            raise self.table.error(message, row, column)
        flat = pc.list_flatten(cells)
        if flat.type != pa.float32():
            flat = flat.cast(pa.float64(), safe=False)
        vectors = arrow.to_numpy(flat).reshape(-1, width)
        if len(vectors) == len(cells):
            return Numbers(vectors)
        values = np.full((len(cells), width), np.nan, vectors.dtype)
        values[present] = vectors
        return Numbers(values)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_vector(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and _is_numeric(kind.value_type)


def _cast(cells: arrow.Cells) -> np.ndarray | None:
    try:
        if len(cells) > 1000:
            cells[:100].cast(pa.float64())  # failing on a whole chunk is slow
        return arrow.to_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _evidence(cells: Iterable[str | None]) -> str | None:
    """The decimal mark that most of the cells insist on, if any does."""
    marks = (notation.possible_marks(cell) for cell in cells if cell and not cell.isdigit())
    votes = Counter(possible[0] for possible in marks if len(possible) == 1)
    return max(votes, key=votes.__getitem__, default=None)


def _usual_unit(numbers: list[str]) -> str:
    units = Counter(map(notation.unit_of, numbers))
    currencies = [unit for unit in units if notation.is_currency(unit)]
    return max(currencies or units, key=units.__getitem__, default="")


def _read_formatted(cells: pa.ChunkedArray, mark: str, unit: str) -> Numbers:
    """The slow, general way: check each cell's form, then strip all but sign and digits."""
    unit = "" if unit in ("e", "E") else unit
    if notation.is_currency(unit):  # a spreadsheet's accounting format shows zero as $ -
        sign = re.escape(unit)
        cells = pc.replace_substring_regex(cells, f"^(?:{sign} *-|- *{sign})$", "0")
    is_junk = pc.invert(pc.match_substring_regex(cells, number_pattern(mark, unit)))
    cells = arrow.null_where(is_junk, cells)
    changes = dict.fromkeys([unit, OTHER_MARK[mark], *notation.GROUP_MARKS, ")"], "")
    changes |= dict.fromkeys("(" + notation.MINUSES, "-") | ({",": "."} if mark == "," else {})
    for old in arrow.occurring(cells, filter(None, changes)):
        cells = pc.replace_substring(cells, old, changes[old])
    is_booked = arrow.to_numpy(pc.ends_with(cells, "-"))
    values = arrow.to_numpy(pc.ascii_rtrim(cells, "-").cast(pa.float64()))
    values[is_booked] *= -1
    return Numbers(values, np.flatnonzero(arrow.to_numpy(is_junk)), mark, unit)
