"""The column plan: which columns are features, and how they are filled and scaled.

The guesses are made on a sample that does not depend on how the rows are split. A pass then finds
the rows that would have changed them, and further passes make the medians and scales exact.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from gpukmeans.batch.dataset import Dataset, TableChunk
from gpukmeans.batch.shard import Columns
from gpukmeans.batch.statistics import StreamedColumns
from gpukmeans.tables.features import fit_features, median_rows, sample_scaler, scaling_method
from gpukmeans.tables.missing import MissingCounts, find_code, select_rows
from gpukmeans.tables.numbers import NumberReader
from gpukmeans.tables.options import FeatureOptions, ReadOptions
from gpukmeans.tables.preprocessor import Features, Preprocessor
from gpukmeans.tables.sampling import FEWEST_ROWS, sample_rows
from gpukmeans.tables.scaling import Scaler
from gpukmeans.tables.table import Table
from gpukmeans.tables.totals import refuse_totals
from gpukmeans.tables.values import CATEGORY_LIMIT, Values, weight_values

_SAMPLE_CELLS = 1 << 21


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
    return Plan(features, None, len(table), Transformer(features.preprocessor, reading))


def plan_dataset(
    data: Dataset, reading: ReadOptions, options: FeatureOptions, hopes: bool = False
) -> Plan:
    """If it `hopes`, vectors that need no scaling get no pass, on the bet that none has a NaN."""
    indices = sample_indices(data)
    plan = _guess(data, indices, reading, options)
    is_bare = plan.is_ready and options.scale in ("auto", "none") and not options.weights
    if hopes and is_bare and plan.indices is not None:
        plan.is_checked, survey = False, _Survey(MissingCounts(), {}, {}, {})
    else:
        survey = _survey_all(data, plan)
    if plan.indices is None:
        return plan
    if surprises := survey.surprises(plan.sample):
        plan = _guess(data, np.union1d(indices, surprises), reading, options)
        survey = _survey_all(data, plan)

    sample, scaler = plan.sample, _scaler(data, plan, survey.missing, options)
    preprocessor = replace(sample.preprocessor, scaler=scaler)
    decisions = [replace(it, n_missing=survey.lacking.get(it.name, 0)) for it in sample.decisions]
    X = preprocessor.assemble(sample.values, sample.kept)
    plan.sample = replace(
        sample, preprocessor=preprocessor, X=X, missing=survey.missing, decisions=decisions
    )
    plan.transformer = plan.transformer._replace(preprocessor=preprocessor)
    return plan


def sample_indices(data: Dataset) -> np.ndarray:
    cells = max(shard.row_cells for shard in data.shards)
    return sample_rows(data.n_rows, max(_SAMPLE_CELLS // cells, FEWEST_ROWS))


@dataclass
class _Survey:
    """What a pass finds in the rows, each fact with the first row that shows it."""

    missing: MissingCounts
    lacking: dict[str, int]
    """For each column, the rows that lack a number, whether they are clustered or not."""
    words: dict[str, dict[str, int]]
    """Of the columns that are categories, or that seem constant."""
    extremes: dict[str, dict[float, int]]
    """The two lowest and highest of each column of numbers, which tell a code such as -999."""

    def __add__(self, later: "_Survey") -> "_Survey":
        words = {name: later.words[name] | it for name, it in self.words.items()}
        extremes = {name: later.extremes[name] | it for name, it in self.extremes.items()}
        return _Survey(
            self.missing + later.missing,
            {name: count + later.lacking[name] for name, count in self.lacking.items()},
            {name: _least(it, it.__getitem__, 2 * CATEGORY_LIMIT) for name, it in words.items()},
            {
                name: _least(it, float, 2) | _least(it, np.negative, 2)
                for name, it in extremes.items()
            },
        )

    def surprises(self, sample: Features) -> list[int]:
        """The rows with which the sample would have led to other guesses."""
        rows = []
        for name, words in self.words.items():
            known = _first_rows(sample.table, name, 0)
            rows += [row for word, row in words.items() if word not in known]
        for values in sample.values:
            if extremes := self.extremes.get(values.column.name):
                code = values.column.missing_code
                numbers = np.concatenate([values.data[:, 0], [*extremes, code or np.nan]])
                rows += extremes.values() if find_code(numbers) != code else []
        return rows


def _least(rows: dict[Any, int], key: Callable[[Any], Any], count: int) -> dict[Any, int]:
    return {it: rows[it] for it in sorted(rows, key=key)[:count]}


def _guess(
    data: Dataset, indices: np.ndarray, reading: ReadOptions, options: FeatureOptions
) -> Plan:
    table, is_all = data.take(indices), len(indices) == data.n_rows
    sample = fit_features(table, reading if is_all else replace(reading, skip_footer=0), options)
    data.layout.decimal_marks = table.decimal_marks
    columns = data.require(_used(sample))
    transformer = Transformer(sample.preprocessor, reading, options.weights, columns)
    return Plan(sample, None if is_all else indices, data.n_rows, transformer)


def _used(sample: Features) -> list[int]:
    return [at for at, it in enumerate(sample.decisions) if it.is_feature or it.role == "weights"]


def _survey_all(data: Dataset, plan: Plan) -> _Survey:
    sample = plan.sample
    watched = [at for at, it in enumerate(sample.decisions) if it.role in ("category", "constant")]
    task = partial(_survey, plan.transformer, [sample.table.names[at] for at in watched])
    surveys = data.scan(task, data.chunks(), data.stored_names([*_used(sample), *watched]))
    return sum(surveys, next(surveys))


def _survey(
    transformer: Transformer, watched: list[str], chunk: TableChunk, table: Table
) -> _Survey:
    values, _, missing = transformer.extract(table)
    transformer.refuse_totals(table, values)
    numbers, first = [it for it in values if it.column.kind == "number"], chunk.span.start
    return _Survey(
        missing,
        {it.column.name: len(it.missing) for it in values},
        {name: _first_rows(table, name, first) for name in watched},
        {it.column.name: _extremes(it.data[:, 0], first) for it in numbers},
    )


def _first_rows(table: Table, name: str, first_row: int) -> dict[str, int]:
    words = NumberReader(table, ReadOptions()).words(table.find(name)).fill_null("")
    coded = pc.dictionary_encode(words.combine_chunks())
    # Codes are given out in order of appearance, so their running maximum steps at each new one.
    newest = np.maximum.accumulate(np.asarray(coded.indices))
    distinct = coded.dictionary[: 2 * CATEGORY_LIMIT].to_pylist()
    rows = first_row + np.searchsorted(newest, np.arange(len(distinct)))
    return dict(zip(distinct, rows.tolist(), strict=True))


def _extremes(values: np.ndarray, first_row: int) -> dict[float, int]:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    inner = np.where((low < values) & (values < high), values, np.nan)
    found = {low, high, np.fmin.reduce(inner), np.fmax.reduce(inner)}
    return {float(it): first_row + int(np.argmax(values == it)) for it in found if it == it}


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
