"""Reading a sheet. It goes through the CSV reader, so titles and headers are found in one way."""

import csv
import io
import re
import zipfile
import zlib
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from gpukmeans.tables import delimited, notation
from gpukmeans.tables.opening import check_size, opened_as
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Dialect, Table
from gpukmeans.tables.wording import listing

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_BYTES_A_SHEET_CELL = 32


def read_workbook(path: Path, reading: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with opened_as("a workbook", path, CalamineError, zipfile.BadZipFile, zlib.error):
        check_size(path, _workbook_size(path), reading)
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if reading.sheet is not None and reading.sheet not in names:
                raise ValueError(f"{path}: no sheet {reading.sheet!r}. It has {listing(names)}.")
            get = partial(book.get_sheet_by_name, load_merged_cells=False)
            shown = [
                it.name for it in book.sheets_metadata if it.visible == SheetVisibleEnum.Visible
            ]
            wanted = [reading.sheet] if reading.sheet else shown or names
            sheet = next(filter(_has_numbers, map(get, wanted)), None) or get(wanted[0])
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
    stored = zip(table.names, zip(*(row[margin:] for row in rows), strict=True), strict=False)
    table.decimal_marks = {name: "." for name, cells in stored if any(map(_has_point, cells))}
    if others := [name for name in names if name != sheet.name]:
        table.notes.insert(0, f"Other sheets, for --sheet: {listing(others)}.")
    return table


def _has_numbers(sheet: Any) -> bool:
    """False for a cover sheet."""
    rows = islice(sheet.iter_rows(), 200) if sheet.height else ()
    return sum(any(notation.is_number(str(cell)) for cell in row) for row in rows) > 2


def _has_point(cell: object) -> bool:
    return isinstance(cell, float) and not cell.is_integer()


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
