import errno
import hashlib
import json

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score

from gpukmeans.algorithms.variants import NEAREST_VARIANTS
from gpukmeans.cli import main
from tests.cli.test_main import modules_imported_by
from tests.tables.samples import GROUPS, read_back, rows, save, with_cell


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def source(tmp_path):
    return save(tmp_path, rows())


def test_cluster_prints_every_decision_and_its_summary_repeats_the_run(tmp_path):
    source = save(tmp_path, with_cell(rows(), 2, "visits", "-1"))
    options = "--na-values=-1", "--exclude", "income", "--scale", "robust", "--seed", 7
    printed = run("cluster", source, "-k", 5, "-o", tmp_path / "a", *options).stdout
    for line in [
        "Features (robust): visits, balance",
        "Carried along, ID (leading zeros): member",
        "Carried along, text: city",
        "Carried along, excluded (by --exclude): income",
        "Carried along, date: joined",
        "Filled missing values: 1 in visits.",
    ]:
        assert f"  {line}\n" in printed
    first = contents(tmp_path / "a")
    assert sorted(first) == ["labels.csv", "model.npz", "summary.json"]
    summary = json.loads(first["summary.json"])
    assert summary["parameters"]["seed"] == 7 and summary["columns"][3]["gaps"] == 1
    assert summary["input"]["sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    assert run(*summary["command"][1:], "-o", tmp_path / "b", "-q").output == ""
    assert contents(tmp_path / "b") == first


@pytest.mark.parametrize("algorithm", NEAREST_VARIANTS)
def test_predict_gives_the_rows_that_cluster_wrote(tmp_path, source, algorithm):
    out, options = tmp_path / "out", ("--algorithm", algorithm, "--n-init", 3)
    run("cluster", source, "-k", 3, "-o", out, "--exclude", "income", *options)
    run("predict", out, source, "-o", tmp_path / "new/again.csv")
    written = read_back(out / "labels.csv")
    assert read_back(tmp_path / "new/again.csv") == written
    if algorithm != "kernel":  # it may follow the gaps between whole numbers of visits instead
        assert adjusted_rand_score(GROUPS, [row[-2] for row in written[1:]]) == 1
    assert json.loads((out / "summary.json").read_text())["parameters"]["algorithm"] == algorithm


def test_max_iter_and_tol_limit_the_fit_of_a_table(tmp_path):
    np.save(source := tmp_path / "in.npy", np.random.default_rng(0).random((2000, 2)))

    def iterations(*options):
        run("cluster", source, "-k", 9, "--algorithm", "kmedians", "-o", tmp_path, "-f", *options)
        return json.loads((tmp_path / "summary.json").read_text())["scores"]["iterations"]

    assert iterations("--max-iter", 1) == 1 < iterations("--tol", 0)


def test_carried_cells_that_look_like_decimals_keep_their_quotes(tmp_path):
    table = [["choices", "x"], *([["1,2", "1,4", "2,3"][at % 3], f"{at}.5"] for at in range(40))]
    run("cluster", save(tmp_path, table), "-k", 2, "-o", tmp_path / "out")
    assert [row[:2] for row in read_back(tmp_path / "out/labels.csv")] == table


def test_choose_k(source):
    arguments = "choose-k", source, "-k", "2-5", "--exclude", "income"
    assert "k=3: picked by" in run(*arguments).stdout
    found = json.loads(run(*arguments, "--json").stdout)
    assert found["k"] == 3 and [row["k"] for row in found["table"]] == [1, 2, 3, 4, 5]


def test_nothing_is_replaced_unasked_and_inputs_never(tmp_path, source):
    out = tmp_path / "out"
    run("cluster", source, "-k", 3, "-o", out)
    before = contents(out)
    assert "Use --force" in run("cluster", source, "-k", 2, "-o", out, status=1).stderr
    run("predict", out, source, "-o", out / "labels.csv", status=1)
    run("predict", out, source, "-o", source, "--force", status=1)
    run("cluster", out / "labels.csv", "-k", 2, "-o", out, "--force", status=1)
    assert contents(out) == before and read_back(source) == rows()

    (out / "report.html").touch()
    assert "report.html is not from" in run("cluster", source, "-k", 2, "-o", out, "-f").stderr
    assert contents(out)["labels.csv"] != before["labels.csv"]


def test_a_full_disk_leaves_the_earlier_run_whole(tmp_path, source, monkeypatch):
    def fail(writer, *_):
        writer._file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    run("cluster", source, "-k", 3, "-o", out := tmp_path / "out")
    before = contents(out)
    monkeypatch.setattr("gpukmeans.tables.writing.RowWriter.add", fail)
    assert "No space left" in run("cluster", source, "-k", 2, "-o", out, "-f", status=75).stderr
    assert contents(out) == before


def test_a_reader_that_stops_early_gets_no_message(tmp_path, source, monkeypatch):
    def fail(*_):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    run("cluster", source, "-k", 3, "-o", tmp_path / "out")
    monkeypatch.setattr("gpukmeans.tables.writing.RowWriter.add", fail)
    assert run("predict", tmp_path / "out", source, "-o", tmp_path / "a.csv", status=1).output == ""


@pytest.mark.parametrize(
    "options, status, expected",
    [
        (["-k", 61], 1, "60 rows cannot make 61 clusters"),
        (["-k", 0], 2, "a whole number from 1"),
        (["-k", 2, "--encoding", "utf-9"], 2, "no text encoding called 'utf-9'"),
        (["-k", 2, "--encoding", "utf-32"], 1, "line 1: not utf-32 text"),
        (["-k", 2, "--delimiter", "::"], 2, "one ASCII character"),
        (["-k", 2, "--tol", "inf"], 2, "tol must be a finite"),
        (["-k", 2, "--max-gigabytes", "nan"], 2, "must be positive"),
    ],
)
def test_errors_are_a_message_and_write_nothing(tmp_path, source, options, status, expected):
    assert expected in run("cluster", source, "-o", tmp_path / "o", *options, status=status).stderr
    assert not (tmp_path / "o").exists()


def test_escape_codes_in_a_name_do_not_reach_the_terminal(tmp_path):
    table = rows()
    table[0][3] = "\x1b]0;title\x07visits"
    printed = run("cluster", save(tmp_path, table), "-k", 3).stdout
    assert r"\x1b]0;title\x07visits" in printed and "\x1b" not in printed


def test_a_terminal_that_cannot_show_a_name_gets_escapes(tmp_path):
    table = rows()
    table[0][3] = "收入"
    result = CliRunner("ascii").invoke(main, ["cluster", str(save(tmp_path, table)), "-k", "3"])
    assert result.exit_code == 0 and r"high \u6536\u5165" in result.stdout


def test_the_commands_import_neither_pandas_nor_scikit_learn(tmp_path):
    table = with_cell(rows(["=a", "b,c"], lambda value: f"${value:,.2f}"), 2, "visits", "")
    source, heavy = save(tmp_path, table), {"pandas.core", "sklearn", "matplotlib", "pyarrow"}
    arguments = "cluster", source, "-k", "3", "-o", tmp_path / "out", "--one-hot", "city"
    assert modules_imported_by(*arguments) & heavy == {"pyarrow"}
    arguments = "predict", tmp_path / "out", source, "-o", tmp_path / "again.parquet"
    assert modules_imported_by(*arguments) & {*heavy, "numba"} == {"pyarrow"}


@pytest.mark.parametrize("model", ["a", "a/model.npz"])
def test_predict_notices_swapped_arguments(tmp_path, source, model):
    run("cluster", source, "-k", 2, "-o", tmp_path / "a")
    result = run("predict", source, tmp_path / model, "-o", tmp_path / "b.csv", status=2)
    assert "Give MODEL first" in result.stderr
