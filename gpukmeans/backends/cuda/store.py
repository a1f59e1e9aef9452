"""Getting rows onto the device in a form that the kernels read."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from gpukmeans import arrays
from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.cuda.gpu import Gpu
from gpukmeans.parallel import Plan

KINDS = ("uint8", "float16", "bfloat16", "float32", "float64")
"""The dtypes that are read as they are, in the order of `Kind` in rows.cuh."""

FLOAT64 = KINDS.index("float64")

_CONVERTED = {"bool": "uint8", "int8": "float16", "int16": "float32", "uint16": "float32"}
_OTHER_BYTES_A_ROW = 32
"""Labels, weights and the like, which must fit beside the rows."""


class RowStore:
    """Rows on a device, as many as fit; the rest come a piece at a time on every pass.

    A C-ordered device array of one of the KINDS is used where it lies. Anything else is copied,
    in the narrowest of the KINDS that holds it.
    """

    piece_bytes = 1 << 26

    def __init__(self, gpu: Gpu, X: Array) -> None:
        self._gpu = gpu
        self.shape = tuple(X.shape)
        self.given = arrays.dtype_name(X)
        kind = self.given if self.given in KINDS else _CONVERTED.get(self.given, "float64")
        self.kind = KINDS.index(kind)
        # Few libraries know bfloat16, so it travels as its bits.
        self._bits = kind == "bfloat16"
        X = arrays.as_bits(X) if self._bits else X
        self._stored = np.dtype(np.int16 if self._bits else kind)
        shown = self.given if self.given in _CONVERTED else kind
        self.dtype = np.dtype(np.float32 if self._bits else shown)
        """Of the rows that `take` and indexing give."""
        self._on_host = not arrays.on_gpu(X)
        self._source = arrays.to_host(X) if self._on_host else gpu.adopt(X)
        self._row_bytes = self.shape[1] * self._stored.itemsize
        self._piece_rows = max(1, self.piece_bytes // self._row_bytes)
        self._borrowed = not self._on_host and self._is_readable(self._source)
        self._kept = self._source if self._borrowed else None
        self._rows_to_keep = self.shape[0] if self._borrowed else self._rows_that_fit()
        self._uploader: Uploader | None = None

    @property
    def is_resident(self) -> bool:
        return self._rows_to_keep == self.shape[0]

    def chunks(self) -> Iterator[tuple[slice, Array]]:
        """Consecutive rows on the device. A chunk is valid until the next is asked for."""
        if self._rows_to_keep:
            yield slice(0, self._rows_to_keep), self._load()
        yield from self._pieces(self._rows_to_keep, self.shape[0])

    def within(self, rows: slice) -> Iterator[tuple[slice, Array]]:
        """The chunks of just those rows."""
        split = min(max(self._rows_to_keep, rows.start), rows.stop)
        if split > rows.start:
            yield slice(rows.start, split), self._load()[rows.start : split]
        yield from self._pieces(split, rows.stop)

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        """Whole rows as numbers on the device, which is all that the generic code asks of X."""
        return self.as_numbers(self._convert(self._nearest_copy()[key]))

    def spread(self) -> Array:
        """As a chunk: all rows if they are resident, and otherwise a few from all over."""
        step = max(1, self.shape[0] // 279)
        return self._load() if self.is_resident else self._convert(self._source[::step])

    def take(self, indices: Array) -> Array:
        rows = self._nearest_copy()
        if not arrays.on_gpu(rows):
            indices = arrays.to_host(indices)
        return self.as_numbers(self._convert(rows[indices]))

    def shrink(self) -> bool:
        """Use less device memory from now on, if that is possible."""
        if self._borrowed or (not self._rows_to_keep and self._piece_rows == 1):
            return False
        self._kept = self._uploader = None
        self._rows_to_keep //= 2
        if self._rows_to_keep < 2 * self._piece_rows:
            self._piece_rows = max(1, min(self._piece_rows, self.shape[0]) // 2)
        return True

    def _is_readable(self, X: Array) -> bool:
        aligned = self.shape[1] % 4 or X.data.ptr % 16 == 0
        return bool(X.dtype == self._stored and X.flags.c_contiguous and aligned)

    def _rows_that_fit(self) -> int:
        n = self.shape[0]
        if n <= self._piece_rows:
            return n
        free = 0.9 * self._gpu.free_bytes() - _OTHER_BYTES_A_ROW * n - 2 * self.piece_bytes
        return min(n, max(0, int(free) // self._row_bytes))

    def _nearest_copy(self) -> Array:
        return self._load() if self.is_resident else self._source

    def _load(self) -> Array:
        if self._kept is None:
            if self._rows_to_keep <= self._piece_rows:
                self._kept = self._convert(self._source[: self._rows_to_keep])
            else:
                kept = self._gpu.empty((self._rows_to_keep, self.shape[1]), self._stored)
                for rows, piece in self._pieces(0, self._rows_to_keep):
                    kept[rows] = piece
                self._kept, self._uploader = kept, None
        return self._kept

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[slice, Array]]:
        for part in slabs(stop - start, self._piece_rows):
            rows = slice(start + part.start, start + part.stop)
            if not self._on_host:
                yield rows, self._convert(self._source[rows])
                continue
            if self._uploader is None:
                shape = self._piece_rows, self.shape[1]
                self._uploader = Uploader(self._gpu, shape, self._stored)
            yield rows, self._uploader.upload(self._source[rows])

    def _convert(self, rows: Array) -> Array:
        if arrays.on_gpu(rows):
            return rows if self._is_readable(rows) else rows.astype(self._stored, order="C")
        return self._gpu.adopt(np.ascontiguousarray(rows, dtype=self._stored))

    def as_numbers(self, rows: Array) -> Array:
        if self._bits:
            return (rows.astype(np.int32) << 16).view(np.float32)
        # Integers must not come back as float32, whose centres are rounded to float32.
        return rows.astype(self.dtype, copy=False)


class Uploader:
    """Two pinned buffers and two on the device: the host fills one while the other is in use."""

    def __init__(self, gpu: Gpu, shape: tuple[int, int], dtype: np.dtype) -> None:
        self._cuda = gpu.cupy.cuda
        self._stream = self._cuda.Stream(non_blocking=True)
        self._buffers = [_Buffer(gpu, shape, dtype) for _ in range(2)]

    def upload(self, rows: np.ndarray) -> Array:
        """`rows` on the device, for work that is queued on the current stream before the next
        call."""
        self._buffers.reverse()
        buffer, other = self._buffers
        work = self._cuda.get_current_stream()
        other.used.record(work)
        buffer.arrived.synchronize()
        host, device = buffer.host[: len(rows)], buffer.device[: len(rows)]
        # One thread copies more slowly than the bus carries.
        Plan.of(len(rows), host[0].nbytes / 4).run(
            lambda _, start, stop: np.copyto(host[start:stop], rows[start:stop], casting="unsafe")
        )
        self._stream.wait_event(buffer.used)
        device.set(host, stream=self._stream)
        buffer.arrived.record(self._stream)
        work.wait_event(buffer.arrived)
        return device

    def __del__(self) -> None:
        # The pinned memory returns to CuPy's pool, where nothing may still be reading it.
        with suppress(Exception):
            self._stream.synchronize()


class _Buffer:
    def __init__(self, gpu: Gpu, shape: tuple[int, int], dtype: np.dtype) -> None:
        cuda = gpu.cupy.cuda
        self.device = gpu.empty(shape, dtype)
        pinned = cuda.alloc_pinned_memory(self.device.nbytes)
        self.host = np.frombuffer(pinned, dtype, self.device.size).reshape(shape)
        self.arrived = cuda.Event(disable_timing=True)
        self.used = cuda.Event(disable_timing=True)
        # Memory from the pool may still be in use by work that is already queued.
        self.used.record(cuda.get_current_stream())
