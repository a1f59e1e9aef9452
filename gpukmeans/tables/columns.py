"""Deciding what each column is, and whether it is a feature."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gpukmeans.tables import identifiers, notation
from gpukmeans.tables.numbers import NumberReader, Numbers
from gpukmeans.tables.options import FeatureOptions
from gpukmeans.tables.table import Table
from gpukmeans.tables.wording import listing, shorten

FEATURES = ("number", "vector", "category")

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d\d?:\d\d|\d\d?[- ]{_MONTH}[- ]\d|{_MONTH}[- ]\d",
    re.IGNORECASE,
)
_ORDINALS = ("st", "nd", "rd", "th")
_MOST_LEVELS = 12
"""Of a category that is written as numbers."""
_SURELY_CHOICES = 30
"""Among this many real decimals, some would be like 2,2 or 2,0."""
_RESULT = re.compile(r"cluster(_\d+|)\ndistance\1")


@dataclass(frozen=True)
class Decision:
    """What `cluster_table` did with a column, and why.

    Attributes
    ----------
    name : str
    role : str
        "number", "vector" or "category" for a feature; "weights"; or the kind of column that is
        only carried along, such as "ID", "date" or "text".
    reason : str
    n_missing : int

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import cluster_table
    >>> cluster_table(pa.table({"zip": [1010, 4020], "spend": [10, 95]}), 2).decisions[0]
    Decision(name='zip', role='ID', reason='by its name', n_missing=0)
    """

    name: str
    role: str
    reason: str = ""
    n_missing: int = 0

    @property
    def is_feature(self) -> bool:
        """Whether the column was clustered."""
        return self.role in FEATURES


def decide(
    reader: NumberReader, numbers: dict[int, Numbers | None], options: FeatureOptions
) -> list[Decision]:
    """A decision for each column of the table. `numbers` holds those that `candidates` gave."""
    table = reader.table
    asked = _asked(table, options)
    found = [
        asked.get(column) or _guess(reader, column, numbers[column])
        for column in range(len(table.names))
    ]
    for column in [column for column, decision in asked.items() if decision.role == "number"]:
        if reader.require(column, numbers[column]).values.ndim == 2:
            found[column] = replace(found[column], role="vector")
    if not options.columns and any(decision.role == "vector" for decision in found):
        # One z-scored column would weigh as much as a whole unit-length embedding.
        unused = "the embedding is used instead; --columns can take both"
        found = [Decision(it.name, "unused", unused) if it.role == "number" else it for it in found]
    if not any(decision.is_feature for decision in found):
        kinds = listing([f"{shorten(it.name, 40)} ({it.role})" for it in found])
        hint = "Check --delimiter" if len(found) == 1 else "Use --one-hot for categories"
        raise table.error(f"no column is a feature: {kinds}. {hint}, or choose with --columns.")
    return found


def candidates(table: Table, options: FeatureOptions) -> list[int]:
    """The columns whose numbers are needed."""
    asked = _asked(table, options)
    columns = range(len(table.names))
    return [it for it in columns if it not in asked or asked[it].role in ("number", "weights")]


def _asked(table: Table, options: FeatureOptions) -> dict[int, Decision]:
    """What the options settle. Each option overrides the ones before it."""
    chosen, excluded = table.find_all(options.columns), table.find_all(options.exclude)
    categories = table.find_all(options.one_hot)
    weights = [] if options.weights is None else [table.find(options.weights)]
    for column in {*excluded, *weights} & set(categories):
        raise table.error("--one-hot contradicts --exclude or --weights.", column=column)
    rules = [
        (range(len(table.names)) if chosen else [], "excluded", "not in --columns"),
        (chosen, "number", ""),
        (excluded, "excluded", "by --exclude"),
        (categories, "category", ""),
        (weights, "weights", ""),
    ]
    return {
        column: Decision(table.names[column], role, reason)
        for columns, role, reason in rules
        for column in columns
    }


def _guess(reader: NumberReader, column: int, found: Numbers | None) -> Decision:
    table, name = reader.table, reader.table.names[column]
    if name in table.folder_columns:
        return Decision(name, "partition", "from the folders' names")
    if found is None:
        return Decision(name, _kind_of_text(reader, column))
    if found.values.ndim == 2:
        return Decision(name, "vector")
    if name in table.index_names:
        return Decision(name, "ID", "the data frame's index")
    pairs = (table.names[max(start, 0) : start + 2] for start in (column - 1, column))
    if name.startswith(("cluster", "distance")) and any(
        _RESULT.fullmatch("\n".join(pair)) for pair in pairs
    ):
        return Decision(name, "result", "of an earlier clustering")

    values = found.values[~np.isnan(found.values)] if found.n_missing else found.values
    if found.unit in _ORDINALS:
        return Decision(name, "text")
    if found.mark == "," and _lists_choices(reader, column, found):
        return Decision(name, "text", "lists of choices; --decimal , reads them as numbers")
    if len(found.junk):
        if identifiers.is_named_as_id(name):
            return Decision(name, "ID", "by its name")
        if _is_mixed(table, column, found.junk, values):
            row = found.junk[0]
            example = f"{table.locate(row)} has {shorten(table.cell(row, column), 30)!r}"
            hint = "--one-hot or --na-values makes it a feature"
            return Decision(name, "mixed", f"{example}; {hint}")
    role, reason = _kind_of_numbers(table, column, found, values)
    if role == "number" or (role in ("constant", "empty") and len(found.junk)):
        reader.require(column, found)
    return Decision(name, role, reason)


def _lists_choices(reader: NumberReader, column: int, found: Numbers) -> bool:
    if reader.reading.decimal or not notation.may_list_choices(sample := reader.sample(column)):
        return False
    is_typical = notation.lists_choices(sample)
    if len(found.junk) or (is_typical and sum("," in it for it in sample) >= _SURELY_CHOICES):
        return True
    if reader.table_mark is None and (is_typical or reader.table.dialect.delimiter != ";"):
        raise reader.table.error(
            f"{next(cell for cell in sample if ',' in cell)!r} could be a number or a list of "
            "choices. Pass --decimal , for a number, or --exclude.",
            column=column,
        )
    return reader.table_mark == "."


def _is_mixed(table: Table, column: int, junk: np.ndarray, values: np.ndarray) -> bool:
    """Whether this is text with some numbers, and not numbers with some slips.

    In a category, as in 1, 2, 3 and Crew, the words come back and the numbers are few.
    """
    kinds = {table.cell(row, column) for row in junk[:100]}
    if len(junk) > len(values) or (9 * len(junk) > len(values) and len(kinds) > 2):
        return True
    levels = min(_MOST_LEVELS, len(values) / 2)
    is_recurring = len(junk) > len(kinds) or len(values) < 20
    return is_recurring and len(np.unique(values)) <= levels


def _kind_of_numbers(
    table: Table, column: int, found: Numbers, values: np.ndarray
) -> tuple[str, str]:
    """`values` are those that are not missing."""
    assert isinstance(table.data, pa.Table)
    name = table.data.field(column).name  # as given: a blank one marks a data frame's index
    if not len(values):
        return "empty", ""
    if 2 * len(values) < len(table):
        return "empty", f"{1 - len(values) / len(table):.0%} missing"
    if column == 0 and not name.strip():
        return "ID", "row names"
    low, high = found.low, found.high
    if low == high:
        return "constant", ""
    is_whole = low.is_integer() and high.is_integer() and (values == np.rint(values)).all()
    if reason := identifiers.why_date(name, values, low, high, is_whole):
        return "date", reason
    if is_whole:
        lowest_cell = table.cell(int((found.values == low).argmax()), column)
        if reason := identifiers.why_id(name, values, lowest_cell):
            return "ID", reason
    return "number", ""


def _kind_of_text(reader: NumberReader, column: int) -> str:
    table = reader.table
    if not table.holds_text(column):
        return "date" if pa.types.is_temporal(table.cells(column).type) else "other"
    sample, name = reader.sample(column)[::5], table.names[column]
    if 2 * sum(bool(_DATE.match(cell)) for cell in sample) > len(sample):
        return "date"
    return "ID" if identifiers.is_named_as_id(name) else "text"
