"""A pass over all rows, for what a sample cannot tell about the columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gpukmeans.batch.chunk import TableChunk
from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.transformer import Transformer
from gpukmeans.tables.identifiers import why_id
from gpukmeans.tables.missing import MissingCounts, find_code
from gpukmeans.tables.numbers import NumberReader
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.table import Table
from gpukmeans.tables.values import CATEGORY_LIMIT

_LEADING_CELLS, _FEWEST_LEADING_ROWS = 1 << 23, 100_000


@dataclass
class Survey:
    """What a pass finds in the rows, each fact with the first row that shows it."""

    missing: MissingCounts
    lacking: dict[str, int]
    """For each column, the rows that lack a number, whether they are clustered or not."""
    words: dict[str, dict[str, int]]
    """Of the columns that are categories, or that seem constant."""
    extremes: dict[str, dict[float, int]]
    """The two lowest and highest of each column of numbers, which tell a code such as -999."""
    leading: dict[str, list[np.ndarray]]
    """The first rows of each column that may be an ID. A sample hides that it counts."""

    def __add__(self, later: "Survey") -> "Survey":
        words = {name: later.words[name] | it for name, it in self.words.items()}
        extremes = {name: later.extremes[name] | it for name, it in self.extremes.items()}
        return Survey(
            self.missing + later.missing,
            {name: count + later.lacking[name] for name, count in self.lacking.items()},
            {name: _least(it, it.__getitem__, 2 * CATEGORY_LIMIT) for name, it in words.items()},
            {
                name: _least(it, float, 2) | _least(it, np.negative, 2)
                for name, it in extremes.items()
            },
            {name: it + later.leading.get(name, []) for name, it in self.leading.items()},
        )

    def ids(self) -> dict[str, str]:
        """The columns that turn out to be IDs, each with the reason."""
        reasons = {}
        for name, parts in self.leading.items():
            values = np.concatenate(parts)
            ends = [it for it in self.extremes[name] if it not in values]
            if _is_whole(values := np.append(values[~np.isnan(values)], ends)):
                reasons[name] = why_id(name, values, "")
        return {name: reason for name, reason in reasons.items() if reason}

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
                found = find_code(numbers, np.nanmin(numbers), np.nanmax(numbers))
                rows += extremes.values() if found != code else []
        return rows


def _least(rows: dict[Any, int], key: Callable[[Any], Any], count: int) -> dict[Any, int]:
    return {it: rows[it] for it in sorted(rows, key=key)[:count]}


def used_columns(sample: Features) -> list[int]:
    return [at for at, it in enumerate(sample.decisions) if it.is_feature or it.role == "weights"]


def survey_rows(data: Dataset, sample: Features, transformer: Transformer) -> Survey:
    watched = [at for at, it in enumerate(sample.decisions) if it.role in ("category", "constant")]
    numbers = [it for it in sample.values if it.column.kind == "number"]
    whole = [it.column.name for it in numbers if _is_whole(it.data[~np.isnan(it.data)])]
    n_leading = max(_LEADING_CELLS // max(len(whole), 1), _FEWEST_LEADING_ROWS)
    task = partial(
        _survey, transformer, [sample.table.names[at] for at in watched], whole, n_leading
    )
    surveys = data.scan(task, data.chunks(), data.stored_names([*used_columns(sample), *watched]))
    return sum(surveys, next(surveys))


def _survey(
    transformer: Transformer,
    watched: list[str],
    whole: list[str],
    n_leading: int,
    chunk: TableChunk,
    table: Table,
) -> Survey:
    values, _, missing = transformer.extract(table)
    transformer.refuse_totals(table, values)
    numbers, first = [it for it in values if it.column.kind == "number"], chunk.span.start
    return Survey(
        missing,
        {it.column.name: len(it.missing) for it in values},
        {name: _first_rows(table, name, first) for name in watched},
        {it.column.name: _extremes(it.data[:, 0], first) for it in numbers},
        {
            it.column.name: [it.data[: n_leading - first, 0].copy()]
            for it in numbers
            if first < n_leading and it.column.name in whole
        },
    )


def _is_whole(values: np.ndarray) -> bool:
    """Whole numbers from 0, and more of them than a rating or a day of the month has."""
    return len(values) > 0 and 0 <= values.min() < values.max() - 31 and not (values % 1).any()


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
