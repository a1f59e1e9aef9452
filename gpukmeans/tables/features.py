"""Learning from a table which columns are features, and their medians and scales."""

from itertools import groupby

import numpy as np

from gpukmeans.parallel import parallel_map
from gpukmeans.tables import columns
from gpukmeans.tables.missing import MissingCounts, find_code, select_rows
from gpukmeans.tables.numbers import GROUP_CELLS, NumberReader, stacked
from gpukmeans.tables.options import FeatureOptions, ReadOptions
from gpukmeans.tables.preprocessor import Features, Preprocessor
from gpukmeans.tables.sampling import FEWEST_ROWS, sample_rows
from gpukmeans.tables.scaling import Scaler
from gpukmeans.tables.table import Table, placeholder
from gpukmeans.tables.totals import refuse_totals
from gpukmeans.tables.values import Column, Values, category_values, number_values, weight_values
from gpukmeans.tables.wording import counted

_MEDIAN_CELLS = 1 << 20
_METHODS = {"none": "not scaled", "rows": "z-score within each row"}


def fit_features(table: Table, reading: ReadOptions, options: FeatureOptions) -> Features:
    """The table's features, with the preprocessor that makes them and the reasons for it."""
    reader = NumberReader(table, reading)
    numbers = reader.read_all(columns.candidates(table, options))
    singles = [it.values for it in numbers.values() if it and it.values.ndim == 1]
    refuse_totals(table, singles, reading.skip_footer)
    decisions = columns.decide(reader, numbers, options)

    values, notes = [], list(table.notes)
    for place, decision in enumerate(decisions):
        if decision.role == "category":
            values.append(category_values(reader, place))
        elif decision.is_feature:
            found = reader.require(place, numbers[place])
            guesses = decision.role == "number" and "" not in reading.na_values
            code = find_code(found.values, found.low, found.high) if guesses else None
            if code is not None:
                notes.append(
                    f"{decision.name}: took {code:.0f} for a missing value, as it is far from the "
                    "others. --na-values '' keeps it."
                )
            values.append(number_values(reader, place, found, code))
    kept, missing = select_rows(table, values, options.missing)
    _check(table, values, kept, reading, options)

    def fit_scaler(group: list[Values]) -> Scaler:
        first = group[0]
        if (method := scaling_method(first.column, options)) is None:
            return Scaler.identity(sum(it.column.width for it in group))
        if (rows := median_rows(first.column, options, missing, len(table))) is not None:
            return sample_scaler(first.data[rows])
        parts = [it.data if kept is None else it.data[kept] for it in group]
        for it, data in zip(group, parts, strict=True):
            if len(it.missing) >= len(data) and np.isnan(data).all(axis=0).any():
                raise table.error("no value is there to fill the missing ones.", column=it.place)
        joint = stacked([it[:, 0] for it in parts]).T if len(parts) > 1 else parts[0]
        return Scaler.fit(joint, method)

    # Short columns of numbers are scaled many at a time.
    each = max(GROUP_CELLS // len(table), 1)
    runs = groupby(
        values, lambda it: (it.place // each, it.column.kind == "number" or it.column.name)
    )
    groups = [list(run) for _, run in runs]
    is_unnamed = all(name == placeholder(index) for index, name in enumerate(table.names))
    preprocessor = Preprocessor(
        [it.column for it in values],
        Scaler.join(parallel_map(fit_scaler, groups, 40 * len(table) * len(values) / len(groups))),
        options.missing,
        list(reading.na_values),
        len(table.names) if is_unnamed else None,
        options.scale == "rows",
    )
    for it in values:
        has_comma = table.decimal_marks.get(it.column.name) == ","
        reason = _describe(
            it.column, scaling_method(it.column, options) or options.scale, has_comma
        )
        decisions[it.place] = columns.Decision(
            it.column.name, it.column.kind, reason, len(it.missing)
        )
    X = preprocessor.assemble(values, kept)
    features = Features(table, preprocessor, values, X, kept, missing, notes, decisions)
    if options.weights is not None:
        place = table.find(options.weights)
        features.weights = weight_values(reader, place, numbers[place], kept)
        if not features.weights.any():
            raise table.error("every weight is zero.", column=place)
    return features


def scaling_method(column: Column, options: FeatureOptions) -> str | None:
    """None for a column that has no median and no scale."""
    if column.kind == "category" or options.scale == "rows":
        return None
    if options.scale != "auto":
        return options.scale
    return "none" if column.kind == "vector" else "z-score"


def median_rows(
    column: Column, options: FeatureOptions, missing: MissingCounts, n_rows: int
) -> np.ndarray | None:
    """The rows that give the medians of a vector that is neither scaled nor filled, or else None.

    Such medians serve only later tables, and are not worth sorting all rows for.
    """
    is_filled = options.missing == "median" and missing.by_column[column.name]
    if column.kind != "vector" or scaling_method(column, options) != "none" or is_filled:
        return None
    return sample_rows(n_rows, min(max(_MEDIAN_CELLS // column.width, 100), FEWEST_ROWS))


def sample_scaler(values: np.ndarray) -> Scaler:
    """For the values in `median_rows`, which might all be missing."""
    scaler = Scaler.fit(values, "none")
    return scaler._replace(fill=np.nan_to_num(scaler.fill))


def _check(
    table: Table,
    values: list[Values],
    kept: np.ndarray | None,
    reading: ReadOptions,
    options: FeatureOptions,
) -> None:
    if kept is not None and not len(kept):
        raise table.error("every row has a missing value, so none is left to cluster.")
    one_hot = sum(it.column.width for it in values if it.column.kind == "category")
    if options.scale == "rows" and sum(it.column.width for it in values) - one_hot < 3:
        raise table.error("--scale rows needs at least 3 numbers in a row.")
    # One-hot features can be hundreds of times the size of the file.
    if (size := 8 * one_hot * len(table) / 1e9) > reading.max_gigabytes:
        raise table.error(
            f"--one-hot needs {size:.3g} GB. If that is there, raise --max-gigabytes."
        )


def _describe(column: Column, method: str, has_comma: bool) -> str:
    if column.kind == "category":
        return f"one-hot, {counted(column.width, 'value')}"
    facts = [
        _METHODS.get(method, method),
        column.kind == "vector" and counted(column.width, "value"),
        has_comma and "decimal comma",
        column.unit and f"in {column.unit}",
    ]
    return ", ".join(fact for fact in facts if fact)
