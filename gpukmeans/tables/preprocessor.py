"""What turns a table's cells into features: learnt once, saved, and applied to any rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.lazy import cached_property
from gpukmeans.parallel import parallel_map
from gpukmeans.sources.checks import LARGEST_VALUE
from gpukmeans.tables import arrow
from gpukmeans.tables.columns import Decision
from gpukmeans.tables.missing import MissingCounts, select_rows
from gpukmeans.tables.numbers import NumberReader, Numbers
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.scaling import Scaler, standardize_rows
from gpukmeans.tables.table import Table
from gpukmeans.tables.values import Column, Values, category_values, is_in_range, number_values
from gpukmeans.tables.vectors import is_vector
from gpukmeans.tables.wording import counted


@dataclass
class Features:
    """A table's rows as they are clustered."""

    table: Table
    preprocessor: "Preprocessor"
    values: list[Values]
    """What X was made of, for all rows of the table."""
    X: np.ndarray
    kept: np.ndarray | None
    """The table's rows that X holds. None if it holds all."""
    missing: MissingCounts
    reading_notes: list[str]
    decisions: list[Decision] = field(default_factory=list)
    weights: np.ndarray | None = None

    @property
    def notes(self) -> list[str]:
        return [*self.reading_notes, *self.missing.notes(self.preprocessor.missing)]

    def sample(self, size: int, seed: int) -> np.ndarray:
        """Sorted indices of up to `size` rows of X, drawn evenly."""
        if (n := len(self.X)) <= size:
            return np.arange(n)
        return np.sort(np.random.default_rng(seed).choice(n, size, replace=False))

    def of_rows(self, places: np.ndarray) -> "Features":
        """Only for these ascending rows of the table."""
        if len(places) == len(self.table):
            return self
        rows = places if self.kept is None else np.flatnonzero(np.isin(self.kept, places))
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, X=self.X[rows], kept=self.in_table(rows), weights=weights)

    def drop_numbers(self) -> None:
        """Free the unscaled numbers, which take as much memory as X, if X can stand in for them."""
        if self.preprocessor.is_linear:
            none = np.empty((0, 1))
            self.values = [
                it._replace(data=none) if it.column.kind == "number" else it for it in self.values
            ]
            pa.default_memory_pool().release_unused()

    def in_table(self, rows: Any) -> Any:
        """The table's rows for these rows of X."""
        return rows if self.kept is None else self.kept[rows]

    def spread(self, values: np.ndarray, absent: float) -> np.ndarray:
        """A value for each row of X as one for each row of the table."""
        if self.kept is None:
            return values
        result = np.full(len(self.table), absent, values.dtype)
        result[self.kept] = values
        return result


@dataclass(frozen=True)
class Preprocessor:
    """A row's features depend on that row alone, so a table may be transformed in any pieces."""

    columns: list[Column]
    scaler: Scaler
    missing: str = "refuse"
    na_values: list[str] = field(default_factory=list)
    unnamed_width: int | None = None
    """The number of columns, if they had no names and so are matched by position."""
    scales_rows: bool = False
    """Whether each row's numbers become their own z-scores, before the scaler."""

    @property
    def features(self) -> list[str]:
        return [name for column in self.columns for name in column.features]

    @property
    def is_linear(self) -> bool:
        """Whether each feature is its column's value, shifted and stretched."""
        return not (self.scales_rows or self.scaler.log.any())

    def transform(self, table: Table, reading: ReadOptions) -> Features:
        """The features of another table, whose columns are found by name."""
        values, notes = self.extract(table, reading)
        kept, missing = select_rows(table, values, self.missing)
        for it in values:
            if it.column.kind == "category" and (new := int(np.sum(it.data < 0))):
                missing.unknown[it.column.name] = new
        X = self.assemble(values, kept)
        return Features(table, self, values, X, kept, missing, [*table.notes, *notes])

    def transform_plain(self, frame: Any) -> np.ndarray | None:
        """The same X from a pandas frame of numbers that all get a cluster, or else None.

        Converting a frame column by column takes several times as long as labelling it.
        """
        names = self._plain_names
        if not (names and hasattr(frame, "iloc") and frame.ndim == 2 and len(frame)):
            return None
        if (given := frame.columns.tolist()) != names:
            places = {name: at for at, name in enumerate(given)}
            if self.unnamed_width or len(places) < len(given) or not places.keys() >= {*names}:
                return None
            frame = frame.take([places[name] for name in names], axis=1)
        kinds = {*frame.dtypes.tolist()}
        if not all(it.kind in "fiub" for it in kinds):
            return None
        data = frame.to_numpy(np.float32 if kinds == {np.dtype("f4")} else float, na_value=np.nan)
        X, blocks = np.empty(data.shape), arrow.blocks(len(data), 4 * len(names))

        def fill(rows: slice) -> bool:
            block = X[rows]
            block[...] = data[rows]
            if has_missing := not is_in_range(block):
                is_blank = np.isnan(block).all(axis=1)
                if self.missing != "median" or is_blank.any() or (abs(block) > LARGEST_VALUE).any():
                    return False
            self._scale(block, has_missing)
            return True

        return X if all(parallel_map(fill, blocks, 6 * X.size / len(blocks))) else None

    @cached_property
    def _plain_names(self) -> list[str]:
        """The columns' names if all are plain numbers, and else none."""
        is_plain = all(it == Column(it.name, "number") for it in self.columns)
        return [it.name for it in self.columns] if is_plain and not self.na_values else []

    def extract(self, table: Table, reading: ReadOptions) -> tuple[list[Values], list[str]]:
        """Each column's unscaled values, and notes on how they differ from the fit's."""
        if self.na_values:
            reading = replace(reading, na_values=[*self.na_values, *reading.na_values])
        reader, (places, notes) = NumberReader(table, reading), self._places(table)
        wanted = list(zip(places, self.columns, strict=True))
        numbers = reader.read_all(place for place, it in wanted if it.kind != "category")
        values = []
        for place, column in wanted:
            if column.kind == "category":
                values.append(category_values(reader, place, column.categories))
                continue
            found = numbers[place]
            if column.width > 1 and not _has_values(table, place, found):
                found = Numbers(np.full((len(table), column.width), np.nan))
            values.append(number_values(reader, place, found, column.missing_code))
            width, unit = values[-1].column.width, values[-1].column.unit
            if width != column.width:
                message = f"{counted(width, 'value')} a row; the model has {column.width}."
                raise table.error(message, column=place)
            if unit != column.unit and len(values[-1].missing) < len(table):
                units = f"in {unit or 'no unit'}, the model's in {column.unit or 'no unit'}."
                # A workbook stores 12% as 0.12.
                if (unit and column.unit) or "%" in (unit, column.unit):
                    raise table.error(f"its numbers are {units}", column=place)
                notes.append(f"{column.name}: the numbers are {units}")
        return values, notes

    def assemble(self, values: list[Values], kept: np.ndarray | None) -> np.ndarray:
        """The features of the `kept` rows, or of all. Vectors that are ready are not copied."""
        first, has_missing = values[0], any(len(it.missing) for it in values)
        is_ready = len(values) == 1 and first.column.kind == "vector" and not has_missing
        if is_ready and self.scaler.is_identity and not self.scales_rows:
            return first.data
        X = np.empty((len(first.data if kept is None else kept), len(self.scaler.fill)))

        def fill(rows: slice) -> None:
            parts = [it.block(rows if kept is None else kept[rows]).T for it in values]
            # Scaled as columns, where each is contiguous; transposed once, inside the cache.
            X[rows] = self._scale(np.concatenate(parts, dtype=np.float64).T, has_missing)

        parallel_map(fill, blocks := arrow.blocks(*X.shape), 10 * X.size / max(len(blocks), 1))
        return X

    def _scale(self, block: np.ndarray, has_missing: bool) -> np.ndarray:
        """In place."""
        if self.scales_rows:
            is_number = [it.kind != "category" for it in self.columns for _ in range(it.width)]
            block[:, is_number] = standardize_rows(block[:, is_number])
        return self.scaler.apply(block, has_missing)

    def _places(self, table: Table) -> tuple[list[int], list[str]]:
        if self.unnamed_width not in (None, len(table.names)):
            raise table.error(
                f"it has {counted(len(table.names), 'column')}. The model's had no names, so they "
                f"are matched by position, and it needs {self.unnamed_width}."
            )
        first = self.columns[0]
        is_lone_vector = len(self.columns) == 1 and first.kind == "vector"
        if isinstance(table.data, np.ndarray):
            if not is_lone_vector:
                raise table.error("the model needs named columns: give it a file or a data frame.")
            return [0], []
        if not (is_lone_vector and first.name == "array" and "array" not in table.names):
            return [table.find(it.name) for it in self.columns], []
        found = [at for at, kind in enumerate(table.data.schema.types) if is_vector(kind)]
        if len(found) != 1:
            raise table.error(
                f"the model was fitted on an array of {counted(first.width, 'column')} without "
                "names. Give it a .npy file, or a table with exactly one list column."
            )
        return found, [f"The model's columns have no names: used {table.names[found[0]]}."]

    def to_dict(self) -> dict[str, Any]:
        """As a model file holds it."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        columns, scaler = map(vars, fields.pop("columns")), fields.pop("scaler")
        return {"ingredients": list(columns), "scaling": scaler._asdict(), **fields}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Preprocessor":
        fields = dict(saved)
        columns = [Column(**column) for column in fields.pop("ingredients")]
        scaler, shape = Scaler(**fields.pop("scaling")), (sum(it.width for it in columns),)
        is_sound = all(part.shape == shape and np.isfinite(part).all() for part in scaler)
        if not (is_sound and scaler.log.dtype == bool and (scaler.scale > 0).all()):
            raise ValueError("its scaling does not fit its columns")
        return cls(columns, scaler, **fields)


def _has_values(table: Table, place: int, found: Numbers | None) -> bool:
    """False for a piece of a table in which no cell shows that the column holds vectors."""
    if found is None:
        return table.cells(place).null_count < len(table)
    return found.values.ndim == 2 or not np.isnan(found.values).all()
