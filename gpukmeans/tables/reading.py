"""Opening a table: delimited text, a workbook, Parquet, `.npy`, a data frame or an array."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.tables import delimited, workbook
from gpukmeans.tables.opening import check_size, opened_as, read_bytes
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Dialect, Table
from gpukmeans.tables.wording import counted, listing


def read_table(source: Any, reading: ReadOptions) -> Table:
    """A path's extension tells its format. An unknown one means delimited text."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        size = path.stat().st_size
        if not path.is_file():
            raise ValueError(f"{path}: expected a file, not a folder, pipe or device.")
        if not size:
            raise ValueError(f"{path}: the file is empty.")
        table = _READERS.get(path.suffix.lower(), _read_text)(path, reading)
        table.path = path
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        table = Table("the data frame", _from_frame(source))
    else:
        table = _from_array("the array", np.asarray(source))
    if reading.skip_footer and not table.has_lines:
        table.data = table.data[: max(len(table) - reading.skip_footer, 0)]
        table.notes.append(f"Left out {counted(reading.skip_footer, 'row')} at the end.")
    if not len(table):
        raise table.error("there are no rows.")
    table.notes += [*_idle_options(table, reading), *_repeated_names(table)]
    return table


def _from_frame(frame: Any) -> pa.Table:
    if not hasattr(frame, "iloc"):
        return pa.table(frame)
    from pandas import RangeIndex
    from pandas.api.types import infer_dtype

    kinds, names, index = frame.dtypes.tolist(), frame.columns.tolist(), frame.index
    is_bare = isinstance(index, RangeIndex) and (index.start, index.step, index.name) == (
        0,
        1,
        None,
    )
    is_named = {*map(type, names)} == {str} and len({*names}) == len(names)
    if is_bare and is_named and {*kinds} in ({np.dtype("f8")}, {np.dtype("f4")}, {np.dtype("i8")}):
        # Column by column, pandas takes as long over a small frame as the fit does.
        columns = np.ascontiguousarray(frame.to_numpy().T)
        return pa.Table.from_arrays([pa.array(it, from_pandas=True) for it in columns], names)

    # Arrow takes no column of Python objects of several types, as spreadsheets give.
    objects = [name for name, kind in zip(names, kinds, strict=True) if kind == np.dtype(object)]
    mixed = [it for it in objects if infer_dtype(frame[it]) in ("mixed-integer", "mixed")]
    texts = [it for it in mixed if frame[it].map(type).eq(str).any()]
    frame = frame.astype(dict.fromkeys(texts, "string")) if texts else frame
    return pa.Table.from_pandas(frame, nthreads=1)


def _idle_options(table: Table, reading: ReadOptions) -> list[str]:
    is_sheet = table.path is not None and table.path.suffix.lower() in workbook.SUFFIXES
    idle = ["encoding", "delimiter"] if is_sheet else ["sheet"]
    if not table.has_lines:
        idle += ["encoding", "delimiter", "skip_rows", "header_rows"]
    given = [name.replace("_", "-") for name in idle if getattr(reading, name) is not None]
    return [f"Ignored --{name}, which is not for this format." for name in given]


def _repeated_names(table: Table) -> list[str]:
    given = table.data.column_names if isinstance(table.data, pa.Table) else []
    repeated = [name for name, count in Counter(given).items() if count > 1 and name.strip()]
    if not repeated:
        return []
    return [f"Repeated names mean their first column; the next gets (2): {listing(repeated)}."]


def _read_text(path: Path, reading: ReadOptions) -> Table:
    def load() -> tuple[bytes, Dialect]:
        data = read_bytes(path, reading)
        if data.startswith((b"PK\3\4", b"PAR1", b"\x93NUMPY", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
            raise ValueError(
                f"{path}: this is a workbook, an archive or another binary file, but it is not "
                "named as one. Give it its extension, such as .xlsx, .parquet, .npy or .gz."
            )
        if re.match(rb'\s*(\[\s*)?\{\s*"', data):
            raise ValueError(f"{path}: JSON is not read. Save the table as CSV or Parquet.")
        return delimited.decode(data, str(path), reading.encoding)

    text, dialect = load()
    table = delimited.parse(text, str(path), dialect, reading, lambda: load()[0])
    table.suffix = ".tsv" if ".tsv" in map(str.lower, path.suffixes) else ".csv"
    table.notes.insert(0, delimited.describe(table.dialect))
    return table


def _read_parquet(path: Path, reading: ReadOptions) -> Table:
    from pyarrow.parquet import ParquetFile

    with opened_as("a Parquet file", path, pa.ArrowException), ParquetFile(path) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        parts = [group.column(index) for group in groups for index in range(group.num_columns)]
        sizes = (max(part.total_uncompressed_size, 4 * part.num_values) for part in parts)
        check_size(path, sum(sizes), reading)
        return Table(str(path), file.read())


def _read_npy(path: Path, reading: ReadOptions) -> Table:
    with opened_as("a .npy file of numbers", path, ValueError):
        array = np.lib.format.open_memmap(path, mode="r")
    return _from_array(str(path), np.asarray(array))


def _from_array(source: str, array: np.ndarray) -> Table:
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{source}: expected rows of real numbers, found {array.dtype} of shape {array.shape}."
        )
    rows = array[:, None] if array.ndim == 1 else array
    return Table(source, rows, suffix=".npy", locate=lambda row: f"row index {row}")


_READERS = dict.fromkeys(workbook.SUFFIXES, workbook.read_workbook)
_READERS |= {".parquet": _read_parquet, ".pq": _read_parquet, ".npy": _read_npy}
