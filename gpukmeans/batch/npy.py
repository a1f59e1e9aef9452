"""Reading some rows of a `.npy` file."""

import mmap
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from gpukmeans.arrays import slabs
from gpukmeans.batch.shard import Columns, Shard
from gpukmeans.sources.storage import BYTES_A_REQUEST, Local, Location

_HUGE_PAGE = 1 << 21
_FAULT_AROUND = 1 << 16
"""Linux maps this much for each page fault."""
_READ_AHEAD_BYTES = 1 << 24


class NpyShard(Shard):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        with location.open(self.size) as file, self._damage("a .npy file", ValueError, EOFError):
            is_first = npy_format.read_magic(file) == (1, 0)
            read = (
                npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
            )
            shape, self._by_column, self.dtype = read(file)
            self._start = file.tell()
        if self.dtype.kind not in "biuf" or len(shape) not in (1, 2) or (shape[0] and 0 in shape):
            raise ValueError(
                f"{location}: expected rows of real numbers, found {self.dtype} of shape {shape}."
            )
        self.n_rows, self.row_cells, self.ndim = shape[0], (*shape, 1)[1], len(shape)
        self.row_bytes = self.row_cells * self.dtype.itemsize
        if self.size != (expected := self._offset(self.n_rows)):
            what = "truncated" if self.size < expected else "longer than its header says"
            raise ValueError(f"{location} is {what}: {self.size:,} bytes, not {expected:,}.")
        is_plain = self._start % self.dtype.itemsize == 0 and not self._by_column
        self.is_mappable = is_plain and isinstance(location, Local)
        self._map: weakref.ref[mmap.mmap] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_map": None}

    def take(self, rows: slice, indices: np.ndarray) -> np.ndarray:
        if self.is_mappable:
            found = self.view(rows)[indices]
            self.release(rows)
            return found
        is_dense = len(indices) * BYTES_A_REQUEST > (rows.stop - rows.start) * self.row_bytes
        if is_dense or self._by_column or self._held is not None:
            return self.read(rows)[indices]
        starts = map(self._offset, (rows.start + indices).tolist())
        found = self._fetch([(start, start + self.row_bytes) for start in starts])
        return found.reshape(-1, self.row_cells)

    def view(self, rows: slice) -> np.ndarray:
        """The map stays open for as long as there are views of it."""
        self.check_unchanged()  # reading past a new end of the file would kill the process
        memory = self._map() if self._map else None
        if memory is None:
            with self.location.open(self.size) as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._map = weakref.ref(memory)
        count = (rows.stop - rows.start) * self.row_cells
        values = np.frombuffer(memory, self.dtype, count, self._offset(rows.start))
        return values.reshape(-1, self.row_cells)

    def release(self, rows: slice) -> None:
        """Windows has no such call, and takes mapped pages back by itself."""
        if hasattr(mmap, "MADV_DONTNEED") and self._map and (memory := self._map()) is not None:
            # A fault may also have mapped the last pages of the rows before.
            start = self._offset(rows.start) // _HUGE_PAGE * _HUGE_PAGE
            memory.madvise(mmap.MADV_DONTNEED, start, self._offset(rows.stop) - start)

    def _read(self, rows: slice, columns: Columns) -> np.ndarray:
        d, size = self.row_cells, self.dtype.itemsize
        if not self._by_column:
            return self._fetch([(self._offset(rows.start), self._offset(rows.stop))]).reshape(-1, d)
        starts = [self._start + (at * self.n_rows + rows.start) * size for at in range(d)]
        ranges = [(start, start + (rows.stop - rows.start) * size) for start in starts]
        return self._fetch(ranges).reshape(d, -1).T.copy()

    def _offset(self, row: int) -> int:
        return self._start + row * self.row_bytes

    def _fetch(self, ranges: list[tuple[int, int]]) -> np.ndarray:
        data = b"".join(self.location.read(ranges))
        if len(data) != sum(stop - start for start, stop in ranges):
            raise ValueError(f"{self.location} changed while it was being read.")
        return np.frombuffer(data, self.dtype)


class MappedRows(NamedTuple):
    """See `streaming.Mapped`."""

    file: NpyShard
    rows: slice

    def read_ahead(self) -> None:
        view, first = self.file.view(self.rows), self.rows.start
        for slab in slabs(len(view), _READ_AHEAD_BYTES // view[0].nbytes):
            view[slab].reshape(-1).view(np.uint8)[::_FAULT_AROUND].sum()  # waits for the disk
            self.file.release(slice(first + slab.start, first + slab.stop))

    def release(self) -> None:
        self.file.release(self.rows)
