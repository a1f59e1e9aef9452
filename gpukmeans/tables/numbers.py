"""Turning a column into numbers, with the rows where that fails."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.arrays import slabs
from gpukmeans.lazy import cached_property
from gpukmeans.parallel import parallel_map
from gpukmeans.tables import arrow, notation, vectors
from gpukmeans.tables.notation import OTHER_MARK, number_pattern
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Table
from gpukmeans.tables.wording import shorten

NO_ROWS = np.empty(0, np.intp)
GROUP_CELLS = 1 << 16
"""Columns that have no more together are worked on as one, as a call costs a thousand cells."""

_SAMPLE = 100
_MARKED_COLUMNS = 30


class Numbers(NamedTuple):
    values: np.ndarray
    """(n,), or (n, width) for a column of vectors. NaN marks a missing value or junk."""
    junk: np.ndarray = NO_ROWS
    """The rows that hold neither a number nor a missing value."""
    mark: str = ""
    """The decimal mark, if any cell depends on it."""
    unit: str = ""
    doubt: int | None = None
    """A row whose value depends on a decimal mark that nothing in the table settles."""
    is_plain: bool = False
    """Whether every cell is empty, or a finite number as programs write it."""
    low: float = math.nan
    """Of single numbers, as are the next two. NaN if none is there."""
    high: float = math.nan
    n_missing: int = 0


class NumberReader:
    def __init__(self, table: Table, reading: ReadOptions) -> None:
        self.table, self.reading = table, reading
        # Codes such as -999 are missing however they are stored.
        self._codes = [code for code in map(_float, reading.na_values) if not math.isnan(code)]

    def read_all(self, columns: Iterable[int]) -> dict[int, Numbers | None]:
        """None for a column with few numbers or none. Short columns are read many at a time."""
        columns, table = list(columns), self.table
        groups = [columns[part] for part in slabs(len(columns), GROUP_CELLS // len(table))]
        has_text = any(map(table.holds_text, columns))
        cycles = (100 if has_text else 3) * max(len(table), GROUP_CELLS)
        parts = parallel_map(self._read_group, groups, cycles)
        found = dict(zip(columns, chain.from_iterable(parts), strict=True))
        if has_text:
            pa.default_memory_pool().release_unused()
        table.plain_columns = {at: it.mark for at, it in found.items() if it and it.is_plain}
        return found

    def read(self, column: int) -> Numbers | None:
        return self._read_group([column])[0]

    def _read_group(self, columns: list[int]) -> list[Numbers | None]:
        if isinstance(self.table.data, np.ndarray):
            return [self._without_codes(Numbers(self.table.data))]
        cells = {column: self.table.cells(column) for column in columns}
        by_mark, found = defaultdict(list), dict[int, Numbers | None]()
        for column, it in cells.items():
            if pa.types.is_string(it.type):
                head = [cell for cell in it.slice(0, 8).to_pylist() if cell]
                if head and not any(cell[-1].isdigit() for cell in head):
                    found[column] = self._read_text(column, it)
                else:
                    by_mark[self._first_mark(column, it, head)].append(column)
            elif vectors.is_numeric(it.type):
                found[column] = Numbers(_floats(it))
            else:
                found[column] = (
                    self._read_vectors(column, it) if vectors.is_vector(it.type) else None
                )
        for mark, alike in by_mark.items():
            read = self._read_plain([cells[it] for it in alike], mark)
            for column, numbers in zip(alike, read, strict=True):
                found[column] = numbers or self._read_text(column, cells[column])
        if (first := found.get(0)) and len(first.junk) and len(self.table.names) > 1:
            found[0] = first._replace(junk=first.junk[~self._are_headings(first.junk)])
        return _with_ranges([self._without_codes(found[column]) for column in columns])

    def _without_codes(self, found: Numbers | None) -> Numbers | None:
        if not (found and self._codes):
            return found
        is_code = np.isin(found.values, self._codes)
        return found._replace(values=np.where(is_code, np.nan, found.values))

    def require(self, column: int, found: Numbers | None) -> Numbers:
        """The numbers of a column that is to be used, or an error at its first bad cell."""
        if found is None:
            row = max(pc.index(self.trimmed(self.words(column)).is_valid(), True).as_py(), 0)
            fault = "is not a number. For a column of categories, pass --one-hot."
        elif len(found.junk):
            row, more = found.junk[0], len(found.junk) - 1
            fault = (
                f"is not a number{f' in {found.unit}' if found.unit else ''} like the others"
                f"{f', nor are {more:,} more' if more else ''}. Correct it, call it missing with "
                "--na-values, or leave the column out with --exclude."
            )
        elif found.doubt is not None:
            row = found.doubt
            fault = (
                "could have decimals or thousands. Pass --decimal . or --decimal , to say which "
                "mark is the decimal one."
            )
        else:
            return found
        raise self.table.error(f"{shorten(self.table.cell(row, column))!r} {fault}", row, column)

    def words(self, column: int) -> pa.ChunkedArray:
        """Any column as text."""
        if isinstance(self.table.data, np.ndarray) or pa.types.is_nested(
            (cells := self.table.cells(column)).type
        ):
            raise self.table.error("expected single values, not lists.", column=column)
        return cells.cast(pa.string())

    def sample(self, column: int) -> list[str]:
        """Trimmed cells of a column of text, from all over it, without the missing ones."""
        cells = map(str.strip, arrow.sample(self.table.cells(column), _SAMPLE))
        return [cell for cell in cells if cell not in self._missing_words]

    @cached_property
    def table_mark(self) -> str | None:
        """The decimal mark, if all columns that show one agree."""
        found = set()
        columns = filter(self.table.holds_text, range(min(len(self.table.names), 200)))
        samples = ((column, self.sample(column)) for column in columns)
        marked = (it for it in samples if re.search("[.,]", "".join(it[1])))
        for column, sample in islice(marked, _MARKED_COLUMNS):
            is_numbers = 2 * sum(map(notation.is_number, sample)) > len(sample)
            # The point in a workbook's own numbers says nothing of the cells typed as text.
            is_settled = self.table.names[column] in self.table.decimal_marks
            if is_numbers and not is_settled and not notation.may_list_choices(sample):
                found.add(_evidence(sample))
        found.discard(None)
        return found.pop() if len(found) == 1 else None

    @cached_property
    def _missing_words(self) -> frozenset[str]:
        return notation.missing_words(self.reading.na_values)

    @cached_property
    def _missing_set(self) -> pa.Array:
        return pa.array(self._missing_words)

    def trimmed(self, cells: arrow.Cells) -> arrow.Cells:
        """Text without outer spaces, and null where it is missing."""
        return self._without_missing(pc.utf8_trim_whitespace(cells))

    def _without_missing(self, cells: arrow.Cells) -> arrow.Cells:
        return pc.if_else(pc.is_in(cells, value_set=self._missing_set), None, cells)

    def _are_headings(self, rows: np.ndarray) -> np.ndarray:
        """A section heading fills only the first cell of its row."""
        others = [self.table.cells(at).take(rows) for at in range(1, len(self.table.names))]
        others = [self.trimmed(it) if it.type == pa.string() else it for it in others]
        return np.all([it.is_null(nan_is_null=True) for it in others], axis=0)

    def _given_mark(self, column: int) -> str | None:
        return self.table.decimal_marks.get(self.table.names[column], self.reading.decimal)

    def _first_mark(self, column: int, cells: pa.ChunkedArray, head: list[str]) -> str | None:
        """The decimal mark if it is given or the first rows settle it, or "" if they have none."""
        if mark := self._given_mark(column):
            return mark if mark == "." or arrow.occurring(cells, ",") else ""
        found: str | None = ""
        for cell in head:
            if "." in cell or "," in cell:
                if len(marks := notation.possible_marks(cell)) == 1:
                    return marks[0]
                found = None
        return found

    def _read_plain(self, columns: list[pa.ChunkedArray], mark: str | None) -> list[Numbers | None]:
        """The quick way, for columns of bare numbers and missing values with this first mark."""
        chunks = [chunk for it in columns for chunk in it.chunks]
        cells = pa.chunked_array([pa.concat_arrays(chunks)] if len(columns) > 1 else chunks)
        used = "." if mark is None else mark
        if used == "." or not arrow.occurring(cells, "."):
            values = _cast(known := (cells := arrow.null_if_empty(cells)), used)
            if values is None and _cast(self._without_missing(cells[:100]), used) is not None:
                values = _cast(known := self._without_missing(cells), used)
            if values is not None and (mark is not None or self._has_decimal_points(known)):
                is_plain = np.count_nonzero(np.isfinite(values)) + cells.null_count == len(values)
                parts = values.reshape(len(columns), -1)
                return [Numbers(it, NO_ROWS, used, is_plain=bool(is_plain)) for it in parts]
        if len(columns) == 1:
            return [None]
        halves = columns[: len(columns) // 2], columns[len(columns) // 2 :]
        return [it for half in halves for it in self._read_plain(half, mark)]

    def _has_decimal_points(self, cells: pa.ChunkedArray) -> bool:
        """What `_mark` would find for the likes of 1.234, if no cell lacks its point."""
        is_usual = self.table_mark is None and self.table.dialect.delimiter == ","
        return (is_usual or self.table_mark == ".") and pc.all(
            pc.match_substring(cells, ".")
        ).as_py()

    def _read_text(self, column: int, cells: pa.ChunkedArray) -> Numbers | None:
        # Trimming every cell of a long column of words would be wasted.
        if len(words := self.sample(column)) > _SAMPLE / 2 and not any(
            map(_may_be_number, {*words})
        ):
            return None
        # After ", " a quote is not the cell's first character, and so stays in the cell.
        cells = self.trimmed(pc.ascii_trim(cells, ' "') if arrow.occurring(cells, '"') else cells)
        sample = arrow.sample(cells, _SAMPLE)
        numerals = {*filter(notation.is_number, {*sample})}
        numbers = [cell for cell in sample if cell in numerals]
        if len(numbers) < len(sample) and all(it.lower() in notation.TRUTHS for it in sample):
            return _read_truths(cells)
        if 4 * len(numbers) < len(sample):
            is_vectors = 2 * sum(map(vectors.is_written_vector, sample[::10])) > len(sample[::10])
            return self._read_vectors(column, cells) if is_vectors else None
        marks = arrow.occurring(cells, ".,")
        mark, doubt = self._mark(column, cells, numbers) if marks else ("", None)
        if set(marks) <= {mark} and (values := _cast(cells, mark)) is not None:
            return Numbers(values, mark=mark, doubt=doubt)
        found = _read_formatted(cells, mark or ".", _usual_unit(numbers))
        return found._replace(mark=mark, doubt=doubt)

    def _mark(
        self, column: int, cells: pa.ChunkedArray, numbers: list[str]
    ) -> tuple[str, int | None]:
        """The decimal mark by the column's own evidence, else by the rest of the table."""
        if mark := self._given_mark(column) or _evidence(numbers):
            return mark, None
        fits = {mark: pc.match_substring_regex(cells, number_pattern(mark)) for mark in ".,"}
        counts = {mark: pc.sum(fit).as_py() for mark, fit in fits.items()}
        if counts["."] != counts[","]:
            return max(counts, key=counts.__getitem__), None
        # What writes 1.610 for 1.61 would write 764 as 764.000.
        is_padded = any(re.fullmatch(r"\d+\.\d\d0", cell) for cell in numbers)
        is_grouped = is_padded and any(re.fullmatch(r"\d{3}", cell) for cell in numbers)
        if self.table_mark and not (is_grouped and self.table_mark == "."):
            return self.table_mark, None
        is_usual = self.table.dialect.delimiter == "," and not arrow.occurring(cells, ",")
        marked = arrow.true_rows(pc.and_(fits["."], pc.match_substring_regex(cells, "[.,]")))
        return ".", None if (is_usual and not is_grouped) or not len(marked) else marked[0]

    def _read_vectors(self, column: int, cells: pa.ChunkedArray) -> Numbers | None:
        values = vectors.read_vectors(self.table, column, cells)
        return None if values is None else Numbers(values)


def _with_ranges(found: list[Numbers | None]) -> list[Numbers | None]:
    singles = {at: it for at, it in enumerate(found) if it and it.values.ndim == 1}
    if not singles:
        return found
    block = stacked([it.values for it in singles.values()])
    low, counts = block.min(axis=1), np.zeros(len(block), int)
    if np.isnan(low).any():
        low, counts = np.fmin.reduce(block, axis=1), np.isnan(block).sum(axis=1)
    ranges = zip(low.tolist(), np.fmax.reduce(block, axis=1).tolist(), counts.tolist(), strict=True)
    for (at, it), facts in zip(singles.items(), ranges, strict=True):
        found[at] = Numbers._make((*it[:-3], *facts))
    return found


def stacked(columns: list[np.ndarray]) -> np.ndarray:
    """(columns, rows). A lone column is not copied."""
    return np.array(columns) if len(columns) > 1 else columns[0][None]


def _may_be_number(cell: str) -> bool:
    is_numeral = notation.is_number(cell := cell.strip('"')) or cell.lower() in notation.TRUTHS
    return is_numeral or vectors.is_written_vector(cell)


def _float(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


def _floats(cells: pa.ChunkedArray) -> np.ndarray:
    """With NaN for null. It may share the cells' memory."""
    return (cells if cells.type == pa.float64() else cells.cast(pa.float64(), False)).to_numpy()


def _cast(cells: pa.ChunkedArray, mark: str) -> np.ndarray | None:
    return None if (values := arrow.decimals(cells, mark)) is None else values.to_numpy()


def _evidence(cells: list[str]) -> str | None:
    """The decimal mark that most of the cells insist on, if any does."""
    marks = (notation.possible_marks(cell) for cell in cells if not cell.isdigit())
    votes = Counter(possible[0] for possible in marks if len(possible) == 1)
    return max(votes, key=votes.__getitem__, default=None)


def _usual_unit(numbers: list[str]) -> str:
    units = Counter(map(notation.unit_of, numbers))
    currencies = [unit for unit in units if notation.is_currency(unit)]
    return max(currencies or units, key=units.__getitem__, default="")


def _read_truths(cells: pa.ChunkedArray) -> Numbers:
    places = pc.index_in(pc.utf8_lower(cells), value_set=pa.array(list(notation.TRUTHS)))
    values = pa.array(notation.TRUTHS.values()).take(places)
    return Numbers(_floats(values), arrow.true_rows(pc.and_(cells.is_valid(), places.is_null())))


def _read_formatted(cells: pa.ChunkedArray, mark: str, unit: str) -> Numbers:
    """The slow, general way: check each cell's form, then strip all but sign and digits."""
    unit = "" if unit in ("e", "E") else unit
    if notation.is_currency(unit):  # a spreadsheet's accounting format shows zero as $ -
        sign = re.escape(unit)
        cells = pc.replace_substring_regex(cells, f"^(?:{sign} *-|- *{sign})$", "0")
    is_junk = pc.invert(pc.match_substring_regex(cells, number_pattern(mark, unit)))
    cells = pc.if_else(is_junk, None, cells)
    changes = dict.fromkeys([unit, OTHER_MARK[mark], *notation.GROUP_MARKS, ")"], "")
    changes |= dict.fromkeys("(" + notation.MINUSES, "-") | ({",": "."} if mark == "," else {})
    for old in arrow.occurring(cells, filter(None, changes)):
        cells = pc.replace_substring(cells, old, changes[old])
    values = np.array(_floats(pc.ascii_rtrim(cells, "-")))
    values[arrow.true_rows(pc.ends_with(cells, "-"))] *= -1
    return Numbers(values, arrow.true_rows(is_junk), mark, unit)
