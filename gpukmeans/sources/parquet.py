"""Reading some rows of a Parquet file, whose row groups may be larger than memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from gpukmeans.sources.shard import Column, Layout, Shard
from gpukmeans.sources.storage import Location

_BATCH_BYTES = 1 << 21
_BUFFER_BYTES = 1 << 23
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


class Bookmark(NamedTuple):
    """Where a read stopped. A row group can only be decoded from its start."""

    shard: "ParquetShard"
    row: int
    """The first row of `pending`."""
    pending: np.ndarray
    batches: Iterator[np.ndarray]


class ParquetShard(Shard):
    """Its features are the `wanted` columns, or else all numeric ones that are not `unwanted`.

    The shards of a data set share `bookmarks`, so that only one file stays open.
    """

    def __init__(
        self,
        location: Location,
        wanted: Sequence[str],
        unwanted: Sequence[str],
        bookmarks: dict[str, Bookmark],
    ) -> None:
        super().__init__(location)
        self._bookmarks = bookmarks
        with self._open(1) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)])
            self.n_rows = int(self._group_starts[-1])
            if not self.n_rows:  # writers guess the types of an empty shard
                return
            fields = self._choose(file.schema_arrow, wanted, unwanted)
            columns = tuple(Column(field.name, self._width(file, field)) for field in fields)
        dtype = np.result_type(*(_number_type(field.type).to_pandas_dtype() for field in fields))
        self.layout = Layout(sum(column.width or 1 for column in columns), dtype, columns)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bookmarks": {}}

    def read(self, rows: slice) -> np.ndarray:
        result = np.empty((rows.stop - rows.start, self.layout.n_features), self.layout.dtype)
        group = int(np.searchsorted(self._group_starts, rows.start, side="right")) - 1
        row, pending = int(self._group_starts[group]), result[:0]
        mark = self._bookmarks.pop("last", None)
        if mark and mark.shard is self and row <= mark.row <= rows.start:
            _, row, pending, batches = mark
        else:
            batches = self._batches(group)
        while True:
            first, last = max(row, rows.start), min(row + len(pending), rows.stop)
            if first < last:
                result[first - rows.start : last - rows.start] = pending[first - row : last - row]
            if last == rows.stop:
                break
            row, pending = row + len(pending), next(batches)
        if rows.stop < self.n_rows:
            self._bookmarks["last"] = Bookmark(self, row, pending, batches)
        self.check_unchanged()
        return result

    @contextmanager
    def _open(self, n_columns: int) -> Iterator[ParquetFile]:
        # Each column has a buffer. Without one, Arrow reads its whole row group at once.
        size = max(_BUFFER_BYTES // n_columns, 1 << 16)
        with (
            self.location.open(self.size) as file,
            self.damage("a Parquet file", pa.ArrowException, OSError),
        ):
            yield ParquetFile(
                file, buffer_size=size, pre_buffer=False, page_checksum_verification=True
            )

    def _batches(self, group: int) -> Iterator[np.ndarray]:
        d, dtype, columns = self.layout
        row, names = int(self._group_starts[group]), [column.name for column in columns]
        with self._open(len(columns)) as file:
            size = max(_BATCH_BYTES // (d * dtype.itemsize), 256)
            for index in range(group, file.num_row_groups):
                for batch in file.iter_batches(size, [index], names):
                    blocks = [self._numbers(batch[it.name], it, row) for it in columns]
                    row += len(batch)
                    yield blocks[0].T if len(blocks) == 1 else np.concatenate(blocks, dtype=dtype).T

    def _numbers(self, cells: pa.Array, column: Column, first_row: int) -> np.ndarray:
        """(features, rows)"""
        width, cells = column.width or 1, _stored(cells)

        def refuse(what: str, flags: pa.Array, cells_a_row: int = 1) -> None:
            if (at := pc.index(flags, True).as_py()) >= 0:
                where = f"row {first_row + at // cells_a_row}, column {column.name!r}"
                raise ValueError(f"{self.location}: {what} at {where}.")

        if column.width:
            lengths = pc.list_value_length(cells)
            if cells.null_count or {it.as_py() for it in pc.min_max(lengths).values()} != {width}:
                refuse(f"no vector of {width} values", pc.not_equal(lengths, width).fill_null(True))
            cells = cells.flatten()
        if cells.null_count:
            refuse("a gap", cells.is_null(), width)
        if pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.float64())
        return np.from_dlpack(cells).reshape(-1, width).T

    def _choose(
        self, schema: pa.Schema, wanted: Sequence[str], unwanted: Sequence[str]
    ) -> list[pa.Field]:
        numeric = {field.name: field for field in schema if _number_type(field.type)}
        wanted, unwanted = _names(wanted, schema), _names(unwanted, schema)
        for name in (*wanted, *unwanted):
            if name not in (numeric if name in wanted else schema.names):
                raise ValueError(
                    f"{self.location} has no column of numbers named {name!r}. "
                    f"It has: {', '.join(numeric) or 'none'}."
                )
        stored_index = (schema.pandas_metadata or {}).get("index_columns", [])
        names = wanted or [name for name in numeric if name not in stored_index]
        if not (fields := [numeric[name] for name in names if name not in unwanted]):
            raise ValueError(f"{self.location} has no columns of numbers to cluster.")
        for field in fields:
            if len(schema.get_all_field_indices(field.name)) > 1:
                raise ValueError(f"{self.location} has several columns named {field.name!r}.")
        if not wanted:
            known = {*numeric, *unwanted, *map(str, stored_index)}
            self.left_out = tuple(name for name in schema.names if name not in known)
        return fields

    def _width(self, file: ParquetFile, field: pa.Field) -> int | None:
        if not isinstance(_stored_type(field.type), _LISTS):
            return None
        first = _stored(next(file.iter_batches(1, columns=[field.name]))[0])[0]
        if not (first.is_valid and len(first)):
            raise ValueError(f"{self.location}: no vector at row 0, column {field.name!r}.")
        return len(first)


def _names(entries: Sequence[str], schema: pa.Schema) -> list[str]:
    """An entry that is no column's name is a list with commas."""
    lists = ([it] if it in schema.names else map(str.strip, it.split(",")) for it in entries)
    return [*dict.fromkeys(name for names in lists for name in names)]


def _stored(cells: pa.Array) -> pa.Array:
    """A column of tensors is stored as one of lists."""
    return cells.storage if isinstance(cells.type, pa.FixedShapeTensorType) else cells


def _stored_type(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.FixedShapeTensorType) else kind


def _number_type(kind: pa.DataType) -> Any:
    """The type of a column's numbers, or of the entries of its vectors; else None."""
    kind = kind.value_type if isinstance(_stored_type(kind), _LISTS) else kind
    if pa.types.is_decimal(kind):
        return pa.float64()
    return kind if pa.types.is_floating(kind) or pa.types.is_integer(kind) else None
