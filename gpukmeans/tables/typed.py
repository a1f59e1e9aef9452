"""Giving a table of text the types that Parquet and data frames have, so that joins to it work."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.tables import arrow
from gpukmeans.tables.notation import missing_words
from gpukmeans.tables.table import Table


def possible_types(table: Table) -> np.ndarray:
    """(columns, 2): whether each can be int64, and float64. Those of a table's pieces multiply."""
    columns = range(len(table.names))
    return np.array([[cast(table, at) is not None for cast in _CASTS] for at in columns])


def typed(table: Table, possible: np.ndarray | None = None) -> pa.Table:
    """A piece of a table needs the `possible_types` of the whole."""
    assert isinstance(table.data, pa.Table)
    columns = table.data.columns
    for at in range(len(columns)):
        casts = (
            cast for index, cast in enumerate(_CASTS) if possible is None or possible[at, index]
        )
        found = (cast(table, at) for cast in casts)
        columns[at] = next((it for it in found if it is not None), columns[at])
    return pa.Table.from_arrays(columns, table.data.column_names)


def whole_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Only if they spell the same cells again: 0001 stays text."""
    numbers = arrow.cast_or_none(cells, lambda part: part.cast(pa.int64()))
    return numbers if numbers is not None and numbers.cast(cells.type).equals(cells) else None


def _as_whole(table: Table, column: int) -> pa.ChunkedArray | None:
    cells = table.cells(column)
    return whole_numbers(arrow.null_if_empty(cells)) if table.holds_text(column) else None


def _as_decimal(table: Table, column: int) -> pa.ChunkedArray | None:
    """Only what was read as a measurement: in a code, 1.10 is not 1.1."""
    mark, cells = table.decimal_marks.get(table.names[column]), table.cells(column)
    if not mark or (mark == "," and arrow.occurring(cells, ".")):
        return None
    cells = pc.if_else(pc.is_in(cells, value_set=pa.array(missing_words())), None, cells)
    return arrow.decimals(cells, mark)


_CASTS = _as_whole, _as_decimal
