"""Reading some rows of a Parquet file, whose row groups may be larger than memory."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow.parquet import ParquetFile, RowGroupMetaData

from gpukmeans.batch.shard import Columns, TableShard
from gpukmeans.sources.storage import BYTES_A_REQUEST, Location

_BATCH_BYTES = 1 << 22
_BUFFER_BYTES = 1 << 23


class ParquetShard(TableShard):
    """From a store, it fetches up to `window` bytes of row groups at once."""

    def __init__(self, location: Location, window: int) -> None:
        super().__init__(location)
        self._window = window * (location.requests_at_once > 1)
        with self._open(1) as (_, file):
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            self.schema = file.schema_arrow
        *self.entries, self.n_rows = accumulate((it.num_rows for it in groups), initial=0)
        if len(set(self.schema.names)) < len(self.schema):
            name = max(self.schema.names, key=self.schema.names.count)
            raise ValueError(f"{location} has several columns named {name!r}.")
        if self.n_rows:
            largest = max(groups, key=lambda group: group.num_rows)
            columns = _columns(largest, None)
            self.row_cells = -(-sum(it.num_values for it in columns) // largest.num_rows)
            self.row_bytes = -(-sum(map(_decoded_bytes, columns)) // largest.num_rows)

    def _batches(self, entry: int, columns: Columns) -> Iterator[pa.Table]:
        names = [it for it in self.schema.names if columns is None or it in columns]
        size = max(_BATCH_BYTES // self.row_bytes, 256)
        with self._open(len(names)) as (source, file):
            fetched = entry
            for group in range(entry, file.num_row_groups):
                if self._window and group == fetched:
                    ranges, fetched = self._next_window(file, group, set(names))
                    source.fetch(ranges)
                for batch in file.iter_batches(size, [group], names):
                    yield pa.Table.from_batches([batch])

    def _next_window(
        self, file: ParquetFile, first: int, names: set[str]
    ) -> tuple[list[tuple[int, int]], int]:
        """The byte ranges of as many row groups as fit, and the group after them."""
        ranges: list[tuple[int, int]] = []
        for group in range(first, file.num_row_groups):
            more = [*map(_byte_range, _columns(file.metadata.row_group(group), names))]
            joined = _joined(ranges + more)
            if sum(stop - start for start, stop in joined) > self._window:
                return ranges, max(group, first + 1)
            ranges = joined
        return ranges, file.num_row_groups

    @contextmanager
    def _open(self, n_columns: int) -> Iterator[tuple["_Prefetching", ParquetFile]]:
        # Each column has a buffer. Without one, Arrow reads its whole row group at once.
        size = max(_BUFFER_BYTES // max(n_columns, 1), 1 << 16)
        options = {"buffer_size": size, "pre_buffer": False, "page_checksum_verification": True}
        with (
            self.location.open(self.size) as file,
            self._damage("a Parquet file", pa.ArrowException, OSError),
        ):
            source = _Prefetching(self.location, file)
            yield source, ParquetFile(source, **options)


class _Prefetching(io.RawIOBase):
    """A file that has some ranges at hand. Arrow asks a Python file for one range at a time."""

    def __init__(self, location: Location, file: BinaryIO) -> None:
        self._location, self._file = location, file
        self._starts, self._held = [0], [b""]

    def fetch(self, ranges: list[tuple[int, int]]) -> None:
        self._starts, self._held = [0, *(start for start, _ in ranges)], [b""]
        self._held += self._location.read(ranges) if ranges else []

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        position = self._file.tell()
        at = bisect_right(self._starts, position) - 1
        start = position - self._starts[at]
        if not 0 <= size <= len(self._held[at]) - start:
            return self._file.read(size)
        self._file.seek(position + size)
        return self._held[at][start : start + size]


def _columns(group: RowGroupMetaData, names: set[str] | None) -> list[Any]:
    """The stored columns of these top-level ones."""
    columns = map(group.column, range(group.num_columns))
    return [
        it
        for it in columns
        if names is None or it.path_in_schema in names or it.path_in_schema.split(".")[0] in names
    ]


def _byte_range(column: Any) -> tuple[int, int]:
    start = min(column.dictionary_page_offset or column.data_page_offset, column.data_page_offset)
    return start, start + column.total_compressed_size


def _joined(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if joined and start - joined[-1][1] <= BYTES_A_REQUEST:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined


def _decoded_bytes(column: Any) -> int:
    """Dictionaries and runs make the stored size too small, even when it is unpacked."""
    each = 4 if column.physical_type in ("FLOAT", "INT32") else 8
    if column.physical_type == "BYTE_ARRAY" and column.statistics and column.statistics.has_min_max:
        each += len(column.statistics.max_raw)
    return max(column.total_uncompressed_size, each * column.num_values)
