"""Who is in each cluster: its most typical rows, and its shares of the category columns."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans.tables import arrow
from gpukmeans.tables.numbers import NumberReader
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.table import Table
from gpukmeans.tables.values import CATEGORY_LIMIT, category_values
from gpukmeans.tables.wording import shorten

_TYPICAL_ROWS = 5
_MOST_COLUMNS = 12
_MOST_VALUES = 10
_MOST_CODES = 12
"""Numbers with more values than this are no category."""
_MOST_COUNTS = 4_000_000
_WORDS = ("text", "mixed", "partition")
_CARRIED = (*_WORDS, "excluded", "unused", "ID")
_NAMING = re.compile("name|title|label", re.IGNORECASE)

Shares = dict[str, dict[str, float]]


def typical_rows(
    features: Features, labels: np.ndarray, distances: np.ndarray, k: int
) -> list[list[dict[str, str]]]:
    """For each cluster, the place and the name of the rows nearest its centre."""

    def nearest(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = rows[np.lexsort((distances[rows], labels[rows]))]
        ranks = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
        return rows[ranks < _TYPICAL_ROWS], rows[ranks == _TYPICAL_ROWS - 1]

    rows, lasts = nearest(np.arange(0, len(labels), step := 1 + len(labels) // 5000))
    if step > 1:  # a few rows bound the distances, so that not all need sorting
        bounds = np.full(k, np.inf)
        bounds[labels[lasts]] = distances[lasts]
        rows = nearest(np.flatnonzero(distances <= bounds[labels]))[0]
    table, column = features.table, _naming_column(features)
    found: list[list[dict[str, str]]] = [[] for _ in range(k)]
    for label, row in zip(labels[rows].tolist(), features.in_table(rows).tolist(), strict=True):
        name = "" if column is None else shorten(" ".join(table.cell(row, column).split()), 200)
        is_bare = column is not None and name.isdigit()
        name = f"{table.names[column or 0]} {name}" if is_bare else name
        found[label].append({"row": table.row_name(row), "name": name})
    return found


def category_shares(features: Features, labels: np.ndarray, k: int) -> tuple[list[Shares], Shares]:
    """For each cluster and for all rows: the shares of each category column's values."""
    table = features.table
    reader = NumberReader(table, ReadOptions(na_values=features.preprocessor.na_values))
    by_cluster: list[Shares] = [{} for _ in range(k)]
    overall: Shares = {}
    for column, sample in _carried(features).items():
        most = CATEGORY_LIMIT if features.decisions[column].role in _WORDS else _MOST_CODES
        if len(overall) == _MOST_COLUMNS or not 1 < len(set(sample)) <= len(sample) / 4:
            continue
        if pc.count_distinct(table.cells(column), "all").as_py() > min(most, _MOST_COUNTS // k):
            continue
        values = category_values(reader, column)
        names = [name or "(missing)" for name in values.column.categories or []]
        codes = values.data[features.in_table(slice(None))]
        cells = labels.astype(np.intp) * len(names) + codes
        counts = np.bincount(cells, features.weights, k * len(names)).reshape(k, -1)
        overall[values.column.name] = _commonest(names, counts.sum(axis=0), len(names))
        for shares, row in zip(by_cluster, counts, strict=True):
            shares[values.column.name] = _commonest(names, row, _MOST_VALUES)
    return by_cluster, overall


def printable(table: Table, column: int) -> bool:
    if isinstance(table.data, np.ndarray):
        return False
    kind = table.data.field(column).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind))


def _commonest(names: list[str], counts: np.ndarray, most: int) -> dict[str, float]:
    order, total = np.argsort(-counts, kind="stable")[:most], counts.sum()
    return {names[at]: float(counts[at] / total) for at in order if counts[at]}


def _carried(features: Features) -> dict[int, list[str]]:
    """A sample of each column that is no feature, and may say something of a row."""
    table = features.table
    columns = [at for at, it in enumerate(features.decisions) if it.role in _CARRIED][:50]
    return {at: arrow.sample(table.cells(at), 500) for at in columns if printable(table, at)}


def _naming_column(features: Features) -> int | None:
    """The one that tells rows apart best: words before codes, and names before other words."""

    def merit(column: int) -> tuple[bool, bool, bool]:
        it = features.decisions[column]
        has_words = any(
            isinstance(cell, str) and re.search(r"[^\W\d]", cell) for cell in samples[column][:20]
        )
        return has_words and it.role != "ID", has_words, bool(_NAMING.search(it.name))

    samples = _carried(features)
    varied = [at for at, sample in samples.items() if 2 * len(set(sample)) > len(sample)]
    varied = [at for at in varied if merit(at)[1] or features.decisions[at].role == "ID"]
    return max(varied, key=merit, default=None)
