"""Writing the rows back, unchanged and in order, with their cluster and distance."""

import codecs
from contextlib import AbstractContextManager
from itertools import count
from pathlib import PurePath
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.parallel import parallel_imap
from gpukmeans.sources.storage import Location
from gpukmeans.tables import arrow
from gpukmeans.tables.notation import number_pattern
from gpukmeans.tables.table import Table
from gpukmeans.tables.typed import typed

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")

_FORMULA = r"^\s*[-+=@\x{FF0D}\x{FF0B}\x{FF1D}\x{FF20}]"
_FORMULA_STARTS = np.isin(range(256), list(b" \t\n\f\r-+=@\xef"))
"""By the first byte of a cell."""
# What a spreadsheet does not evaluate: a dash for a missing value, or a number. -A$1 is no amount.
_HARMLESS = "|".join(["^--?$", *(number_pattern(mark, unit) for mark in ".," for unit in "%$€£")])


def result_names(table: Table) -> tuple[str, str]:
    """`cluster` and `distance`, numbered if the table has a column of either name."""
    taken = {name.casefold() for name in table.names}
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    pairs = ((f"cluster{ending}", f"distance{ending}") for ending in endings)
    return next(pair for pair in pairs if taken.isdisjoint(pair))


def output_format(table: Table, path: Location) -> str:
    """The format that the name asks for, if it can hold this table."""
    suffix = PurePath(path.name).suffix.lower() or table.suffix
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}.")
    if suffix in (".csv", ".tsv") and isinstance(table.data, pa.Table):
        for field in table.data.schema:
            if pa.types.is_nested(field.type):
                raise ValueError(f"{path}: column {field.name!r} needs a .parquet file.")
    return suffix


def labelled(
    table: Table, labels: np.ndarray, distances: np.ndarray, types: np.ndarray | None = None
) -> pa.Table:
    """The rows with two more columns, and with text as `typed` makes it."""
    data = typed(table, types) if table.has_lines else table.data
    return _with_results(table, data, labels, distances)


def _with_results(table: Table, data: Any, labels: np.ndarray, distances: np.ndarray) -> pa.Table:
    """A row that was dropped has nulls in them."""
    added = [pa.array(values, mask=labels < 0) for values in (labels, distances)]
    names = result_names(table)
    if isinstance(data, np.ndarray):
        return pa.Table.from_arrays(added, names)
    return data.append_column(names[0], added[0]).append_column(names[1], added[1])


class RowWriter(AbstractContextManager):
    """Writes `n_rows` labelled rows to one file, a table at a time. `types` is for `typed`."""

    def __init__(
        self, file: BinaryIO, suffix: str, n_rows: int, types: np.ndarray | None = None
    ) -> None:
        self._file, self._suffix, self._types = file, suffix, types
        self._parquet: Any = None
        self._encoder: codecs.IncrementalEncoder | None = None
        if suffix == ".npy":
            header = {"descr": "<i4", "fortran_order": False, "shape": (n_rows,)}
            np.lib.format.write_array_header_1_0(file, header)

    def add(self, table: Table, labels: np.ndarray, distances: np.ndarray) -> None:
        if self._suffix == ".npy":
            self.add_labels(labels)
            return
        if self._suffix != ".parquet":
            rows = _with_results(table, table.data, labels, distances)
            is_first = self._encoder is None
            self._encoder = self._encoder or codecs.getincrementalencoder(table.dialect.encoding)()
            _write_text(self._file, self._suffix, table, rows, self._encoder, is_first)
            return
        from pyarrow.parquet import ParquetWriter

        rows = labelled(table, labels, distances, self._types)
        if len(set(rows.column_names)) < rows.num_columns:  # no reader opens such a file
            rows = rows.rename_columns([*table.names, *rows.column_names[-2:]])
        self._parquet = self._parquet or ParquetWriter(self._file, rows.schema)
        self._parquet.write_table(rows)

    def add_labels(self, labels: np.ndarray) -> None:
        self._file.write(labels.astype("<i4").tobytes())

    def __exit__(self, *_: object) -> None:
        if self._parquet:
            self._parquet.close()


def _write_text(
    file: BinaryIO,
    suffix: str,
    table: Table,
    rows: pa.Table,
    encoder: codecs.IncrementalEncoder,
    has_header: bool,
) -> None:
    """In the input's own dialect and encoding, so that it opens wherever the input did.

    Arrow's own writer would quote every cell, as all of them are text.
    """
    delimiter, encoding, bom, line_end, _ = table.dialect
    if suffix != table.suffix:
        delimiter = "\t" if suffix == ".tsv" else ","
    is_utf8 = codecs.lookup(encoding).name == "utf-8"

    has_commas = "," in table.decimal_marks.values()
    marks = table.plain_columns.items()
    plain = {at for at, mark in marks if delimiter not in "+-.0123456789Ee" + mark}
    *columns, all_distances = rows.columns

    def lines(block: slice) -> pa.Buffer:
        distances = _as_text(all_distances[block])
        if has_commas:
            distances = arrow.replaced(distances, b".", b",")
        last = pc.binary_join_element_wise(_as_field(distances, delimiter), line_end, "")
        texts = enumerate(_as_text(column[block]) for column in columns)
        fields = [cells if at in plain else _as_field(cells, delimiter) for at, cells in texts]
        return arrow.utf8(pc.binary_join_element_wise(*fields, last, delimiter))

    header = _as_field(pa.array(rows.column_names), delimiter).to_pylist()
    if has_header:
        file.write(encoder.encode("\ufeff" * bom + delimiter.join(header) + line_end))
    blocks = arrow.blocks(len(rows), rows.num_columns)
    for text in parallel_imap(lines, blocks) if len(blocks) > 1 else map(lines, blocks):
        file.write(text if is_utf8 else encoder.encode(str(text, "utf-8")))


def _as_text(cells: pa.ChunkedArray) -> pa.Array:
    cells = cells if cells.type == pa.string() else cells.cast(pa.string())
    cells = cells.fill_null("") if cells.null_count else cells
    return cells.chunk(0) if cells.num_chunks == 1 else pa.concat_arrays(cells.chunks)


def _as_field(cells: pa.Array, delimiter: str) -> pa.Array:
    """Quoted where CSV needs it, and behind an apostrophe where a spreadsheet would evaluate it."""
    data = arrow.utf8(cells).to_pybytes()
    if _may_hold_formulas(cells, data):
        is_formula = pc.and_not(
            pc.match_substring_regex(cells, _FORMULA),
            pc.match_substring_regex(pc.utf8_trim(cells, " "), _HARMLESS),
        )
        cells = pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
    if specials := [code for code in b'"\r\n' + delimiter.encode() if code in data]:
        inside = pc.replace_substring(cells, '"', '""') if b'"' in data else cells
        quotes = pc.if_else(arrow.holding(cells, specials), '"', "")
        cells = pc.binary_join_element_wise(quotes, inside, quotes, "")
    return cells


def _may_hold_formulas(cells: pa.Array, data: bytes) -> bool:
    """False for most columns, at a tenth of the cost of the patterns."""
    places = arrow.starts(cells)
    firsts = np.frombuffer(data, np.uint8)[places[:-1][places[1:] > places[:-1]] - places[0]]
    if not _FORMULA_STARTS[firsts].any():
        return False
    # Digits and marks alone spell no formula, if every minus sign starts its cell.
    return len(data.translate(None, b"0123456789.,")) != np.count_nonzero(firsts == ord("-"))
