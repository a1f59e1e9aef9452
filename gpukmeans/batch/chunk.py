"""A chunk is consecutive rows of a job's shards, which any worker can read as one table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from gpukmeans.batch.npy import NpyShard
from gpukmeans.batch.shard import Columns, Shard, TableShard
from gpukmeans.parallel import parallel_imap
from gpukmeans.sources.importance import deal
from gpukmeans.tables.table import Dialect, Table

_Result = TypeVar("_Result")


class Stretch(NamedTuple):
    """Consecutive rows of one shard."""

    shard: Shard
    name: str
    """The shard's, below the input's folder. Empty if the input is this one file."""
    rows: slice
    folder_values: dict[str, pa.Scalar]

    def read(self, columns: Columns = None) -> Any:
        return self.with_folder_columns(self.shard.read(self.rows, columns))

    def with_folder_columns(self, rows: Any) -> Any:
        for name, value in self.folder_values.items():
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        return rows

    def locate(self, row: int) -> str:
        row += self.rows.start
        place = f"row index {row}" if isinstance(self.shard, NpyShard) else f"row {row + 1}"
        return f"{self.name}, {place}" if self.name else place


@dataclass
class Layout:
    """What all chunks have in common."""

    source: str
    types: pa.Schema | np.dtype
    suffix: str
    dialect: Dialect
    folder_columns: frozenset[str] = frozenset()
    decimal_marks: dict[str, str] = field(default_factory=dict)

    def table(self, parts: list[Any], locate: Callable[[int], str], columns: Columns) -> Table:
        if isinstance(self.types, np.dtype):
            is_ready = len(parts) == 1 and parts[0].dtype == self.types
            data = parts[0] if is_ready else np.concatenate(parts, dtype=self.types)
        elif len(set(self.types.names)) < len(self.types):  # such names match by position
            data = pa.concat_tables(parts)
        else:
            parts = [pa.Table.from_batches([], self.types), *parts]
            data = pa.concat_tables(parts, promote_options="permissive")
            if columns is not None and self.suffix == ".parquet":
                names = dict(zip(data.column_names, Table("", data).names, strict=True))
                data = data.select(columns).rename_columns([names[it] for it in columns])
        marks = dict(self.decimal_marks)
        facts: dict[str, Any] = {"locate": locate, "folder_columns": self.folder_columns}
        return Table(self.source, data, None, self.dialect, self.suffix, marks, **facts)


class TableChunk(NamedTuple):
    """Some rows of one shard, or all rows of several."""

    layout: Layout
    span: range
    stretches: list[Stretch]

    def read(self, columns: Columns = None) -> Table:
        parts = map_stretches(lambda stretch: stretch.read(columns), self.stretches)
        return self.layout.table(parts, self.locate, columns)

    def take(self, indices: np.ndarray) -> list[Any]:
        """The rows at these ascending indices, for `Layout.table`."""
        sizes = np.array([it.rows.stop - it.rows.start for it in self.stretches])
        own = dict(zip(map(id, self.stretches), deal(indices, sizes), strict=True))
        return map_stretches(
            lambda it: it.with_folder_columns(it.shard.take(it.rows, own[id(it)])),
            [it for it in self.stretches if len(own[id(it)])],
        )

    def locate(self, row: int) -> str:
        for stretch in self.stretches[:-1]:
            if row < stretch.rows.stop:
                return stretch.locate(row)
            row -= stretch.rows.stop
        return self.stretches[-1].locate(row)

    @property
    def entry(self) -> object:
        """Chunks with the same entry are best read one after another, by one thread."""
        shard, name, rows, _ = self.stretches[0]
        return name, shard.entry_before(rows.start) if isinstance(shard, TableShard) else rows.start


def scan(
    task: Callable[[TableChunk, Table], _Result], columns: Columns, chunks: Sequence[TableChunk]
) -> Iterator[_Result]:
    """Reads the next chunk while the task works on the last."""
    if len(chunks) == 1:
        yield task(chunks[0], chunks[0].read(columns))
        return
    tables = parallel_imap(lambda chunk: chunk.read(columns), chunks, workers=1, ahead=1)
    with closing(tables):
        yield from map(task, chunks, tables)


def map_stretches(
    task: Callable[[Stretch], _Result], stretches: Sequence[Stretch]
) -> list[_Result]:
    """A lone stretch stays on this thread, which knows where its last read stopped."""
    at_once = min(stretches[0].shard.location.requests_at_once, len(stretches))
    return [*(map(task, stretches) if at_once == 1 else parallel_imap(task, stretches, at_once))]
