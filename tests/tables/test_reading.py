import bz2
import csv
import datetime
import gzip
import lzma
import re
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import cluster_table
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.reading import read_table
from tests.tables.samples import (
    FEATURES,
    HEADER,
    N_ROWS,
    NUMBERS,
    as_text,
    prepared,
    read_back,
    refusal,
    rows,
    save,
    unscaled,
    with_cell,
)

CLEAN = as_text(rows())
LINES = CLEAN.splitlines(keepends=True)


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def spliced(line, extra):
    return "".join([*LINES[:line], extra, *LINES[line:]])


FORMS = {
    "semicolons": as_text(rows(), ";"),
    "tabs": as_text(rows(), "\t"),
    "bars": as_text(rows(), "|"),
    "decimal commas": as_text(rows(number=lambda value: str(value).replace(".", ",")), ";"),
    "quoted decimal commas": as_text(rows(number=german)),
    "thousands points": as_text(rows(number=german), ";"),
    "thousands commas": as_text(rows(number=lambda value: f"{value:,.2f}")),
    "thousands spaces": as_text(rows(number=lambda it: german(it).replace(".", "\xa0")), ";"),
    "exponents": as_text(rows(number=lambda value: f"{value:.8E}"), ";"),
    "all quoted": as_text(rows(), quoting=csv.QUOTE_ALL),
    "delimiters in cells": as_text(rows(["a;b;c;d;e;f;g", 'x, "y"', "two\nlines"])),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": as_text(rows(), quoting=csv.QUOTE_ALL).replace(",", ", "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9).replace("5\n", "5\r"),
    "no last line end": CLEAN.rstrip(),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-le"),
    "BOM": "\ufeff" + CLEAN,
    "title": "Members, 2024\n\n" + CLEAN,
    "padded title": "Members,,,,,\nExported,2024,,,,\n,,,,,\n" + CLEAN,
    "title as wide as the table": "a, b, c, d, e, f\n\n" + CLEAN,
    "comments": "# source: till\n# rows: 60\n" + CLEAN,
    "sep line": "sep=;\n" + as_text(rows(), ";"),
    "blank lines": "\n" + spliced(9, "\n   \n,,,,,\n\t\n") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "no header": "".join(LINES[1:]),
    "row names as R writes them": LINES[0]
    + "".join(f"r{n},{it}" for n, it in enumerate(LINES[1:])),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbers(tmp_path, form):
    assert_array_equal(unscaled(save(tmp_path, FORMS[form])), NUMBERS)


@pytest.mark.parametrize(
    "encoding, city",
    [
        ("utf-8", "Köln 👨\u200d💻 \x1b[31m"),
        ("utf-8", "\N{MINUS SIGN}5"),
        ("utf-8", "°C"),
        ("cp1252", "£5"),
        ("utf-8-sig", "北京"),
        ("utf-16", "Köln"),
        ("utf-16-le", "Köln"),
        ("utf-16-be", "北京"),
        ("cp1252", "Saint-Étienne"),
        ("cp1251", "Нижний Новгород"),
        ("gbk", "北京市朝阳区"),
        ("cp932", "東京の表参道"),
        ("cp1250", "Łódź"),
    ],
)
def test_encodings_are_read_and_written_back(tmp_path, encoding, city):
    table = rows([city, "Lima", "Oslo", "Rome", "Bern"])
    result = cluster_table(save(tmp_path, as_text(table).encode(encoding)), 3, scale="none")
    assert_array_equal(result.features.X, NUMBERS)
    assert result.model.features == FEATURES
    result.write(tmp_path / "out.csv")
    assert [row[:-2] for row in read_back(tmp_path / "out.csv", encoding=encoding)] == table
    if encoding != "cp1250":  # guessed wrong, and still written back whole
        assert result.table.cell(0, 1) == city


def test_an_accent_far_down_decides_the_encoding(tmp_path):
    text = CLEAN + "".join(LINES[1:]) * 300 + LINES[1].replace("Oslo", "Café")
    table = prepared(save(tmp_path, text.encode("cp1252"))).table
    assert table.cell(len(table) - 1, 1) == "Café"


def test_options_override_each_guess(tmp_path):
    table = rows(["北京"], german)
    text = "a:b:c:d:e:f\n" + as_text([table[0], list("uvwxyz"), *table[1:]], ":") + "end\nof it\n\n"
    options = {"delimiter": ":", "decimal": ",", "skip_rows": 1, "header_rows": 2, "skip_footer": 2}
    found = prepared(save(tmp_path, text.encode("gbk")), encoding="gbk", scale="none", **options)
    assert_array_equal(found.X, NUMBERS)
    assert found.table.names == HEADER and found.table.cell(0, 1) == "北京"


def test_lines_left_out_are_reported(tmp_path):
    notes = prepared(save(tmp_path, "Members\n" + spliced(9, "\n  \n,,,,,\n"))).notes
    assert notes[1:] == ["Left out line 1, above the table: 'Members'", "Left out 3 blank lines."]


TOTALS = ",," + ",".join(map(str, NUMBERS.sum(axis=0).round(2))) + ",\n"
SUBTOTAL = ",Oslo total," + ",".join(map(str, NUMBERS[9:19].sum(axis=0).round())) + ",\n"
FAULTS = {
    "short row": (spliced(30, "0099,Oslo,5\n"), "line 31: 3 fields where the table has 6"),
    "long row": (spliced(50, LINES[1].replace("Oslo", "Oslo, Norway")), "line 51: 7 fields"),
    "cut off": (CLEAN[:-20], "line 61: 4 fields"),
    "open quote": (spliced(40, LINES[1].replace("2024", '"2024')), "line 41: a quote opens"),
    "repeated header": (spliced(30, LINES[0]), "line 31, column 'income': 'income' is not"),
    "units": (spliced(1, ",,EUR,count,EUR,\n"), "line 2: 'EUR | count | EUR' is a second row"),
    "dashes for units": (spliced(1, ",,-,-,-,\n"), "--header-rows 2"),
    "labelled totals": (CLEAN + ",Total,1,1,1,\n", "line 62: this row looks like totals"),
    "bare totals": (CLEAN + TOTALS, "line 62: this row looks like totals"),
    "totals on top": (spliced(1, TOTALS), "line 2: this row looks like totals. Remove it"),
    "totals above a note": (CLEAN + TOTALS + ",,,,,\nSource: till,,,,,\n", "--skip-footer 2"),
    "subtotals": (spliced(20, SUBTOTAL) + TOTALS, "line 21: this row looks"),
    "a sum beside averages": (CLEAN + ",Total (60),3e6,20,-3,\n", "line 62: this row looks"),
    "averages": (CLEAN + ",Average,52464,21.5,-3,\n", "line 62: this row looks like totals"),
    "JSON": ('[{"a": 1, "b": 2},\n{"a": 3, "b": 4}]', "JSON is not read"),
    "numbers for names": ("0,1,2\n5,4,1\n2,8,1\n9,9,4\n", "could be column names or data"),
    "codes for names": (
        "a,71,15,50\n" + "b,0.5,3.5,1\nc,2,8.5,1.5\n" * 2,
        "could be column names or data",
    ),
    "a slip in a first row of data": (
        "about 5,1250,0.4\n" + "4.5,1200,0.1\n7,1300,0.9\n" * 3,
        "could be column names or data",
    ),
    "spaces or thousands": ("tall heavy\n170 150\n181 163\n", "Pass --delimiter space"),
    "too wide": ("1," * 200_000 + "\n", "200,001 columns"),
    "thousands or decimals": ("a;b\n7;1,234\n9;5,678\n", "line 2, column 'b': '1,234' could have"),
    "one column with commas": ("a\n1,5\n2,25\n3,5\n", "line 1: 'a' is too short"),
    "unknown delimiter": (CLEAN.replace(",", "~"), "Check --delimiter"),
    "header only": (LINES[0], "no rows below the header"),
    "blank": ("\n \n", "there are no rows"),
    "empty": ("", "the file is empty"),
    "binary": (b"\xff\xd8\xff\xe0" + bytes(range(256)) * 9, "not a text file"),
    "misnamed": (gzip.compress(CLEAN.encode()), "not named as one"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_what_is_broken_or_ambiguous_is_refused_with_its_place(tmp_path, fault):
    content, expected = FAULTS[fault]
    path = save(tmp_path, content)
    assert expected in (message := refusal(path)) and message.startswith(str(path))


def test_totals_are_found_above_a_skipped_footer_and_in_a_data_frame(tmp_path):
    path = save(tmp_path, CLEAN + TOTALS + "Source: till\n")
    assert "Pass --skip-footer 2" in refusal(path, skip_footer=1)
    assert_array_equal(unscaled(path, skip_footer=2), NUMBERS)
    frame = pd.DataFrame([*NUMBERS, NUMBERS.sum(axis=0)], columns=FEATURES)
    assert "row 61: this row looks like totals" in refusal(frame)
    assert_array_equal(unscaled(frame, skip_footer=1), NUMBERS)
    assert len(unscaled(frame, skip_footer=0)) == N_ROWS + 1


def test_rows_that_only_resemble_totals_are_data(tmp_path):
    table = with_cell(with_cell(rows(), 60, "city", "Average"), 30, "city", "Total Energies")
    assert_array_equal(unscaled(save(tmp_path, table)), NUMBERS)
    assert len(unscaled(pa.table({"flag": [1, *[0] * 20, 1]}))) == 22
    assert len(unscaled(pa.table({"returns": [3, *[0] * 20, 1, 1, 1]}))) == 24
    assert len(unscaled(pa.table({"rating": [2, *[1, -2, 2, -1] * 9, 2]}))) == 38


@pytest.mark.parametrize("name", ["Total", "Total Wine & More"])
@pytest.mark.parametrize("row", [1, 30, 59, 60])
def test_the_largest_firm_may_be_called_total(tmp_path, name, row):
    table = with_cell(with_cell(rows(), row, "city", name), row, "income", "200000")
    assert len(unscaled(save(tmp_path, table))) == N_ROWS


def test_line_numbers_count_titles_blank_lines_and_breaks_in_cells(tmp_path):
    table = with_cell(with_cell(rows(), 2, "city", "a\nb"), 20, "visits", "lots")
    lines = as_text(table).splitlines(keepends=True)
    text = "Title\n" + "".join([*lines[:9], "\n", " \n", *lines[9:]])
    assert text.splitlines()[24].startswith("0020")
    assert "line 25, column 'visits': 'lots'" in refusal(save(tmp_path, text))


def test_years_can_be_names_and_other_columns_settle_the_decimal_mark(tmp_path):
    text = "land;2019;2020\na;1.234;0,5\nb;5.678;2,5\n"
    found = prepared(save(tmp_path, text), scale="none")
    assert found.preprocessor.features == ["2019", "2020"]
    assert_array_equal(found.X, [[1234, 0.5], [5678, 2.5]])


RISING = np.sort(np.random.default_rng(0).normal(60, 9, (5, 10)).round(1), axis=1)


@pytest.mark.parametrize(
    "title", ["", '"Data Source","Indicators",\n\n"Updated","2017-03-23",\n\n']
)
@pytest.mark.parametrize(
    "names", [range(2005, 2015), range(40, 140, 10), range(10), [0, 1, 2, 5, 10, 30], [2019]]
)
def test_names_may_be_numbers(tmp_path, title, names):
    values = RISING[:, : len(names)]
    body = [[label, "x", "y", "z", *row] for label, row in zip("abcde", values, strict=True)]
    text = title + as_text([["land", "p", "q", "r", *names], *body])
    if len(names) == 1:  # one far number is too little to tell by
        text += as_text(body) * 3
    found = prepared(save(tmp_path, text), scale="none")
    assert found.preprocessor.features == list(map(str, names))
    assert_array_equal(found.X[:5], values)


def test_many_short_columns_are_each_read_as_they_are_alone():
    kinds = {
        "whole": (["7", "12", "", "3"], [7, 12, 7, 3]),
        "late point": (["7", "12", "1", "3.5"], [7, 12, 1, 3.5]),
        "points": (["1.234", "5.678", "NA", "2.345"], [1.234, 5.678, 2.345, 2.345]),
        "thousands": (["1,234.5", "5,678", "3", "4"], [1234.5, 5678, 3, 4]),
        "money": (["$1.5", "$2", "$3", "$4"], [1.5, 2, 3, 4]),
    }
    chosen = np.random.default_rng(0).choice(list(kinds), 60)
    table = {f"{it} {at}": kinds[it][0][:1] * 8 + kinds[it][0] for at, it in enumerate(chosen)}
    found = prepared(pa.table(table), scale="none")
    expected = np.array([kinds[it][1] for it in chosen]).T
    assert_array_equal(found.X[[8, 9, 11]], expected[[0, 1, 3]])
    assert [it.n_missing for it in found.decisions] == [it in ("whole", "points") for it in chosen]


def test_flags_count_as_numbers_in_finding_the_header(tmp_path):
    text = "True,False\nFalse,False\nTRUE,true\n"
    for header in ("", "plus,pro\n"):
        assert unscaled(save(tmp_path, header + text)).tolist() == [[1, 0], [0, 0], [1, 1]]


def test_a_first_row_of_data_is_never_taken_for_names(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for case in range(150):
        shape = rng.integers(4, 60), rng.integers(1, 12)
        values = [rng.normal(size=shape), rng.lognormal(3, 2, shape), rng.integers(1, 6, shape)]
        values = values[case % 3].round(1)
        values = np.sort(values, axis=case % 2) if case % 5 == 0 else values
        try:
            assert len(prepared(save(tmp_path, values.tolist())).table) == len(values)
        except ValueError as error:
            refused += "--header-rows" in str(error)
    assert refused <= 3


@pytest.mark.parametrize("extra", [1, 2, 3])
def test_the_advice_on_several_header_rows_works(tmp_path, extra):
    path = save(tmp_path, spliced(1, "Who?,Where?,How much?,How often?,Owing?,When?\n" * extra))
    advice = re.findall(r"((?:--[a-z-]+ \d+ )+)to use", refusal(path))
    assert len(advice) == 2
    for words in advice:
        options = {
            name.replace("-", "_"): int(n) for name, n in re.findall(r"--(\S+) (\d+)", words)
        }
        assert_array_equal(unscaled(path, **options), NUMBERS)


def test_text_in_a_workbook_is_read_as_in_csv_and_its_numbers_as_they_are(tmp_path):
    book = openpyxl.Workbook()
    for row in [["rate", "income", "ratio"], ["90,2", "1.610", 1.234], [17, 764, 5.678]]:
        book.active.append(row)
    book.save(path := tmp_path / "in.xlsx")
    assert unscaled(path).tolist() == [[90.2, 1610, 1.234], [17, 764, 5.678]]
    assert "decimals or thousands" in refusal(save(tmp_path, "a,b\n1,1.610\n2,764\n"))


VECTORS = np.random.default_rng(0).normal(size=(20, 30)).round(4)


@pytest.mark.parametrize(
    "written",
    [
        lambda row: str(row.tolist()),
        lambda row: str(list(row)),
        str,
        repr,
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: " ".join(map(str, row)),
    ],
)
def test_vectors_written_as_text_are_an_embedding(tmp_path, written):
    table = [["stars", "embedding"], *([at % 5, written(row)] for at, row in enumerate(VECTORS))]
    for text in (
        as_text(table),
        as_text(table[1:]),
        as_text(table, "\t" if "[" in table[1][1] else ","),
    ):
        assert_array_equal(prepared(save(tmp_path, text)).X, VECTORS)
    for cell, fault in ("[0.1 0.2 ... 0.3]", "cut short"), ("[0.1, 0.2]", "a list of 2 numbers"):
        message = refusal(save(tmp_path, with_cell(table, 7, "embedding", cell)))
        assert "column 'embedding'" in message and fault in message


@pytest.mark.parametrize("sparse", [[], [1], [0, 1, 2]])
def test_spark_s_vectors_are_an_embedding(sparse):
    vectors = [[1.0, 0, 2], [0, 0, 3.0], [0, 4.0, 5]]
    cells = [{"type": 1, "values": row} for row in vectors]
    for at in sparse:
        indices = np.flatnonzero(vectors[at])
        cells[at] = {
            "type": 0,
            "size": 3,
            "indices": indices,
            "values": np.take(vectors[at], indices),
        }
    lists = {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    kind = pa.struct({"type": pa.int8(), "size": pa.int32(), **lists})
    table = pa.table({"visits": [2, 10, 0, 1], "features": pa.array([*cells, None], kind)})
    assert prepared(table).X.tolist() == vectors


def test_spark_s_vectors_are_an_embedding_as_text_too(tmp_path):
    cells = ["(4,[0,3],[1.5,2.0])", "[0.0,1.0,2.0,3.0]", "(4,[2],[1.0E-2])", "(4,[],[])", ""]
    table = [["features", "visits"], *([cell, at % 3] for at, cell in enumerate(cells))]
    expected = [[1.5, 0, 0, 2], [0, 1, 2, 3], [0, 0, 0.01, 0], [0, 0, 0, 0]]
    assert prepared(save(tmp_path, table)).X.tolist() == expected
    for bad in ("(4,[4],[1.0])", "(4,[1,2],[1.0])", "(4,[1],[x])"):
        assert "line 4" in refusal(save(tmp_path, with_cell(table, 3, "features", bad)))


@pytest.mark.parametrize("names", [[0, 10], [1, 2], [24, 48], [3, 6, 12], [0, 1, 2, 5], [400, 450]])
@pytest.mark.parametrize("most", [30, 600])
def test_a_few_time_points_above_whole_numbers_are_never_a_row(tmp_path, names, most):
    values = np.random.default_rng(0).integers(most, size=(80, len(names)))
    path = save(tmp_path, [names, *values.tolist()])
    try:
        assert_array_equal(unscaled(path), values)
    except ValueError as error:
        assert "--header-rows 1" in str(error)
        assert_array_equal(unscaled(path, header_rows=1), values)


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n1,4\n1,0\n10,2\n10,4\n10,0\n",
        "1,10\n" + "".join(f"{at},{at * 7 % 90 + 11}\n" for at in range(2, 40)),
        "east,8,20\n" + "".join(f"east,{at * 5 % 7},{at * 7 % 90}\n" for at in range(40)),
        "1.08,68.6,6693.3,7228.8\n" + "0.31,61.9,3159,979.3\n0.32,62.1,1755,544.1\n" * 20,
        "2002 Jan,12.9,7.2\n2002 Feb,15.3,9.4\n2002 Mar,13.2,7.5\n2002 Apr,12.1,7.7\n",
        "91.5,2.25,40.1\n" + "1.5,3.5,4.25\n2.5,3.25,4.5\n" * 20,
    ],
    ids=["small", "counted", "known label", "rising outlier", "months", "outlier"],
)
def test_a_first_row_that_only_resembles_names_is_kept(tmp_path, text):
    path = save(tmp_path, text)
    try:
        assert len(read_table(path, ReadOptions())) == text.count("\n")
    except ValueError as error:
        assert text.startswith("1.08") and "--header-rows 0" in str(error)


@pytest.mark.parametrize("columns", [["share"], ["count", "kind", "share", "count"]])
def test_the_names_that_pandas_makes_up_are_never_a_row(tmp_path, columns):
    rng = np.random.default_rng(0)
    cells = {"share": rng.normal(size=150), "count": rng.integers(9, size=150)}
    frame = pd.DataFrame(cells | {"kind": [f"k{at % 40}" for at in range(150)]})[columns]
    path = save(tmp_path, frame.set_axis(range(len(columns)), axis=1).to_csv(index=False))
    try:
        assert len(read_table(path, ReadOptions())) == 150
    except ValueError as error:
        assert "--header-rows 1" in str(error)


def test_doses_on_the_scale_of_the_data_are_names(tmp_path):
    values = np.random.default_rng(0).uniform(0, 100, (30, 5)).round(1)
    body = [[f"g{at}", *row] for at, row in enumerate(values)]
    found = prepared(save(tmp_path, [["a1", 0, 0.1, 1, 10, 100], *body]), scale="none")
    assert_array_equal(found.X, values)


def test_columns_aligned_with_spaces_and_names_that_start_with_a_digit(tmp_path):
    found = prepared(
        save(tmp_path, "  1h    6h\n 170   1.5 \n  81 163.0\n"), delimiter=" ", scale="none"
    )
    assert found.preprocessor.features == ["1h", "6h"]
    assert_array_equal(found.X, [[170, 1.5], [81, 163]])


def test_a_decimal_far_below_whole_numbers_is_kept(tmp_path):
    text = "a;b\n" + "1;2\n3;5\n" * 20_000 + "1,5;7\n"
    assert unscaled(save(tmp_path, text))[-1].tolist() == [1.5, 7]


def zipped(path, data):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in.csv", data)
    return path.read_bytes()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_files_are_read_up_to_the_limit_and_not_when_cut_off(tmp_path, suffix):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    packers["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
    packers["zip"] = lambda data: zipped(tmp_path / "a.zip", data)
    packed, name = packers[suffix](CLEAN.encode()), f"in.csv.{suffix.upper()}"
    path = save(tmp_path, packed, name)
    assert_array_equal(unscaled(path), NUMBERS)
    save(tmp_path, packers[suffix](b"1,2\n" * 10_000), name)
    assert "raise --max-gigabytes" in refusal(path, max_gigabytes=30_000 / 1e9)
    assert "damaged" in refusal(save(tmp_path, packed[:-30], name))


def test_a_workbook_is_read_past_its_cover_sheet_hidden_sheets_and_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    hidden = book.create_sheet("Pay")
    hidden.sheet_state = "hidden"
    for row in [["salary"], [1.5], [2.5], [7]]:
        hidden.append(row)
    sheet = book.create_sheet("Data")
    for row in [[None, "Members"], [], [None, *HEADER]]:
        sheet.append(row)
    for text, numbers in zip(rows(["Köln"])[1:], NUMBERS.tolist(), strict=True):
        sheet.append([None, *text[:2], *numbers, datetime.date(2024, 1, 31)])
    book.save(path := tmp_path / "in.xlsx")
    found = prepared(path, scale="none")
    assert_array_equal(found.X, NUMBERS)
    first = [found.table.cell(0, column) for column in (0, 1, 3, 5)]
    assert first == ["0001", "Köln", f"{NUMBERS[0, 1]:.0f}", "2024-01-31"]
    assert "It has Sheet, Pay, Data" in refusal(path, sheet="Other")
    assert prepared(path, sheet="Pay").preprocessor.features == ["salary"]

    sheet["E9"] = "many"
    book.save(path)
    assert "sheet 'Data', line 9, column 'visits'" in refusal(path)
    sheet["XFD1000000"] = 1
    book.save(path)
    assert "larger than 4 GB" in refusal(path)


@pytest.mark.parametrize("name", ["in.xlsx", "in.parquet", "in.npy"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    assert f"{name}: damaged, or not" in refusal(save(tmp_path, CLEAN, name))


def test_parquet_types(tmp_path):
    columns = {
        "cents": [Decimal("1.50"), None, Decimal("3.25")],
        "count": pa.array([7, 7, 9], pa.uint8()),
        "as text": pa.array(["1.234", "NA", "2"], pa.large_string()),
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "when": [datetime.datetime(2024, 1, 1)] * 3,
        "flag": [True, False, None],
        "tags": [["x"], [], None],
        "nothing": pa.nulls(3),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "in.parquet")
    found = prepared(path, scale="none")
    assert_array_equal(found.X, [[1.5, 7, 1.234, 1], [2.375, 7, 1.617, 0], [3.25, 9, 2, 0.5]])
    roles = [decision.role for decision in found.decisions[3:]]
    assert roles == ["text", "date", "number", "other", "empty"]
    assert "--max-gigabytes" in refusal(path, max_gigabytes=1e-8)
    assert "Ignored --skip-rows" in prepared(path, skip_rows=1).notes[0]


def test_an_embedding_is_used_alone_and_unscaled(tmp_path):
    vectors = NUMBERS.astype(np.float32)
    table = pa.table({"likes": NUMBERS[:, 1], "vector": list(vectors)})
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=25)
    found = prepared(path)
    assert_array_equal(found.X, vectors, strict=True)
    assert found.decisions[0].role == "unused"
    both = prepared(path, columns=["likes", "vector"]).X
    assert both[:, 0].std() == pytest.approx(1) and (both[:, 1:] == vectors).all()

    assert unscaled(pa.table({"v": [[1.0, 2.0], None, [3.0, None]]})).tolist() == [[1, 2], [3, 2]]
    ragged = pa.table({"v": [[1.0, 2.0], [3.0]]})
    assert "row 2, column 'v': a list of 1 numbers" in refusal(ragged)


def test_npy_is_neither_copied_nor_scaled(tmp_path):
    np.save(path := tmp_path / "in.npy", NUMBERS)
    X = prepared(path).X
    assert_array_equal(X, NUMBERS)
    assert not X.flags.writeable
    assert "row index 1: inf at index 0" in refusal(np.array([[1, 2], [np.inf, 3]]))
    assert "shape (2, 2, 2)" in refusal(np.zeros((2, 2, 2)))
    np.save(path, np.array([{}], object))
    assert "not a .npy file of numbers" in refusal(path)


def test_a_data_frame():
    frame = pd.DataFrame(rows()[1:], columns=HEADER).astype({"income": float, "visits": "Int64"})
    assert_array_equal(unscaled(frame), NUMBERS)
    assert len(prepared(frame.iloc[::2]).X) == N_ROWS // 2
    assert prepared(frame.iloc[[9, 2, 30, 4, 2]]).preprocessor.features == FEATURES
