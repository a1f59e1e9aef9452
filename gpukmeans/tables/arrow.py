"""What Arrow has no single call for."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from gpukmeans.arrays import slabs

Cells: TypeAlias = pa.Array | pa.ChunkedArray

BLOCK_CELLS = 1 << 18


def blocks(n_rows: int, width: int) -> list[slice]:
    """Runs of rows that fit the cache, unless that makes them too short to pay."""
    return list(slabs(n_rows, max(BLOCK_CELLS // width, 1024)))


def utf8(chunk: pa.Array) -> pa.Buffer:
    """The bytes of an array of text, cell after cell."""
    places = starts(chunk)
    return chunk.buffers()[2][places[0] : places[-1]]


def starts(chunk: pa.Array) -> np.ndarray:
    """Where in its buffer each cell of text starts, and where the last one ends."""
    return np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)


def one_cell(data: pa.Buffer) -> pa.Array:
    """Bytes of any length, without a copy."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])


def is_utf8(data: bytes) -> bool:
    """Decoding them to find out would take up to four times their memory."""
    try:
        one_cell(pa.py_buffer(data)).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def occurring(cells: pa.ChunkedArray, needles: Iterable[str]) -> list[str]:
    """Those of the needles that the text holds. Far quicker than a search cell by cell."""
    wanted, found = {needle: needle.encode() for needle in needles}, set()
    for chunk in filter(len, cells.chunks):
        data = utf8(chunk).to_pybytes()
        found |= {needle for needle, code in wanted.items() if code in data}
    return [needle for needle in wanted if needle in found]


def holding(chunk: pa.Array, codes: list[int]) -> np.ndarray:
    """Whether each cell of text holds one of these bytes."""
    data, places = np.frombuffer(utf8(chunk), np.uint8), starts(chunk)
    found = np.flatnonzero(np.any([data == code for code in codes], axis=0)) + places[0]
    is_holding = np.zeros(len(chunk), bool)
    is_holding[np.searchsorted(places, found, "right") - 1] = True
    return is_holding


def null_if_empty(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """For text. Only a mask is made, where `if_else` would copy the bytes."""

    def masked(chunk: pa.Array) -> pa.Array:
        places = starts(chunk)
        if chunk.null_count or (is_filled := places[1:] > places[:-1]).all():
            return chunk
        buffers = np.packbits(is_filled, bitorder="little"), places, chunk.buffers()[2]
        return pa.Array.from_buffers(pa.string(), len(chunk), [*map(pa.py_buffer, buffers)])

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
        if mark == ",":
            part = pa.chunked_array(
                [replaced(it, b",", b".") for it in part.chunks if len(it)], pa.string()
            )
        return part.cast(pa.float64())

    return cast_or_none(cells, cast)


def replaced(chunk: pa.Array, old: bytes, new: bytes) -> pa.Array:
    """Text with one byte in place of another, at a tenth of the cost of `replace_substring`."""
    chunk = pa.concat_arrays([chunk]) if chunk.offset or starts(chunk)[0] else chunk
    data = np.frombuffer(utf8(chunk), np.uint8)
    data = data ^ ((data == ord(old)).view(np.uint8) * np.uint8(ord(old) ^ ord(new)))
    return pa.Array.from_buffers(
        pa.string(), len(chunk), [*chunk.buffers()[:2], pa.py_buffer(data)]
    )


def true_rows(mask: Cells) -> np.ndarray:
    return np.flatnonzero(mask.fill_null(False))


def sample(cells: Cells, size: int) -> list[str]:
    """Up to `size` cells that are not null, from all over the column."""
    cells = cells.drop_null() if cells.null_count else cells
    rows = np.linspace(0, len(cells) - 1, min(size, len(cells)), dtype=np.int64)
    return [cells[row].as_py() for row in rows.tolist()]  # `take` would join the chunks first
