"""The column plan: which columns are features, and how they are filled and scaled.

The guesses are made on a sample that does not depend on how the rows are split. A pass then finds
the rows that would have changed them, and further passes make the medians and scales exact.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpukmeans.batch.chunk import TableChunk
from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.statistics import StreamedColumns
from gpukmeans.batch.survey import Survey, survey_rows, used_columns
from gpukmeans.batch.transformer import Transformer
from gpukmeans.tables.columns import Decision
from gpukmeans.tables.features import fit_features, median_rows, sample_scaler, scaling_method
from gpukmeans.tables.missing import MissingCounts
from gpukmeans.tables.options import FeatureOptions, ReadOptions
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.sampling import FEWEST_ROWS, sample_rows
from gpukmeans.tables.scaling import Scaler
from gpukmeans.tables.table import Table
from gpukmeans.tables.values import Values

_SAMPLE_CELLS = 1 << 21


@dataclass
class Plan:
    sample: Features
    """Its preprocessor, decisions and counts of missing values are those of all rows."""
    indices: np.ndarray | None
    """The rows of the sample. None if it has all."""
    n_rows: int
    transformer: Transformer
    is_checked: bool = True
    """Whether all rows were searched for missing values."""

    @property
    def is_ready(self) -> bool:
        """Whether the features are one column of vectors, just as they are stored."""
        sample, missing = self.sample, self.sample.missing
        return sample.X is sample.values[0].data and not (missing.by_column or missing.left_out)

    def sample_of(self, size: int) -> Features:
        """The features of the same few rows, however many the sample has."""
        return self.sample.of_rows(_places(self.indices, sample_rows(self.n_rows, size)))


def plan_table(table: Table, reading: ReadOptions, options: FeatureOptions) -> Plan:
    features = fit_features(table, reading, options)
    features.drop_numbers()
    return Plan(features, None, len(table), Transformer(features.preprocessor, reading))


def plan_dataset(
    data: Dataset, reading: ReadOptions, options: FeatureOptions, hopes: bool = False
) -> Plan:
    """If it `hopes`, vectors that need no scaling get no pass, on the bet that none has a NaN."""
    indices = sample_indices(data)
    plan = _guess(data, indices, reading, options)
    is_bare = plan.is_ready and options.scale in ("auto", "none") and not options.weights
    if hopes and is_bare and plan.indices is not None:
        plan.is_checked, survey = False, Survey(MissingCounts(), {}, {}, {}, {})
    else:
        survey = survey_rows(data, plan.sample, plan.transformer)
    if plan.indices is None:
        return plan
    surprises, ids = survey.surprises(plan.sample), {} if options.columns else survey.ids()
    if surprises or ids:
        options = replace(options, exclude=[*options.exclude, *ids])
        plan = _guess(data, np.union1d(indices, np.array(surprises, int)), reading, options)
        survey = survey_rows(data, plan.sample, plan.transformer)

    sample, scaler = plan.sample, _scaler(data, plan, survey.missing, options)
    preprocessor = replace(sample.preprocessor, scaler=scaler)
    decisions = [
        Decision(it.name, "ID", ids[it.name])
        if it.name in ids
        else replace(it, n_missing=survey.lacking.get(it.name, 0))
        for it in sample.decisions
    ]
    X = preprocessor.assemble(sample.values, sample.kept)
    plan.sample = replace(
        sample, preprocessor=preprocessor, X=X, missing=survey.missing, decisions=decisions
    )
    plan.transformer = plan.transformer._replace(preprocessor=preprocessor)
    return plan


def sample_indices(data: Dataset) -> np.ndarray:
    cells = max(shard.row_cells for shard in data.shards)
    return sample_rows(data.n_rows, max(_SAMPLE_CELLS // cells, FEWEST_ROWS))


def _guess(
    data: Dataset, indices: np.ndarray, reading: ReadOptions, options: FeatureOptions
) -> Plan:
    table, is_all = data.take(indices), len(indices) == data.n_rows
    sample = fit_features(table, reading if is_all else replace(reading, skip_footer=0), options)
    data.layout.decimal_marks = table.decimal_marks
    columns = data.require(used_columns(sample))
    transformer = Transformer(sample.preprocessor, reading, options.weights, columns)
    return Plan(sample, None if is_all else indices, data.n_rows, transformer)


def _scaler(data: Dataset, plan: Plan, missing: MissingCounts, options: FeatureOptions) -> Scaler:
    sample, scalers, by_method = plan.sample, [], defaultdict(list)
    for index, it in enumerate(sample.values):
        scalers.append(Scaler.identity(it.column.width))
        if (method := scaling_method(it.column, options)) is None:
            continue
        if (rows := median_rows(it.column, options, missing, plan.n_rows)) is None:
            by_method[method].append(index)
        else:
            scalers[index] = sample_scaler(it.data[_places(plan.indices, rows)])

    for method, chosen in by_method.items():

        def scan(
            function: Callable[[np.ndarray], Any], chosen: list[int] = chosen
        ) -> Iterator[Any]:
            task = partial(_on_columns, function, plan.transformer, chosen)
            return data.scan(task, data.chunks(), plan.transformer.columns)

        joint = Scaler.of(
            StreamedColumns(scan, _columns(sample.values, chosen, sample.kept)), method
        )
        ends = np.cumsum([sample.values[index].column.width for index in chosen])
        for index, *fields in zip(chosen, *(np.split(it, ends[:-1]) for it in joint), strict=True):
            scalers[index] = Scaler(*fields)
    return Scaler.join(scalers)


def _on_columns(
    function: Callable[[np.ndarray], Any],
    transformer: Transformer,
    chosen: list[int],
    _: TableChunk,
    table: Table,
) -> Any:
    values, kept, _missing = transformer.extract(table)
    return function(_columns(values, chosen, kept))


def _columns(values: list[Values], chosen: list[int], kept: np.ndarray | None) -> np.ndarray:
    """(width, rows)"""
    parts = [values[index].data[slice(None) if kept is None else kept].T for index in chosen]
    return np.ascontiguousarray(np.concatenate(parts, dtype=np.float64))


def _places(indices: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    return rows if indices is None else np.searchsorted(indices, rows)
