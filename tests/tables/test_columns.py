import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from gpukmeans import cluster_table, load
from gpukmeans.tables.missing import MissingCounts
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Table
from tests.tables.samples import (
    FEATURES,
    N_ROWS,
    NUMBERS,
    as_text,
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
    ("", [*range(10), *range(10)], "ID"),
    ("Unnamed: 0", COUNTS, "ID"),
    ("rownames", COUNTS, "ID"),
    ("index", [*range(10), *range(10)], "ID"),
    ("n", [*range(100), *range(60)], "ID"),
    *((name, COUNTS, "ID") for name in ("schoolid", "SITEID", "jobid", "fips_state", "IDNO")),
    *((name, COUNTS, "number") for name in ("acid", "maxbid", "ideal", "price index", "n_ids")),
    ("yngkid", COUNTS % 2, "number"),
    ("month", [*range(1, 13)] * 9, "number"),
    ("class", np.array(["1st", "2nd", "3rd"])[COUNTS % 3], "text"),
    ("class", np.array(["1", "2", "3", "Crew"])[COUNTS % 4], "mixed"),
    ("children", [*COUNTS[2:] % 4, "4+", "4+"], "mixed"),
    ("sex", np.array(["M", "F"])[COUNTS % 2], "text"),
    ("place", [f"({count}.5, 2.25)" for count in COUNTS], "text"),
    ("tags", [str([*range(count)]) for count in COUNTS], "text"),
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
def test_one_bad_cell_stops_the_run_unless_it_is_called_missing(tmp_path, cell):
    path = save(tmp_path, with_cell(rows(), 7, "visits", cell))
    assert "line 8, column 'visits'" in refusal(path)
    assert prepared(path, na_values=[cell]).decisions[3].n_missing == 1
    assert prepared(path, exclude=["visits"]).preprocessor.features == ["income", "balance"]


def test_missing_values_are_filled_dropped_or_refused(tmp_path):
    table, gaps = rows(), [4, 9, 10, 30, 31, 50]
    for row, cell in zip(gaps, ["", " ", "N/a", "#N/A", "nan", "-999.0"], strict=True):
        with_cell(table, row + 1, "income", cell)
    path, codes = save(tmp_path, table), {"na_values": ["-999"], "scale": "none"}

    filled, expected = prepared(path, **codes), NUMBERS.copy()
    expected[gaps, 0] = np.median(np.delete(NUMBERS[:, 0], gaps))
    assert_array_equal(filled.X, expected)
    assert "Filled missing values: 6 in income." in filled.notes

    dropped = prepared(path, missing="drop", **codes)
    assert_array_equal(dropped.X, np.delete(NUMBERS, gaps, axis=0))
    assert "Missing values leave 6 rows without a cluster: 6 in income." in dropped.notes
    assert "line 6, column 'income': a missing value" in refusal(path, missing="refuse")


def test_a_row_without_any_number_gets_no_cluster_and_changes_no_other(tmp_path):
    table = [[*row, "w" if row[0] == "member" else "1"] for row in rows()]
    clean = cluster_table(save(tmp_path, table), 3, weights="w")
    table.insert(9, ["South", *[""] * 6])
    result = cluster_table(path := save(tmp_path, table), 3, weights="w")
    assert_array_equal(result.labels, np.insert(clean.labels, 8, -1))
    assert_array_equal(result.model.predict(path), result.labels)
    assert result.notes[1:] == ["No cluster for 1 row without any number, first at line 10."]


@pytest.mark.parametrize("code", [-99, -999, 999, 99999])
def test_a_far_code_is_missing_in_its_own_column_and_in_later_tables(tmp_path, code):
    table = with_cell(with_cell(rows(), 3, "visits", str(code)), 5, "income", "99999")
    result = cluster_table(path := save(tmp_path, table), 3)
    assert [it.n_missing for it in result.decisions] == [0, 0, 0, 1, 0, 0]
    result.model.save(tmp_path / "model.npz")
    again = load(tmp_path / "model.npz").label(save(tmp_path, [table[0], table[3]], "new.csv"))
    assert again.distances == result.distances[2]
    assert unscaled(path, na_values="")[2, 1] == code


@pytest.mark.parametrize("line", [1, 9])
def test_a_section_heading_may_stand_in_a_column_of_numbers(tmp_path, line):
    table = [row[2:5] for row in rows()]
    table.insert(line, ["South", "", ""])
    assert_array_equal(unscaled(save(tmp_path, table)), NUMBERS)


def test_nines_that_fit_their_column_are_data():
    table = pa.table({"price": [499, 799, 999] * 9, "change": [-99, -70, 5] * 9})
    assert prepared(table).notes == []


@pytest.mark.parametrize("words", ["False True", "FALSE TRUE", "f t", "no Yes", "FALSCH WAHR"])
def test_truth_values_are_features_like_0_and_1(words):
    cells = [*np.array(words.split())[COUNTS % 2], "NA"]
    expected = unscaled(beside_a_feature("plan", [*COUNTS % 2, "NA"]))
    assert_array_equal(unscaled(beside_a_feature("plan", cells)), expected)


CHOICES = [",".join(map(str, RNG.permutation(6)[: RNG.integers(1, 3)] + 1)) for _ in range(N)]


def test_lists_of_choices_are_no_numbers():
    ordered = [",".join(sorted(cell.split(","))) for cell in CHOICES]
    for cells in (CHOICES, ordered, [*ordered[:20], "1,2,3"]):
        table = beside_a_feature("Q9", cells).append_column("v", [["1.234"] * len(cells)])
        assert [it.role for it in prepared(table).decisions] == ["text", "number", "constant"]
    rare = beside_a_feature("Q9", ["1,2", *COUNTS % 4 + 1]).set_column(1, "x", [["0.5"] * 201])
    assert prepared(rare.append_column("y", [np.arange(201) / 7])).decisions[0].role == "text"
    few = pa.table({"Q9": ordered[:20]})
    assert "could be a number or a list of choices" in refusal(few)
    assert unscaled(few, decimal=",")[:, 0].tolist() == [
        float(cell.replace(",", ".")) for cell in ordered[:20]
    ]


def test_the_table_tells_whether_rising_pairs_are_choices_or_decimals(tmp_path):
    cells = ["1", "2", "1,3", "2,4", "3"] * 20

    def saved(other, delimiter):
        table = [["q", "x"], *([cell, f"{at % 7}{other}"] for at, cell in enumerate(cells))]
        return save(tmp_path, as_text(table, delimiter))

    assert prepared(saved(".5", ",")).preprocessor.features == ["x"]
    assert "could be a number or a list of choices" in refusal(saved("", ","))
    for other, delimiter in ((",0", ","), ("", ";")):
        assert unscaled(saved(other, delimiter))[:5, 0].tolist() == [1, 2, 1.3, 2.4, 3]


def test_a_table_in_pieces_gives_the_features_of_the_whole(tmp_path):
    table = rows(["Oslo", "Lima", ""], lambda value: f"{value:,.0f}".replace(",", "."))
    with_cell(with_cell(table, 3, "balance", "0,5"), 4, "income", "")
    table.insert(9, ["South", *[""] * 5])
    for scale in ("log", "rows"):
        whole = prepared(save(tmp_path, table), one_hot="city", scale=scale)
        data, marks = whole.table.data, whole.table.decimal_marks
        pieces = [Table("", data[at : at + 1], decimal_marks=dict(marks)) for at in range(61)]
        parts = [whole.preprocessor.transform(piece, ReadOptions()) for piece in pieces]
        assert_array_equal(np.concatenate([part.X for part in parts]), whole.X)
        assert sum((part.missing for part in parts), MissingCounts()).by_column == {"income": 1}


def test_scaled_rows_keep_only_their_shape():
    profiles = RNG.normal(size=(30, 6)) * RNG.lognormal(size=(30, 1)) + RNG.normal(size=(30, 1))
    profiles[3, 2] = np.nan
    expected = np.nan_to_num(zscore(profiles, axis=1, nan_policy="omit"))
    X = prepared(np.vstack([profiles, np.full(6, 0.1)]), scale="rows").X
    assert_allclose(X, [*expected, np.zeros(6)], atol=1e-12)
    assert "at least 3 numbers" in refusal(profiles[:, :2], scale="rows")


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
    assert_allclose(found.preprocessor.scaler.undo(found.X), NUMBERS, atol=1e-9)


@pytest.mark.parametrize("scale", ["z-score", "min-max", "robust"])
def test_a_column_without_spread_does_not_blow_up(scale):
    X = prepared(np.array([[0.1, 0.0]] * 20 + [[0.1, 5.0]]), scale=scale).X
    assert np.abs(X[:, 0]).max() < 1e-12 and 0.5 < X[-1, 1] < 5


def test_columns_are_chosen_by_name(tmp_path):
    path = save(tmp_path, rows())
    assert prepared(path, columns=["Visits, member"]).preprocessor.features == ["member", "visits"]
    assert prepared(path, weights="visits").preprocessor.features == ["income", "balance"]
    assert "Did you mean 'income'?" in refusal(path, exclude="incme")
    assert "line 2, column 'city': 'Oslo' is not a number" in refusal(path, columns="city")
    assert "no column is a feature" in refusal(path, exclude=FEATURES)
    assert "column 'balance': a weight must be" in refusal(path, weights="balance")


def test_repeated_names_and_names_with_commas(tmp_path):
    path = save(tmp_path, 'a,a,"b, c"\n1.5,2,3\n4,5,7\n')
    found = prepared(path, exclude="b, c")
    assert found.preprocessor.features == ["a", "a (2)"] and found.notes[-1].endswith(
        "gets (2): a."
    )


def test_one_hot_joins_spellings_and_has_a_limit(tmp_path):
    path = save(tmp_path, rows(["Köln", " ko\u0308ln ", "Lima", "NA"]))
    found = prepared(path, one_hot="city")
    assert found.preprocessor.features == ["city=(missing)", "city=Köln", "city=Lima", *FEATURES]
    assert_array_equal(found.X[:, :3], np.eye(3)[[1, 1, 2, 0] * (N_ROWS // 4)])
    assert prepared(beside_a_feature("v", ["1", "1.0", "2"]), one_hot="v").X.shape == (3, 3)
    many = beside_a_feature("v", [f"n{number}" for number in range(1001)])
    assert "1,001 categories are too many" in refusal(many, one_hot="v")
