"""A column's cells as values, read but not yet scaled."""

import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from gpukmeans.parallel import parallel_map
from gpukmeans.sources.checks import LARGEST_VALUE, LARGEST_WEIGHT
from gpukmeans.tables import arrow
from gpukmeans.tables.numbers import NO_ROWS, NumberReader, Numbers

CATEGORY_LIMIT = 1000


@dataclass(frozen=True)
class Column:
    """A column that gives one feature, or one for each category or each entry of a vector."""

    name: str
    kind: str
    """"number", "vector" or "category"."""
    width: int = 1
    unit: str = ""
    categories: list[str] | None = None
    missing_code: float | None = None
    """A number, such as -999, that stands for a missing value in this column alone."""

    def __str__(self) -> str:
        return self.name if self.kind == "number" else f"{self.name}[{self.width}]"

    @property
    def features(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category or '(missing)'}" for category in self.categories]
        if self.kind == "vector":
            return [f"{self.name}[{index}]" for index in range(self.width)]
        return [self.name]


class Values(NamedTuple):
    column: Column
    place: int
    """The column's index in the table."""
    data: np.ndarray
    """(n, width) numbers with NaN where missing, or (n,) categories' indices, -1 for a new one."""
    missing: np.ndarray = NO_ROWS
    """The rows that lack a number."""
    empty: np.ndarray = NO_ROWS
    """The rows that have no value at all."""

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        if self.column.kind == "category":
            return self.data[rows, None] == np.arange(self.column.width)
        return self.data[rows]


def is_in_range(data: np.ndarray) -> bool:
    """False if any value is missing, or too large."""
    return -LARGEST_VALUE <= float(data.min()) <= float(data.max()) <= LARGEST_VALUE


def number_values(
    reader: NumberReader, place: int, found: Numbers | None, code: float | None = None
) -> Values:
    table = reader.table
    found = reader.require(place, found)
    if found.mark:
        table.decimal_marks[table.names[place]] = found.mark
    data = found.values.reshape(len(table), -1)
    data = data if code is None else np.where(data == code, np.nan, data)
    kind = "vector" if found.values.ndim == 2 else "number"
    column = Column(table.names[place], kind, data.shape[1], found.unit, missing_code=code)
    if kind == "number" and not max(-found.low, found.high) > LARGEST_VALUE:
        rows = np.flatnonzero(np.isnan(data)) if found.n_missing or code is not None else NO_ROWS
        return Values(column, place, data, rows, rows)
    if is_in_range(data):
        return Values(column, place, data)

    def count_missing(rows: slice) -> np.ndarray:
        block = data[rows].astype(np.float64, copy=False)
        for row, entry in np.argwhere(np.abs(block) > LARGEST_VALUE)[:1]:
            what = f"{block[row, entry]:g}" + f" at index {entry}" * (kind == "vector")
            message = f"{what} is too large. Correct it, or call it missing with --na-values."
            raise table.error(message, rows.start + row, place)
        return np.isnan(block).sum(axis=1, dtype=np.int32)

    blocks = arrow.blocks(*data.shape)
    counts = np.concatenate(parallel_map(count_missing, blocks, 5 * data.size / len(blocks)))
    return Values(column, place, data, *map(np.flatnonzero, (counts, counts == column.width)))


def category_values(reader: NumberReader, place: int, known: list[str] | None = None) -> Values:
    """Spellings of one key are one category. So are the missing values."""
    table, cells = reader.table, reader.words(place)
    distinct = pc.unique(cells)
    words = reader.trimmed(distinct).to_pylist()
    spellings = [unicodedata.normalize("NFKC", word or "") for word in words]
    if known is None:
        first_spellings = {_key(word): word for word in reversed(spellings)}
        known = [first_spellings[key] for key in sorted(first_spellings)]
        if len(known) > CATEGORY_LIMIT:
            message = f"{len(known):,} categories are too many for --one-hot: the limit is "
            raise table.error(f"{message}{CATEGORY_LIMIT:,}.", column=place)
    positions = {_key(word): index for index, word in enumerate(known)}
    codes = np.array([positions.get(_key(word), -1) for word in spellings])
    found = pc.index_in(cells, value_set=distinct).to_numpy()
    column = Column(table.names[place], "category", len(known), categories=known)
    is_empty = np.array([not word for word in spellings])[found]
    return Values(column, place, codes[found], empty=np.flatnonzero(is_empty))


def weight_values(
    reader: NumberReader, place: int, found: Numbers | None, kept: np.ndarray | None
) -> np.ndarray:
    """The weights of the `kept` rows, or of all."""
    table, values = reader.table, number_values(reader, place, found)
    if values.column.kind == "vector":
        raise table.error("weights must be single numbers.", column=place)
    weights = values.data[:, 0] if kept is None else values.data[kept, 0]
    for row in np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))[:1]:
        row = row if kept is None else kept[row]
        message = f"a weight must be from 0 to {LARGEST_WEIGHT:g}, not "
        raise table.error(f"{message}{table.cell(row, place)!r}.", row, place)
    return weights


def _key(category: str) -> str:
    """pandas writes the code 1 as 1.0 once its column has a missing value."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", category.casefold())
