"""A shard is one file of a job's rows. This is what the readers of all formats share."""

import threading
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from gpukmeans.sources.storage import Location
from gpukmeans.tables.table import Dialect

Columns: TypeAlias = Sequence[str] | None
"""The names of the columns that are needed, or None for all."""


class Shard(ABC):
    n_rows = 0
    row_bytes = 1
    """About what a row takes in memory."""
    row_cells = 1
    entries: Sequence[int] = (0,)
    """The rows at which reading can start without decoding earlier ones."""
    notes: Sequence[str] = ()

    def __init__(self, location: Location) -> None:
        self.location, self.stamp = location, location.stamp()
        self.size = self.stamp[0]
        self._held: Any = None

    def read(self, rows: slice, columns: Columns = None) -> Any:
        """Those rows, as an Arrow table or an array."""
        if self._held is not None:
            return self._held[rows]
        found = self._read(rows, columns)
        self.check_unchanged()
        return found

    def take(self, rows: slice, indices: np.ndarray) -> Any:
        """Some of those rows, counted from the first."""
        return self.read(rows).take(indices)

    def hold(self) -> None:
        """Keep all rows in memory."""
        rows = self.read(slice(0, self.n_rows))
        # In one piece, a column becomes an array without a copy on each pass.
        self._held = rows.combine_chunks() if isinstance(rows, pa.Table) else rows

    def entry_before(self, row: int) -> int:
        return bisect_right(self.entries, row) - 1

    def check_unchanged(self) -> None:
        if self.location.stamp() != self.stamp:
            raise ValueError(f"{self.location} changed while it was being read.")

    @abstractmethod
    def _read(self, rows: slice, columns: Columns) -> Any: ...

    @contextmanager
    def _damage(self, kind: str, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            # Arrow reports damage as a bare OSError. Any other is the disk's or the network's.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            self.check_unchanged()
            message = f"{self.location} is truncated, damaged or not {kind} ({error})."
            raise ValueError(message) from None


class _Bookmark(NamedTuple):
    """Where a thread's last read stopped."""

    key: object
    row: int
    """The first row of `batch`."""
    batch: pa.Table
    batches: Iterator[pa.Table]


_thread = threading.local()


class TableShard(Shard):
    """Rows that can only be decoded in order, from an entry or from where the last read stopped."""

    schema: pa.Schema
    dialect = Dialect()

    @abstractmethod
    def _batches(self, entry: int, columns: Columns) -> Iterator[pa.Table]:
        """All rows from that entry on, a few megabytes at a time."""

    def _read(self, rows: slice, columns: Columns) -> pa.Table:
        entry, key = self.entry_before(rows.start), (self.location, self.stamp, columns)
        mark = vars(_thread).pop("bookmark", None)
        if mark and mark.key == key and self._is_near(mark, entry, rows.start):
            _, row, batch, batches = mark
        else:
            batches = self._batches(entry, columns)
            row, batch = self.entries[entry], next(batches)
        found = []
        while True:
            if row + len(batch) > rows.start:
                found.append(batch[max(rows.start - row, 0) : rows.stop - row])
            if row + len(batch) >= rows.stop:
                break
            row += len(batch)
            if (batch := next(batches, None)) is None:
                raise ValueError(f"{self.location} changed while it was being read.")
        if rows.stop < self.n_rows:
            _thread.bookmark = _Bookmark(key, row, batch, batches)
        return pa.concat_tables(found)

    def _is_near(self, mark: _Bookmark, entry: int, row: int) -> bool:
        return mark.row <= row and mark.row + len(mark.batch) >= self.entries[entry]
