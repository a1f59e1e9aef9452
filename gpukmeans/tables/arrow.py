"""Moving values between Arrow, NumPy and Python through buffers.

PyArrow's own conversions, even of one Python scalar, import pandas if it is installed. That takes
longer than clustering a small table.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.Array | pa.ChunkedArray


def chunks(cells: Cells) -> list[pa.Array]:
    return cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]


def texts(values: Iterable[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def text(value: str) -> pa.Scalar:
    return texts([value])[0]


def null_where(mask: Cells, cells: Cells) -> Cells:
    return pc.if_else(mask, pa.nulls(1, cells.type)[0], cells)


def null_if_empty(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """For text. Only a mask is made: the bytes are shared."""

    def masked(chunk: pa.Array) -> pa.Array:
        _, offsets, data = chunk.buffers()
        starts = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
        if chunk.null_count or (is_filled := starts[1:] > starts[:-1]).all():
            return chunk
        buffers = [np.packbits(is_filled, bitorder="little"), starts]
        return pa.Array.from_buffers(pa.string(), len(chunk), [*map(pa.py_buffer, buffers), data])

    return pa.chunked_array(map(masked, filter(len, cells.chunks)), pa.string())


def from_numpy(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """A vector of numbers or truth values, null where it is not `valid`."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(cells: Cells, null: float = np.nan) -> np.ndarray:
    """A copy of numbers or truth values, with `null` in place of nulls."""
    if pa.types.is_boolean(cells.type):
        return to_numpy(cells.cast(pa.uint8()), 0).view(bool)
    parts = [chunk for chunk in chunks(cells) if len(chunk)] or [pa.nulls(1, cells.type)]
    if parts[0].null_count or cells.null_count:
        filler = from_numpy(np.array([null])).cast(cells.type)[0]
        parts = [pc.coalesce(part, filler) for part in parts]
    return np.concatenate([np.from_dlpack(part) for part in parts])[: len(cells)]


def view_floats(cells: Cells) -> np.ndarray:
    """`to_numpy` for values that are only read, which may then need no copy."""
    parts = chunks(cells)
    return np.from_dlpack(parts[0]) if len(parts) == 1 and not cells.null_count else to_numpy(cells)


def utf8(chunk: pa.Array) -> pa.Buffer:
    """The bytes of an array of text, cell after cell."""
    _, offsets, data = chunk.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
    return data[start:stop]


def occurring(cells: Cells, needles: Iterable[str]) -> list[str]:
    """Those of the needles that the text holds. Far quicker than a search cell by cell."""
    wanted, found = {needle: needle.encode() for needle in needles}, set()
    for chunk in filter(len, chunks(cells)):
        data = utf8(chunk).to_pybytes()
        found |= {needle for needle, code in wanted.items() if code in data}
    return [needle for needle in wanted if needle in found]


def release_memory() -> None:
    """Arrow's pool keeps what it has freed, and NumPy cannot use that."""
    pa.default_memory_pool().release_unused()


def first_true(mask: Cells) -> int | None:
    found = to_numpy(mask)
    return int(found.argmax()) if found.any() else None


def sample(cells: Cells, size: int) -> list[str]:
    """Up to `size` cells that are not null, from all over the column."""
    cells = cells.drop_null()
    rows = np.linspace(0, len(cells) - 1, min(size, len(cells)), dtype=np.int64)
    return cells.take(from_numpy(rows)).to_pylist()
