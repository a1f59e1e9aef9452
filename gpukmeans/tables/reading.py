"""Opening a table: delimited text, a workbook, Parquet, `.npy`, a data frame or an array."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from gpukmeans.tables import delimited, notation
from gpukmeans.tables.options import Reading
from gpukmeans.tables.table import Dialect, Table, listing

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_BYTES_A_SHEET_CELL = 32


def read_table(source: Any, reading: Reading) -> Table:
    """A path's extension tells its format. An unknown one means delimited text."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        size = path.stat().st_size
        if not path.is_file():
            raise ValueError(f"{path}: expected a file, not a folder, pipe or device.")
        if not size:
            raise ValueError(f"{path}: the file is empty.")
        suffix = path.suffix.lower()
        read = _read_workbook if suffix in _WORKBOOKS else _READERS.get(suffix, _read_text)
        table = read(path, reading)
        table.path = path
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        table = Table("the data frame", pa.table(source))
    else:
        table = _from_array("the array", np.asarray(source))
    if not len(table):
        raise table.error("there are no rows.")
    return table


def _check_size(path: Path, size: float, reading: Reading) -> None:
    if size > reading.max_gigabytes * 1e9:
        raise ValueError(
            f"{path}: the table is larger than {reading.max_gigabytes:g} GB, and needs about four "
            "times its size in memory. If that is there, raise --max-gigabytes. Parquet can "
            "also be streamed: pass --memory."
        )


@contextmanager
def _opened_as(kind: str, path: Path, *errors: type[Exception]) -> Iterator[None]:
    errors += (OSError, EOFError)
    try:
        yield
    except errors as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{path}: damaged, or not {kind} ({error}).") from None


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise ValueError(f"{path}: expected one file inside, found {listing(names)}.")
        return archive.open(names[0])


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _open_zip,
}


def _read_bytes(path: Path, reading: Reading) -> bytes:
    _check_size(path, path.stat().st_size, reading)
    if (unpack := _UNPACKERS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    unpacked = io.BytesIO()
    faults = zipfile.BadZipFile, lzma.LZMAError, zlib.error, RuntimeError
    with _opened_as(f"a {path.suffix} file", path, *faults), unpack(path) as stream:
        while piece := stream.read(1 << 24):
            unpacked.write(piece)
            _check_size(path, unpacked.tell(), reading)
    return unpacked.getvalue()


def _read_text(path: Path, reading: Reading) -> Table:
    def load() -> tuple[bytes, Dialect]:
        data = _read_bytes(path, reading)
        if data.startswith((b"PK\3\4", b"PAR1", b"\x93NUMPY", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
            raise ValueError(
                f"{path}: this is a workbook, an archive or another binary file, but it is not "
                "named as one. Give it its extension, such as .xlsx, .parquet, .npy or .gz."
            )
        return delimited.decode(data, str(path), reading.encoding)

    text, dialect = load()
    table = delimited.parse(text, str(path), dialect, reading, lambda: load()[0])
    table.suffix = ".tsv" if ".tsv" in map(str.lower, path.suffixes) else ".csv"
    table.point_is_decimal = False
    table.notes.insert(0, delimited.describe(table.dialect))
    return table


def _read_workbook(path: Path, reading: Reading) -> Table:
    """A sheet goes through the CSV reader, so that titles and headers are found in one way."""
    from python_calamine import CalamineError, CalamineWorkbook

    with _opened_as("a workbook", path, CalamineError, zipfile.BadZipFile, zlib.error):
        _check_size(path, _workbook_size(path), reading)
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if reading.sheet is not None and reading.sheet not in names:
                raise ValueError(f"{path}: no sheet {reading.sheet!r}. It has {listing(names)}.")
            get = partial(book.get_sheet_by_name, load_merged_cells=False)
            sheets = map(get, [reading.sheet] if reading.sheet else names)
            sheet = next(filter(_has_numbers, sheets), None) or get(reading.sheet or names[0])
            rows = sheet.to_python(skip_empty_area=False)
    margin = sheet.start[1] if sheet.start else 0
    lines = io.StringIO()
    csv.writer(lines).writerows(map(_as_shown, row[margin:]) for row in rows)
    text = lines.getvalue().encode()

    # Excel takes CSV for UTF-8 only if it starts with a byte-order mark.
    dialect = Dialect(bom=not text.isascii())
    source = f"{path}, sheet {sheet.name!r}"
    table = delimited.parse(text, source, dialect, replace(reading, delimiter=","), lambda: text)
    table.suffix = ".csv"
    if others := [name for name in names if name != sheet.name]:
        table.notes.insert(0, f"Other sheets, for --sheet: {listing(others)}.")
    return table


def _has_numbers(sheet: Any) -> bool:
    """False for a cover sheet."""
    rows = islice(sheet.iter_rows(), 200) if sheet.height else ()
    return sum(any(notation.is_number(str(cell)) for cell in row) for row in rows) > 2


def _as_shown(cell: object) -> object:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18 else cell


def _workbook_size(path: Path) -> int:
    """Unpacked bytes. The reader also lays out every cell up to the farthest, empty or not."""
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        sizes = [sum(member.file_size for member in archive.infolist())]
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if corner:
                width = sum((code - 64) * 26**place for place, code in enumerate(corner[1][::-1]))
                sizes.append(width * int(corner[2]) * _BYTES_A_SHEET_CELL)
    return max(sizes)


def _read_parquet(path: Path, reading: Reading) -> Table:
    from pyarrow.parquet import ParquetFile

    with _opened_as("a Parquet file", path, pa.ArrowException), ParquetFile(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        parts = [group.column(index) for group in groups for index in range(group.num_columns)]
        sizes = (max(part.total_uncompressed_size, 4 * part.num_values) for part in parts)
        _check_size(path, sum(sizes), reading)
        return Table(str(path), file.read())


def _read_npy(path: Path, reading: Reading) -> Table:
    with _opened_as("a .npy file of numbers", path, ValueError):
        array = np.lib.format.open_memmap(path, mode="r")
    return _from_array(str(path), np.asarray(array))


def _from_array(source: str, array: np.ndarray) -> Table:
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{source}: expected rows of real numbers, found {array.dtype} of shape {array.shape}."
        )
    rows = array[:, None] if array.ndim == 1 else array
    return Table(source, rows, suffix=".npy", locate=lambda row: f"row index {row}")


_READERS = {".parquet": _read_parquet, ".pq": _read_parquet, ".npy": _read_npy}
