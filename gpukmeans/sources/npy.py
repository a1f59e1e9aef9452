"""Reading some rows of a `.npy` file."""

import mmap
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from gpukmeans.arrays import slabs
from gpukmeans.sources.shard import Layout, Shard
from gpukmeans.sources.storage import Local, Location

_HUGE_PAGE = 1 << 21
_FAULT_AROUND = 1 << 16
"""Linux maps this much for each page fault."""
_READ_AHEAD_BYTES = 1 << 24
_REQUEST_COST = 1 << 18
"""Asking a store for one more range takes about as long as receiving this many bytes."""


class NpyShard(Shard):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        with location.open(self.size) as file, self.damage("a .npy file", ValueError, EOFError):
            is_first = npy_format.read_magic(file) == (1, 0)
            read = (
                npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
            )
            shape, by_column, dtype = read(file)
            self._start = file.tell()
        if dtype.kind not in "biuf" or len(shape) not in (1, 2) or (shape[0] and 0 in shape):
            raise ValueError(
                f"{location}: expected rows of real numbers, found {dtype} of shape {shape}."
            )
        self.n_rows, self.layout = shape[0], Layout((*shape, 1)[1], dtype)
        self._row_bytes = self.layout.n_features * dtype.itemsize
        if self.size != (expected := self._offset(self.n_rows)):
            what = "truncated" if self.size < expected else "longer than its header says"
            raise ValueError(f"{location} is {what}: {self.size:,} bytes, not {expected:,}.")
        self._by_column, self.is_vector = by_column, len(shape) == 1
        self._map: weakref.ref[mmap.mmap] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_map": None}

    def read(self, rows: slice) -> np.ndarray:
        d, dtype = self.layout[:2]
        if not self._by_column:
            return self._fetch([(self._offset(rows.start), self._offset(rows.stop))]).reshape(-1, d)
        starts = [self._start + (at * self.n_rows + rows.start) * dtype.itemsize for at in range(d)]
        size = (rows.stop - rows.start) * dtype.itemsize
        return self._fetch([(start, start + size) for start in starts]).reshape(d, -1).T.copy()

    def take(self, rows: slice, indices: np.ndarray) -> np.ndarray:
        size = (rows.stop - rows.start) * self._row_bytes
        if self._by_column or len(indices) * _REQUEST_COST > size:
            return super().take(rows, indices)
        starts = map(self._offset, (rows.start + indices).tolist())
        ranges = [(start, start + self._row_bytes) for start in starts]
        return self._fetch(ranges).reshape(len(indices), -1)

    def mapping(self, rows: slice) -> "Mapped | None":
        is_aligned = self._start % self.layout.dtype.itemsize == 0
        is_plain = isinstance(self.location, Local) and is_aligned and not self._by_column
        return Mapped(self, rows) if is_plain else None

    def release(self, rows: slice) -> None:
        if hasattr(mmap, "MADV_DONTNEED") and self._map and (memory := self._map()) is not None:
            # A fault may also have mapped the last pages of the rows before.
            start = self._offset(rows.start) // _HUGE_PAGE * _HUGE_PAGE
            memory.madvise(mmap.MADV_DONTNEED, start, self._offset(rows.stop) - start)

    def _offset(self, row: int) -> int:
        return self._start + row * self._row_bytes

    def _fetch(self, ranges: list[tuple[int, int]]) -> np.ndarray:
        data = b"".join(self.location.read(ranges))
        self.check_unchanged()
        return np.frombuffer(data, self.layout.dtype)

    def view(self, rows: slice) -> np.ndarray:
        """The map stays open for as long as there are views of it."""
        self.check_unchanged()  # reading past a new end of the file would kill the process
        memory = self._map() if self._map else None
        if memory is None:
            with self.location.open(self.size) as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._map = weakref.ref(memory)
        d, dtype = self.layout[:2]
        count = (rows.stop - rows.start) * d
        return np.frombuffer(memory, dtype, count, self._offset(rows.start)).reshape(-1, d)


class Mapped(NamedTuple):
    """Rows that take memory only from being touched until they are released."""

    file: NpyShard
    rows: slice

    def view(self) -> np.ndarray:
        return self.file.view(self.rows)

    def take(self, indices: np.ndarray) -> np.ndarray:
        found = self.view()[indices]
        self.release()
        return found

    def read_ahead(self) -> None:
        """Bring the rows into the page cache, without holding them."""
        view, first = self.view(), self.rows.start
        for part in slabs(len(view), _READ_AHEAD_BYTES // view[0].nbytes):
            view[part].reshape(-1).view(np.uint8)[::_FAULT_AROUND].sum()  # waits for the disk
            self.file.release(slice(first + part.start, first + part.stop))

    def release(self) -> None:
        """Give their pages back. Views of them stay valid."""
        self.file.release(self.rows)
