"""Which files and columns are a job's rows."""

import json
import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow.parquet import read_table, write_table

from gpukmeans import batch
from tests.batch.jobs import MEMORY, assert_same_fit, cluster, events, open_dataset, vectors
from tests.processes import not_on_windows


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def rows_of(path):
    parts = [chunk.read().data for chunk in open_dataset(path).chunks(1000)]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_tables(parts)


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [("*.npy", [0]), ("day*/a*", [1, 3]), ("**/a*.npy", [0, 1, 4, 3]), ("day2/**", [1, 2, 4])],
)
def test_patterns(folder, pattern, numbers, monkeypatch):
    names = "a", "day2/a", "day2/b", "day10/a", "day2/more/a", "day2/_temporary/a"
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        np.save(folder / name, [[number]])
    assert rows_of(folder / pattern).ravel().tolist() == numbers
    monkeypatch.chdir(folder)
    assert rows_of(pattern).ravel().tolist() == numbers


def test_many_small_shards_are_joined(folder, out, X, expected):
    for number, rows in enumerate(np.split(X, 200)):
        np.save(folder / f"{number}.npy", rows)
    start = events(cluster(folder, out, MEMORY, "--progress=json"))[0]
    assert start["shards"] == 200 and start["parts"] < 40
    assert_same_fit(out, X, expected)
    np.save(folder / "123.npy", np.where(np.arange(200)[:, None] == 7, np.nan, rows))
    assert (
        "123.npy, row index 7:" in cluster(folder, out, "-f", "--missing=refuse", status=1).stderr
    )


def test_dtypes_are_joined_as_numpy_joins_them(folder, X):
    parts = [X[:3000].astype("i2"), X[:50].astype(">f4"), X[:2000].astype("f8") + 1e-12]
    for number, rows in enumerate([*parts, np.empty((0, 0))]):
        np.save(folder / f"{number}.npy", rows)
    np.testing.assert_array_equal(rows_of(folder), np.concatenate(parts), strict=True)


def test_parquet_columns_are_matched_by_name(folder, out):
    tables = {"a": [1], "b,c": [0.5]}, {"b,c": [Decimal("1.25")], "a": [2.5]}, {"other": []}
    for number, table in enumerate(tables):
        write_table(pa.table(table), folder / f"{number}.parquet")
    assert rows_of(folder).to_pydict() == {"a": [1, 2.5], "b,c": [0.5, 1.25]}
    write_table(pa.table({"a": [1]}), folder / "3.parquet")
    assert "3.parquet has no column 'b,c'" in cluster(folder, out, status=1).stderr
    write_table(pa.table({"a": ["one"]}), folder / "3.parquet")
    assert "3.parquet does not match" in cluster(folder, out, status=1).stderr


def test_hive_partitions_are_columns(folder, out):
    for name, values in {"S%C3%A3o Paulo": [1, 2], "__HIVE_DEFAULT_PARTITION__": [9]}.items():
        (partition := folder / f"city={name}").mkdir()
        write_table(pa.table({"x": values}), partition / "0.parquet")
    batch.cluster(folder, 2, out)
    assert read_table(out / "labels")["city"].to_pylist() == ["São Paulo", "São Paulo", None]


def test_a_finished_job_notices_a_renamed_partition(folder, out):
    pd.DataFrame({"x": [1.5, 9, 4], "day": [1, 1, 2]}).to_parquet(folder, partition_cols=["day"])
    batch.cluster(folder, 2, out)
    (folder / "day=2").rename(folder / "day=3")
    batch.cluster(folder, 2, out)
    assert read_table(out / "labels")["day"].to_pylist() == [1, 1, 3]


def test_a_partition_is_a_feature_only_if_asked_for(folder, out):
    frame = pd.DataFrame({"id": range(12), "x": [1.5, 9] * 6, "store": [3] * 6 + [70] * 6})
    frame.to_parquet(folder, partition_cols=["store"])
    summary = batch.cluster(folder, 2, out)
    assert [it["role"] for it in summary["columns"]] == ["ID", "number", "partition"]
    joined = pd.read_parquet(folder).merge(pd.read_parquet(out / "labels"))
    assert len(joined) == 12 and (joined.groupby("x")["cluster"].nunique() == 1).all()
    summary = batch.cluster(folder, 2, out, columns="store", overwrite=True)
    assert sorted(it["means"]["store"] for it in summary["clusters"]) == [3, 70]


def test_a_repeated_column_name_is_refused(folder):
    write_table(pa.table([[1], [2]], names=["a", "a"]), folder / "0.parquet")
    with pytest.raises(ValueError, match="several columns named 'a'"):
        rows_of(folder)


def test_a_column_of_tensors(folder, X):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(X[:99].reshape(-1, 3, 4))
    write_table(pa.table({"v": tensors}), folder / "0.parquet")
    summary = batch.cluster(folder, 1, folder.with_name("out"))
    np.testing.assert_allclose([*summary["means"].values()], X[:99].mean(axis=0), rtol=1e-5)


def test_parquet_needs_no_extension_and_other_files_are_named(folder, out, X):
    for name in "0.parquet", "000001_0":
        write_table(pa.table({"v": vectors(X[:99]), "paid": X[:99, 0] > 0}), folder / name)
    (folder / "notes.txt").write_text("mine")
    result = cluster(folder, out)
    assert "Carried along, unused" in result.stdout
    assert "Left out 1 file(s)" in result.stderr and "notes.txt" in result.stderr
    assert json.loads((out / "summary.json").read_text())["rows"] == 198


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_is_refused(shards, out, log):
    (shards / log).parent.mkdir()
    (shards / log).touch()
    assert "deleted and outdated rows" in cluster(shards, out, status=1).stderr


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("source", ["t/**/*.parquet", "*/data/*/*", "t/data/day=1/*", "t/data"])
def test_a_part_of_a_table_with_a_log_is_refused(folder, out, X, log, source):
    for name in log, "data/day=1/0.parquet":
        (folder / "t" / name).parent.mkdir(parents=True)
        write_table(pa.table({"v": vectors(X[:99])}), folder / "t" / name)
    assert "deleted and outdated rows" in cluster(folder / source, out, status=1).stderr


@pytest.mark.parametrize("target", [".", "v1"])
@not_on_windows
def test_a_link_does_not_repeat_rows(folder, shards, out, target):
    shutil.move(shards, folder / "v1")
    (folder / "latest").symlink_to(target)
    assert "whose rows would repeat" in cluster(folder, out, status=1).stderr


def test_a_vector_in_each_file_is_not_taken_for_a_column(folder, out, X):
    for number in range(9):
        np.save(folder / f"{number}.npy", X[number])
    assert "shape (1, 12) or (12, 1)" in cluster(folder, out, status=1).stderr
