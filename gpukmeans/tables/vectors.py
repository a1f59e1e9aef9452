"""Columns that hold a vector in each cell: lists, lists written as text, and Spark's vectors."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.tables import arrow
from gpukmeans.tables.table import Table

_ENTRY = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|\.\.\.)"
_LIST = re.compile(rf"{_ENTRY}(?: +{_ENTRY}){{2,}}", re.IGNORECASE)
_SPARSE = r"^\((?P<size>\d{1,9}), ?\[(?P<indices>[\d, ]*)\], ?\[(?P<values>[^\]]*)\]\)$"
"""How Spark prints a sparse vector."""
_WRAPPING = r"np\.float\d+|dtype=[\w.]+|array|tensor|[(){}\[\];,\s]"


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    is_fraction = types.is_floating(kind) or types.is_decimal(kind)
    return is_fraction or types.is_integer(kind) or types.is_boolean(kind)


def is_vector(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == ["type", "size", "indices", "values"]
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.FixedShapeTensorType
    return isinstance(kind, lists) and is_numeric(kind.value_type)


def is_written_vector(cell: str) -> bool:
    """Such as [1, 2, 3] or 0.1 0.2 0.3.

    A pair is rather a place or an interval, and bare whole numbers a date or a list of choices.
    """
    if re.match(_SPARSE, cell):
        return True
    if not (cell.startswith("[") or re.search(r"\.\d.*\.\d", cell[:200], re.DOTALL)):
        return False
    return bool(_LIST.fullmatch(re.sub(_WRAPPING, " ", cell).strip()))


def read_vectors(table: Table, column: int, cells: pa.ChunkedArray) -> np.ndarray | None:
    """(n, width), with NaN in a row without a vector. None for lists of any length, like tags."""
    if pa.types.is_struct(cells.type):
        parts = (pc.struct_field(cells, it) for it in ("size", "indices", "values"))
        return _from_spark(table, column, *parts)
    if is_text := pa.types.is_string(cells.type):
        if pc.any(pc.match_substring_regex(cells, _SPARSE)).as_py():
            return _from_spark(table, column, *_spark_parts(table, column, cells))
        cells = _split(cells)
    lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
    flat = pc.list_flatten(cells)
    if is_text:
        flat = _parse(table, column, flat, lengths)
    if not lengths.any():
        return None
    given = lengths[lengths > 0]
    width = np.partition(given, len(given) // 2)[len(given) // 2]
    if len(uneven := np.flatnonzero((lengths != width) & (lengths > 0))):
        is_mostly_even = 10 * len(uneven) < len(lengths) and width > 3
        if not (is_mostly_even or (pa.types.is_floating(flat.type) and not is_text)):
            return None
        message = f"a list of {lengths[uneven[0]]} numbers, where others have {width}."
        raise table.error(message, uneven[0], column)
    flat = flat if flat.type == pa.float32() else flat.cast(pa.float64(), safe=False)
    vectors = np.asarray(flat).reshape(-1, width)
    if len(vectors) == len(cells):
        return vectors
    values = np.full((len(cells), width), np.nan, vectors.dtype)
    values[lengths > 0] = vectors
    return values


def _split(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if arrow.occurring(cells, "(;"):  # the pattern is too slow to run on every column
        cells = pc.replace_substring_regex(cells, _WRAPPING, " ")
    cells = pc.replace_substring(pc.ascii_trim(cells, "[]{}, \r\n"), ",", " ")
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, ""), None, cells))


def _parse(table: Table, column: int, flat: pa.ChunkedArray, lengths: np.ndarray) -> pa.Array:
    try:
        return flat.cast(pa.float64())
    except pa.ArrowInvalid:
        pattern = "(?i)^" + _ENTRY.replace(r"|\.\.\.", "") + "$"
        entry = pc.index(pc.match_substring_regex(flat, pattern), False).as_py()
        word, row = flat[entry].as_py(), int(np.searchsorted(lengths.cumsum(), entry, "right"))
        cause = "the vector was cut short when it was saved" if word == "..." else "not a number"
        raise table.error(
            f"{word!r}: {cause}. Correct it, or pass --exclude.", row, column
        ) from None


def _spark_parts(table: Table, column: int, cells: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """The sizes, indices and values of vectors that Spark printed."""
    found = pc.extract_regex(cells, _SPARSE)
    sizes, indices, values = (pc.struct_field(found, it) for it in range(3))
    values = _split(pc.coalesce(values, cells))
    lengths = np.asarray(pc.list_value_length(values).fill_null(0))
    _parse(table, column, pc.list_flatten(values), lengths)  # names a bad cell
    numbers = pa.list_(pa.float64())
    return [sizes.cast(pa.int64()), _split(indices).cast(numbers), values.cast(numbers)]


def _from_spark(
    table: Table,
    column: int,
    sizes: pa.ChunkedArray,
    indices: pa.ChunkedArray,
    values: pa.ChunkedArray,
) -> np.ndarray | None:
    """A dense vector has only values. A sparse one has its size and their indices too."""
    is_sparse = np.asarray(sizes.is_valid())
    dense = read_vectors(table, column, pc.if_else(is_sparse, None, values))
    if not is_sparse.any():
        return dense
    widths = {*sizes.drop_null().unique().to_pylist(), *([] if dense is None else dense.shape[1:])}
    if len(widths) > 1:
        raise table.error(f"vectors of {min(widths)} and {max(widths)} numbers.", column=column)
    counts, given = (np.asarray(pc.list_value_length(it).fill_null(0)) for it in (indices, values))
    rows, places = np.repeat(np.arange(len(sizes)), counts), np.asarray(pc.list_flatten(indices))
    for row in [*np.flatnonzero(is_sparse & (counts != given)), *rows[places >= max(widths)]][:1]:
        raise table.error("a sparse vector's indices do not fit its size or values.", row, column)
    result = np.full((len(sizes), *widths), np.nan) if dense is None else np.array(dense)
    result[is_sparse] = 0
    result[rows, places.astype(np.intp)] = pc.list_flatten(values.filter(is_sparse))
    return result
