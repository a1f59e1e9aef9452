"""Turning a chunk into features."""

from typing import NamedTuple

import numpy as np

from gpukmeans.batch.shard import Columns
from gpukmeans.tables.missing import MissingCounts, select_rows
from gpukmeans.tables.numbers import NumberReader
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.preprocessor import Features, Preprocessor
from gpukmeans.tables.table import Table
from gpukmeans.tables.totals import refuse_totals
from gpukmeans.tables.values import Values, weight_values


class Transformer(NamedTuple):
    """All that a worker needs to turn a chunk into features."""

    preprocessor: Preprocessor
    reading: ReadOptions
    weights: str | None = None
    columns: Columns = None

    def __call__(self, table: Table) -> Features:
        features = self.preprocessor.transform(table, self.reading)
        if self.weights is not None:
            reader, place = NumberReader(table, self.reading), table.find(self.weights)
            features.weights = weight_values(reader, place, reader.read(place), features.kept)
        return features

    def extract(self, table: Table) -> tuple[list[Values], np.ndarray | None, MissingCounts]:
        values = self.preprocessor.extract(table, self.reading)[0]
        return values, *select_rows(table, values, self.preprocessor.missing)

    def refuse_totals(self, table: Table, values: list[Values]) -> None:
        if table.has_lines:
            numbers = [it.data[:, 0] for it in values if it.column.kind == "number"]
            refuse_totals(table, numbers, self.reading.skip_footer)
