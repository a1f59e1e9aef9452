"""A small table whose right answer is known, and ways to save it."""

import csv
import io

import numpy as np
import pytest

from gpukmeans.tables.choosing import read_features

HEADER = ["member", "city", "income", "visits", "balance", "joined"]
FEATURES = ["income", "visits", "balance"]
N_ROWS = 60
GROUPS = np.arange(N_ROWS) % 3


def _numbers():
    """Income is noise a thousand times the size of the two columns that tell the groups."""
    rng = np.random.default_rng(0)
    income = rng.normal(52_000, 6000, N_ROWS).round(2)
    visits = 10 + 30 * (GROUPS == 1) + rng.integers(4, size=N_ROWS)
    balance = (rng.normal(0, 0.3, N_ROWS) - 9 * (GROUPS == 2)).round(2)
    return np.column_stack([income, visits, balance])


NUMBERS = _numbers()


def rows(cities=("Oslo", "Lima"), number=lambda value: f"{value:.10g}"):
    """The header and the rows, as text."""
    return [list(HEADER)] + [
        [f"{at + 1:04d}", cities[at % len(cities)], *map(number, row), f"2024-01-{at % 28 + 1:02d}"]
        for at, row in enumerate(NUMBERS)
    ]


def as_text(table, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(table)
    return text.getvalue()


def save(folder, content, name="in.csv"):
    content = as_text(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read_back(path, delimiter=",", encoding="utf-8"):
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def prepared(source, **options):
    return read_features(source, options)


def unscaled(source, **options):
    return prepared(source, scale="none", **options).X


def refusal(source, **options):
    with pytest.raises(ValueError) as caught:
        prepared(source, **options)
    return str(caught.value)


def with_cell(table, row, name, cell):
    """`row` counts from the header, so that it is on line `row` + 1."""
    table[row][table[0].index(name)] = cell
    return table
