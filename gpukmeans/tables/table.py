"""A table as it was read, and how to find its columns and point at its cells."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpukmeans.lazy import cached_property
from gpukmeans.tables.wording import listing

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


class Dialect(NamedTuple):
    """How the rows are written back as text."""

    delimiter: str = ","
    encoding: str = "utf-8"
    bom: bool = False
    line_end: str = "\n"
    fields: int = 0
    """In a line, with any empty ones at its end."""


@dataclass
class Table:
    source: str
    """What messages call it."""
    data: pa.Table | np.ndarray
    """The rows, unchanged. From CSV and xlsx every cell is text. An array is one vector column."""
    path: Path | None = None
    dialect: Dialect = field(default_factory=Dialect)
    suffix: str = ".parquet"
    """The format that suits its labelled rows."""
    decimal_marks: dict[str, str] = field(default_factory=dict)
    """By column name, those that are settled. Reading a column obeys it, and adds to it."""
    plain_columns: dict[int, str] = field(default_factory=dict)
    """The decimal mark of those that hold only plain numbers, which spell no formula."""
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    notes: list[str] = field(default_factory=list)
    """Every guess made and every line left out."""
    folder_columns: frozenset[str] = frozenset()
    """Those that come from the names of the shards' folders."""

    def __len__(self) -> int:
        return len(self.data)

    @property
    def has_lines(self) -> bool:
        """Whether it was read as lines of text, among which its header had to be found."""
        return self.suffix in (".csv", ".tsv")

    @cached_property
    def names(self) -> list[str]:
        """The header without stray spaces, blanks or repeats."""
        if isinstance(self.data, np.ndarray):
            return ["array"]
        names, seen = [], Counter[str]()
        for index, given in enumerate(self.data.column_names):
            if given.endswith('"'):
                given = re.sub(r'^\s+"(.*)"$', r"\1", given)
            name = " ".join(unicodedata.normalize("NFC", given).split()) or placeholder(index)
            while seen[name]:
                seen[name] += 1
                name = f"{name} ({seen[name]})"
            seen[name] += 1
            names.append(name)
        return names

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            groups.setdefault(_fold(name), []).append(index)
        return groups

    def find(self, name: str) -> int:
        """The column of this name, or the only one that differs in case, spaces or underscores."""
        if name in self._indices:
            return self._indices[name]
        if len(alike := self._folded.get(_fold(name), [])) == 1:
            return alike[0]
        close = difflib.get_close_matches(name, self.names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {listing(self.names)}."
        raise self.error(f"there is no column {name!r}. {hint}")

    def find_all(self, entries: Iterable[str]) -> list[int]:
        """Columns by name. An entry that is no column's name is a list with commas."""
        lists = ([entry] if _fold(entry) in self._folded else entry.split(",") for entry in entries)
        return [self.find(name.strip()) for names in lists for name in names if name.strip()]

    @cached_property
    def index_names(self) -> list[object]:
        """The columns that pandas made of a data frame's index."""
        assert isinstance(self.data, pa.Table)
        return (self.data.schema.pandas_metadata or {}).get("index_columns", [])

    def holds_text(self, column: int) -> bool:
        if isinstance(self.data, np.ndarray):
            return False
        kind = self.data.field(column).type
        return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _TEXT_TYPES

    def cells(self, column: int) -> pa.ChunkedArray:
        """A column, with each of Arrow's kinds of text as the plain one."""
        assert isinstance(self.data, pa.Table)
        cells = self.data.column(column)
        if pa.types.is_string(kind := cells.type) or pa.types.is_floating(kind):
            return cells
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if isinstance(cells.type, pa.FixedShapeTensorType):
            cells = cells.cast(cells.type.storage_type)
        is_other_text = cells.type in _TEXT_TYPES[1:]
        return cells.cast(pa.string()) if is_other_text else cells

    def cell(self, row: int, column: int) -> str:
        assert isinstance(self.data, pa.Table)
        value = self.data.column(column)[row]
        return (value if value.type == pa.string() else value.cast(pa.string())).as_py() or ""

    def row_name(self, row: int) -> str:
        """For describing many rows. Finding a line can mean reading the text again."""
        return f"row {row + 1}" if self.path and self.has_lines else self.locate(row)

    def place(self, row: int | None = None, column: int | None = None) -> str:
        parts = [self.source]
        if row is not None:
            parts.append(self.locate(int(row)))
        if column is not None and isinstance(self.data, pa.Table):
            parts.append(f"column {self.names[column]!r}")
        return ", ".join(parts)

    def error(self, message: str, row: int | None = None, column: int | None = None) -> ValueError:
        return ValueError(f"{self.place(row, column)}: {message}")


def placeholder(index: int) -> str:
    return f"column {index + 1}"


def _fold(name: str) -> str:
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())
