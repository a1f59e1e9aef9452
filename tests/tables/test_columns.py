import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from tests.tables.samples import (
    FEATURES,
    N_ROWS,
    NUMBERS,
    prepared,
    refusal,
    rows,
    save,
    unscaled,
    with_cell,
)

RNG = np.random.default_rng(1)
N = 200
COUNTS = RNG.integers(1, 30, N)


def beside_a_feature(name, cells):
    return pa.table({name: [str(cell) for cell in cells], "x": np.linspace(0.5, 9.9, len(cells))})


ROLES = [
    ("CustomerID", COUNTS, "ID"),
    ("zip code", COUNTS + 10_000, "ID"),
    ("InvoiceNo", ["C7", *COUNTS[1:]], "ID"),
    ("member", [f"{count:04d}" for count in COUNTS], "ID"),
    ("n", range(10), "ID"),
    ("", [0, 40, 7], "ID"),
    ("member", RNG.permutation(5 * N)[:N], "ID"),
    ("USERID", RNG.permutation(10**6)[:N], "ID"),
    ("card", 10**11 + 999 * COUNTS, "ID"),
    ("Customer #", COUNTS, "ID"),
    ("Employee Number", COUNTS, "ID"),
    ("Kundennr", RNG.permutation(10**6)[:N], "ID"),
    ("hours on phone", COUNTS, "number"),
    ("number of IDs", COUNTS, "number"),
    ("price", RNG.permutation(900_000)[:N] + 100_000, "number"),
    ("paid", RNG.permutation(10**6)[:N], "number"),
    ("Salary (INR)", RNG.permutation(10**6)[:N], "number"),
    ("registered voters", 45_000 + COUNTS, "number"),
    ("litres", 1.2 + COUNTS % 2, "number"),
    ("lines of code", COUNTS, "number"),
    ("NO", COUNTS, "number"),
    ("rating", COUNTS // 10, "number"),
    ("born", 1950 + COUNTS, "number"),
    ("sales to date", 20_000 + COUNTS, "number"),
    ("Year", 1950 + COUNTS, "date"),
    ("season", 2007 + COUNTS % 3, "date"),
    ("when", 2024_01_00 + COUNTS, "date"),
    ("when", 2024_01 + COUNTS % 12, "date"),
    ("when", [f"{count % 12 + 1:02d}.2024" for count in COUNTS], "date"),
    ("joined", 45_000 + COUNTS, "date"),
    ("order_date", 45_000 + COUNTS, "date"),
    ("when", [f"{count}.01.2024" for count in COUNTS], "date"),
    ("when", [f"{count} Jan 2024" for count in COUNTS], "date"),
    ("fee", [3] * N, "constant"),
    ("fee", [""] * N, "empty"),
    ("fee", [*COUNTS[:20], *["NA"] * 180], "empty"),
    ("seat", [f"A{count}" for count in COUNTS], "text"),
    ("ticket", [count if count > 9 else f"PC {count}" for count in COUNTS], "mixed"),
]


@pytest.mark.parametrize("name, cells, role", ROLES, ids=[f"{it[0]}-{it[2]}" for it in ROLES])
def test_roles(name, cells, role):
    found = prepared(beside_a_feature(name, cells))
    assert [decision.role for decision in found.decisions] == [role, "number"]
    assert found.X.shape[1] == 1 + (role == "number")


@pytest.mark.parametrize(
    "cells, values",
    [
        (["$1,200.50", "-$3", "($4.25)", "0", " $ -  "], [1200.5, -3, -4.25, 0, 0]),
        (["1.200,50 €", "3 €", "4,25-"], [1200.5, 3, -4.25]),
        (["12.5%", "7 %", "-1%"], [12.5, 7, -1]),
        (["12 kg", "7.5kg", "1'000 kg"], [12, 7.5, 1000]),
        (["\N{MINUS SIGN}2.5", "+3", " .5 ", "1e3"], [-2.5, 3, 0.5, 1000]),
        (["12,34,567", "1,000"], [1234567, 1000]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    assert unscaled(beside_a_feature("v", cells))[:, 0].tolist() == values


@pytest.mark.parametrize(
    "cells",
    [["5 kg", "6 kg", "7 lb"], ["$5", "$6", "€7"], ["5%", "6%", "0.07"], ["1.5", "2.5", "3,5"]],
)
def test_a_column_keeps_to_one_unit_and_one_decimal_mark(cells):
    assert f"row 3, column 'v': {cells[2]!r} is not" in refusal(beside_a_feature("v", cells))


@pytest.mark.parametrize("cell", ["about 7", "inf", "1e999", "1e200"])
def test_one_bad_cell_stops_the_run_unless_it_is_called_a_gap(tmp_path, cell):
    path = save(tmp_path, with_cell(rows(), 7, "visits", cell))
    assert "line 8, column 'visits'" in refusal(path)
    assert prepared(path, na_values=[cell]).decisions[3].gaps == 1
    assert prepared(path, exclude=["visits"]).recipe.features == ["income", "balance"]


def test_gaps_are_filled_dropped_or_refused(tmp_path):
    table, gaps = rows(), [4, 9, 10, 30, 31, 50]
    for row, cell in zip(gaps, ["", " ", "N/a", "#N/A", "nan", "-999.0"], strict=True):
        with_cell(table, row + 1, "income", cell)
    path, codes = save(tmp_path, table), {"na_values": ["-999"], "scale": "none"}

    filled, expected = prepared(path, **codes), NUMBERS.copy()
    expected[gaps, 0] = np.median(np.delete(NUMBERS[:, 0], gaps))
    assert_array_equal(filled.X, expected)
    assert "Filled gaps with the median: 6 in income." in filled.notes

    dropped = prepared(path, missing="drop", **codes)
    assert_array_equal(dropped.X, np.delete(NUMBERS, gaps, axis=0))
    assert "Gaps leave 6 rows without a cluster: 6 in income." in dropped.notes
    assert "line 6, column 'income': a gap" in refusal(path, missing="refuse")


def test_rows_without_numbers_and_likely_gap_codes_are_reported(tmp_path):
    table = with_cell(rows(), 3, "visits", "-999")
    table.insert(9, ["South", *[""] * 5])
    code, _, heading = prepared(save(tmp_path, table)).notes[1:]
    assert code.startswith("visits has -999") and code.endswith("--na-values=-999.")
    assert heading.startswith("No number at all in 1 row, first at line 10.")
    assert prepared(pa.table({"price": [499, 799, 999], "change": [-99, -70, 5]})).notes == []


@pytest.mark.parametrize(
    "scale, truth",
    [
        ("auto", StandardScaler().fit_transform),
        ("min-max", MinMaxScaler().fit_transform),
        ("robust", RobustScaler().fit_transform),
        ("log", lambda X: StandardScaler().fit_transform(np.sign(X) * np.log1p(np.abs(X)))),
    ],
)
def test_scales_match_scikit_learn_and_can_be_undone(tmp_path, scale, truth):
    found = prepared(save(tmp_path, rows()), scale=scale)
    assert_allclose(found.X, truth(NUMBERS), atol=1e-12)
    assert_allclose(found.recipe.scaling.undo(found.X), NUMBERS, atol=1e-9)


@pytest.mark.parametrize("scale", ["z-score", "min-max", "robust"])
def test_a_column_without_spread_does_not_blow_up(scale):
    X = prepared(np.array([[0.1, 0.0]] * 20 + [[0.1, 5.0]]), scale=scale).X
    assert np.abs(X[:, 0]).max() < 1e-12 and 0.5 < X[-1, 1] < 5


def test_columns_are_chosen_by_name(tmp_path):
    path = save(tmp_path, rows())
    assert prepared(path, columns=["Visits, member"]).recipe.features == ["member", "visits"]
    assert prepared(path, weights="visits").recipe.features == ["income", "balance"]
    assert "Did you mean 'income'?" in refusal(path, exclude="incme")
    assert "line 2, column 'city': 'Oslo' is not a number" in refusal(path, columns="city")
    assert "no column is a feature" in refusal(path, exclude=FEATURES)
    assert "column 'balance': a weight must be" in refusal(path, weights="balance")


def test_repeated_names_and_names_with_commas(tmp_path):
    path = save(tmp_path, 'a,a,"b, c"\n1.5,2,3\n4,5,7\n')
    found = prepared(path, exclude="b, c")
    assert found.recipe.features == ["a", "a (2)"] and found.notes[-1].endswith("gets (2): a.")


def test_one_hot_joins_spellings_and_has_a_limit(tmp_path):
    path = save(tmp_path, rows(["Köln", " ko\u0308ln ", "Lima", "NA"]))
    found = prepared(path, one_hot="city")
    assert found.recipe.features == ["city=(gap)", "city=Köln", "city=Lima", *FEATURES]
    assert_array_equal(found.X[:, :3], np.eye(3)[[1, 1, 2, 0] * (N_ROWS // 4)])
    assert prepared(beside_a_feature("v", ["1", "1.0", "2"]), one_hot="v").X.shape == (3, 3)
    many = beside_a_feature("v", [f"n{number}" for number in range(1001)])
    assert "1,001 categories are too many" in refusal(many, one_hot="v")
