"""What Arrow has no single call for."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.arrays import slabs

Cells: TypeAlias = pa.Array | pa.ChunkedArray

BLOCK_CELLS = 1 << 18


def blocks(n_rows: int, width: int) -> list[slice]:
    """Runs of rows that fit the cache, unless that makes them too short to pay."""
    return list(slabs(n_rows, max(BLOCK_CELLS // width, 1024)))


def utf8(chunk: pa.Array) -> pa.Buffer:
    """The bytes of an array of text, cell after cell."""
    _, offsets, data = chunk.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
    return data[start:stop]


def occurring(cells: pa.ChunkedArray, needles: Iterable[str]) -> list[str]:
    """Those of the needles that the text holds. Far quicker than a search cell by cell."""
    wanted, found = {needle: needle.encode() for needle in needles}, set()
    for chunk in filter(len, cells.chunks):
        data = utf8(chunk).to_pybytes()
        found |= {needle for needle, code in wanted.items() if code in data}
    return [needle for needle in wanted if needle in found]


def null_if_empty(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """For text. Only a mask is made, where `if_else` would copy the bytes."""

    def masked(chunk: pa.Array) -> pa.Array:
        _, offsets, data = chunk.buffers()
        starts = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
        if chunk.null_count or (is_filled := starts[1:] > starts[:-1]).all():
            return chunk
        buffers = [np.packbits(is_filled, bitorder="little"), starts]
        return pa.Array.from_buffers(pa.string(), len(chunk), [*map(pa.py_buffer, buffers), data])

    return pa.chunked_array(map(masked, filter(len, cells.chunks)), pa.string())


def cast_or_none(
    cells: pa.ChunkedArray, cast: Callable[[pa.ChunkedArray], pa.ChunkedArray]
) -> pa.ChunkedArray | None:
    try:
        if len(cells) >= 1000:
            cast(cells[:100])  # failing on a whole chunk is slow
        return cast(cells)
    except pa.ArrowInvalid:
        return None


def decimals(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray | None:
    """Text as float64, if every cell is null or a bare number with this decimal mark."""

    def cast(part: pa.ChunkedArray) -> pa.ChunkedArray:
        return (pc.replace_substring(part, ",", ".") if mark == "," else part).cast(pa.float64())

    return cast_or_none(cells, cast)


def true_rows(mask: Cells) -> np.ndarray:
    return np.flatnonzero(mask.fill_null(False))


def sample(cells: Cells, size: int) -> list[str]:
    """Up to `size` cells that are not null, from all over the column."""
    cells = cells.drop_null()
    rows = np.linspace(0, len(cells) - 1, min(size, len(cells)), dtype=np.int64)
    return cells.take(rows).to_pylist()
