"""Reading CSV and its kin, with every cell as text."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpukmeans.tables import arrow, header
from gpukmeans.tables.header import Header, LineError, NoRowsError
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Dialect, Table, placeholder
from gpukmeans.tables.wording import counted, shorten
from gpukmeans.text import decode_text, guess_encoding

_DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_LINE_END = re.compile(rb"\r\n?|\n")


def decode(data: bytes, source: str, encoding: str | None) -> tuple[bytes, Dialect]:
    """The text as UTF-8, and how it was stored."""
    bom, encoding = False, encoding or guess_encoding(data, source)
    if encoding in ("ascii", "utf-8") and not data.startswith(BOM_UTF8) and arrow.is_utf8(data):
        encoding = "utf-8"
    else:
        text = decode_text(data, source, encoding)[0]
        bom, data = text.startswith("\ufeff"), text.removeprefix("\ufeff").encode()
    end = _LINE_END.search(data)
    return data, Dialect(",", encoding, bom, "\r\n" if end and end[0] == b"\r\n" else "\n")


def parse(
    text: bytes, source: str, dialect: Dialect, reading: ReadOptions, again: Callable[[], bytes]
) -> Table:
    """The table in UTF-8 `text`. To name a line later, the text is fetched `again`, not kept."""
    with _naming_lines(source, 0):
        return _parse(text, source, dialect, reading, again)


def parse_more(text: bytes, first: Table, reading: ReadOptions, lines_before: int) -> pa.Table:
    """Later lines of the file whose first lines gave that table."""
    assert isinstance(first.data, pa.Table)
    delimiter, names = first.dialect.delimiter, first.data.column_names
    text = _single_spaced(_without_footer(text, reading), delimiter)
    found = Header([], None, 1, first.dialect.fields)
    with _naming_lines(first.source, lines_before):
        data = _read_rows(text or b"\n", 0, delimiter, found)[0]
        _count_breaks(text, 0, delimiter, found, data)
    if any(_filled(column).any() for column in data.columns[len(names) :]):
        raise first.error("a last column without a name has values only far down. Give it a name.")
    return data.select(range(len(names))).rename_columns(names)


@contextmanager
def _naming_lines(source: str, lines_before: int) -> Iterator[None]:
    try:
        yield
    except LineError as error:
        message = f"{source}, line {lines_before + error.line}: {error.message}"
        raise ValueError(message) from error


def _single_spaced(text: bytes, delimiter: str) -> bytes:
    """For columns that are aligned with spaces."""
    if delimiter != " " or b'"' in text:
        return text
    return b"\n".join(b" ".join(line.split()) for line in text.splitlines())


def _parse(
    text: bytes, source: str, dialect: Dialect, reading: ReadOptions, again: Callable[[], bytes]
) -> Table:
    text = _without_footer(text, reading)
    declared = re.match(rb'"?sep=([\t -~])"?[\r\n]', text)
    skip = reading.skip_rows if reading.skip_rows is not None else 1 if declared else 0
    delimiter = reading.delimiter or (declared and declared[1].decode())
    delimiter = delimiter or header.guess_delimiter(text, skip)
    text = _single_spaced(text, delimiter)
    if not (head := header.head(text, delimiter, skip)):
        raise NoRowsError(1, "there are no rows.")
    found = header.find_header(head, reading)
    if found.width == 1 and not reading.delimiter and re.search(r"\d +-?\d", head[-1].fields[0]):
        raise LineError(
            head[-1].line,
            "do the spaces separate columns, or thousands? Pass --delimiter space for columns, "
            "or --delimiter tab for thousands.",
        )

    ends = islice(_LINE_END.finditer(text), found.first_line - 1)
    start = max((end.end() for end in ends), default=0)
    data, blanks = _read_rows(text, start, delimiter, found)
    names = found.names or [""] * found.width
    # A trailing separator makes a column without a name or a value.
    while len(names) > 1 and not names[-1].strip() and not _filled(data.columns[-1]).any():
        data, names = data.remove_column(len(names) - 1), names[:-1]
    if found.names is None:
        names = [placeholder(index) for index in range(len(names))]

    notes = [
        f"Left out line {title.line}, above the table: "
        + repr(shorten(delimiter.join(title.fields).rstrip(delimiter)))
        for title in found.titles
    ]
    if found.names is None:
        notes.append(f"No header: line {found.first_line} is the first row.")
    if blanks:
        notes.append(f"Left out {counted(blanks, 'blank line')}.")
    if reading.skip_footer:
        notes.append(f"Left out {counted(reading.skip_footer, 'line')} at the end.")
    if breaks := _count_breaks(text, start, delimiter, found, data):
        notes.append(f"Found line breaks inside {counted(breaks, 'quoted cell')}.")

    def locate(row: int) -> str:
        if not (blanks or breaks):
            return f"line {found.first_line + row}"
        rows = header.records(again(), delimiter, found.first_line - 1)
        record = next(islice((record for record in rows if not record.is_blank), row, None), None)
        return f"line {record.line}" if record else f"row {row + 1}"

    dialect = dialect._replace(delimiter=delimiter, fields=found.width)
    return Table(source, data.rename_columns(names), dialect=dialect, locate=locate, notes=notes)


def describe(dialect: Dialect) -> str:
    between = _DELIMITER_NAMES.get(dialect.delimiter, repr(dialect.delimiter))
    note = f"Read as {dialect.encoding} text, separated by {between}."
    is_unicode = dialect.encoding.lower().startswith("utf")
    return note if is_unicode else f"{note} If names look garbled, pass --encoding."


def _without_footer(text: bytes, reading: ReadOptions) -> bytes:
    if not reading.skip_footer:
        return text
    lines, left = text.splitlines(keepends=True), reading.skip_footer
    blank = b" \r\n" + (reading.delimiter or ",;\t|").encode()
    while lines and left:
        left -= bool(lines.pop().strip(blank))
    return b"".join(lines)


def _read_rows(text: bytes, start: int, delimiter: str, found: Header) -> tuple[pa.Table, int]:
    """The rows from byte `start` that are not blank, and the number that are."""
    blank_lines = []

    def on_uneven(row: csv.InvalidRow) -> str:
        if row.text.replace(delimiter, "").replace('""', "").strip(" \t\xa0\x1a"):
            return "error"
        blank_lines.append(row.text)
        return "skip"

    names = [str(index) for index in range(found.width)]
    # Every block adds a chunk to every column, so wide tables take large blocks.
    block_size = min(max(1 << 22, found.width << 14), 1 << 30)
    try:
        data = csv.read_csv(
            pa.py_buffer(text)[start:],
            csv.ReadOptions(column_names=names, block_size=block_size),
            csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=text.find(b'"', start) >= 0,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        _raise_first_fault(text, delimiter, found)
        raise LineError(found.first_line, f"the rows cannot be read ({error}).") from None

    pa.default_memory_pool().release_unused()  # or NumPy could not use what Arrow has freed
    filled = np.zeros(len(data), bool)
    for column in data.columns:
        if (filled := filled | _filled(column)).all():
            return data, len(blank_lines)
    return data.filter(filled), len(blank_lines) + int((~filled).sum())


def _filled(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.and_not(pc.not_equal(column, ""), pc.utf8_is_space(column)))


def _raise_first_fault(text: bytes, delimiter: str, found: Header) -> None:
    """Arrow reads in parallel and so cannot name the line."""
    for record in header.records(text, delimiter, found.first_line - 1, strict=True):
        if len(record.fields) != found.width and not record.is_blank:
            raise LineError(
                record.line,
                f"{counted(len(record.fields), 'field')} where the table has {found.width}: "
                f"{shorten(delimiter.join(record.fields))!r}. Quote cells that hold the "
                "delimiter; leave out notes below the table with --skip-footer N.",
            )


def _count_breaks(text: bytes, start: int, delimiter: str, found: Header, data: pa.Table) -> int:
    """The cells with line breaks. Arrow lets a stray quote swallow rows into such a cell."""
    if text.find(b'"', start) < 0:
        return 0
    broken = [column for column in data.columns if arrow.occurring(column, "\r\n")]
    if broken and not _is_well_quoted(pa.py_buffer(text)[start:], delimiter):
        _raise_first_fault(text, delimiter, found)
    return sum(pc.sum(pc.match_substring_regex(column, "[\r\n]")).as_py() for column in broken)


def _is_well_quoted(text: pa.Buffer, delimiter: str) -> bool:
    """Whether every quoted cell closes at its end. One match is far quicker than `records`."""
    ends = f"\\x{ord(delimiter):02x}\r\n"
    cell = f'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*|)'
    return pc.match_substring_regex(arrow.one_cell(text), f"^{cell}(?:[{ends}]{cell})*$")[0].as_py()
