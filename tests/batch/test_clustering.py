"""One table gives one result, however it is stored and whatever it is streamed through."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow.parquet import read_table

from gpukmeans import KMeans, batch, cluster_table, load
from gpukmeans.tables.sampling import sample_rows
from tests.batch import jobs
from tests.batch.jobs import MEMORY, SMALL, command, contents, vectors
from tests.batch.tables import OPTIONS, assert_same_by_id, write, write_shards

pytestmark = pytest.mark.usefixtures("small_samples")


@pytest.fixture
def shards(table, tmp_path):
    return write_shards(table, tmp_path / "shards")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm": "spherical", "memory": SMALL},
        {"scale": "robust", "missing": "drop", "memory": SMALL},
        {"scale": "log", "n_init": 2},
        {"scale": "min-max", "weights": None},
        {"effort": "quick"},
        {"max_samples": 500, "algorithm": "spherical"},
        {"scale": "rows", "columns": "spend,age,flag"},
    ],
    ids=str,
)
def test_shards_give_the_clusters_of_one_table(shards, table, out, options):
    options = OPTIONS | options
    summary = batch.cluster(shards, 4, out, **options)
    options.pop("memory", None)
    expected = assert_same_by_id(out, table, 4, **options)
    expected.model.save(out / "expected.npz")
    assert (out / "model.npz").read_bytes() == (out / "expected.npz").read_bytes()
    assert [*summary] == [*expected.summary] and summary["columns"] == expected.summary["columns"]
    assert summary["scores"]["inertia"] == pytest.approx(expected.scores["inertia"], rel=1e-11)
    for found, segment in zip(summary["clusters"], expected.segments, strict=True):
        assert (found["name"], found["rows"]) == (segment.name, segment.rows)
        assert found["means"] == pytest.approx(segment.means, rel=1e-9)


def test_medians_and_scales_are_those_of_all_rows(shards, table, out):
    notes = batch.cluster(shards, 2, out, **OPTIONS)["notes"]
    model, frame = load(out / "model.npz"), table.to_pandas().replace(-999, np.nan)
    assert model.features == ["spend", "age", "plan=basic", "plan=gold", "plan=plus", "flag"]
    frame, scaler = frame[["spend", "age", "flag"]], model.preprocessor.scaler
    assert scaler.fill[[0, 1, 5]].tolist() == frame.median().tolist()
    filled = frame.fillna(frame.median())
    np.testing.assert_allclose(scaler.shift[[0, 1, 5]], filled.mean(), rtol=1e-13)
    np.testing.assert_allclose(scaler.scale[[0, 1, 5]], filled.std(ddof=0), rtol=1e-12)
    assert f"Filled missing values: {table['spend'].null_count} in spend, 1 in age." in notes


def test_ids_that_a_sample_cannot_tell(table, tmp_path, out):
    """A count that starts again in each file, and numbers too sparse for a sample to repeat."""
    rng, n = np.random.default_rng(0), len(table)
    sparse = rng.choice(n * n // 25, n, replace=False)
    more = {"n": np.arange(n) % 1000, "acct": sparse, "income": rng.integers(0, 10**6, n)}
    table = pa.table({"id": table["id"], "age": table["age"]} | more)
    summary = batch.cluster(write_shards(table, tmp_path / "other"), 2, out, max_iter=2)
    assert [it["role"] for it in summary["columns"]] == ["ID", "number", "ID", "ID", "number"]
    assert summary["columns"] == assert_same_by_id(out, table, 2, max_iter=2).summary["columns"]


def test_labels_join_to_the_folder_as_pandas_reads_it(shards, out):
    batch.cluster(shards, 4, out, **OPTIONS)
    joined = pd.read_parquet(shards).merge(pd.read_parquet(out / "labels")[["id", "cluster"]])
    np.testing.assert_array_equal(joined["cluster"], load(out / "model.npz").predict(joined))


def test_small_shards_share_a_file_of_labels(shards, out):
    listed = pd.DataFrame(batch.cluster(shards, 2, out, max_iter=1)["shards"])
    sizes = listed.groupby("labels")["rows"].sum().to_dict()
    assert 1 < len(sizes) < len(listed)
    assert sizes == {f"labels/{it.name}": len(read_table(it)) for it in (out / "labels").iterdir()}


def test_labels_of_csv_shards_join_to_them_and_keep_their_codes(tmp_path, out):
    """The last shard alone shows that `ref` is no number."""
    (shards := tmp_path / "shards").mkdir()
    header = "id,zip,item code,ref no,x,visits\n"
    (shards / "0.csv").write_text(header + "7,0001,1.10,5,1.50,3\n-2,1020,1.1,6,NA,\n")
    (shards / "1.csv").write_text(header + "9007199254740993,4000,2.5,+7,8,40\n")
    batch.cluster(shards, 2, out, columns="x,visits")
    batch.predict(out, shards, tmp_path / "all.parquet")
    for path in out / "labels", tmp_path / "all.parquet":
        assert read_table(path).drop_columns(["cluster", "distance"]).to_pydict() == {
            "id": [7, -2, 2**53 + 1],
            "zip": ["0001", "1020", "4000"],
            "item code": ["1.10", "1.1", "2.5"],
            "ref no": ["5", "6", "+7"],
            "x": [1.5, None, 8],
            "visits": [3, None, 40],
        }
    assert len(pd.read_csv(shards / "0.csv").merge(pd.read_parquet(out / "labels"), on="id")) == 2
    rows = load(out / "model.npz").label(shards / "0.csv").to_arrow()
    assert rows.select(["id", "zip", "x"]) == read_table(path).select(["id", "zip", "x"])[:2]


def test_a_centre_of_copies_is_that_row(tmp_path, out):
    X = np.repeat(rows := 100 * np.random.default_rng(10).normal(size=(10, 5)), 3999, axis=0)
    KMeans(10, init=rows + 0.1, max_iter=1).fit(rows + 0.1).save(init := tmp_path / "init.npz")
    summary = batch.cluster(jobs.write_shards(X, tmp_path / "shards"), None, out, init=init)
    assert summary["scores"]["inertia"] == 0
    np.testing.assert_array_equal(load(out / "model.npz").cluster_centers_, rows)


@pytest.mark.parametrize("algorithm", ["kmeans", "spherical"])
@pytest.mark.parametrize(
    "odd", [np.ones(12), np.zeros(12), np.full(12, np.nan), [np.nan] + [1] * 11]
)
def test_embeddings_with_an_odd_row(X, tmp_path, out, algorithm, odd):
    X = X[:9000].copy()
    X[np.setdiff1d(np.arange(7000, 7100), sample_rows(len(X), 2000))[0]] = odd
    table = pa.table({"id": np.arange(len(X)), "v": vectors(X)})
    options = {"algorithm": algorithm, "max_iter": 5}
    batch.cluster(write_shards(table, tmp_path / "shards"), 5, out, memory=SMALL, **options)
    assert_same_by_id(out, table, 5, **options)


@pytest.mark.parametrize("algorithm", ["kmeans", "spherical"])
def test_arrays_with_a_missing_value_outside_the_sample(X, tmp_path, out, algorithm):
    X, options = X.copy(), {"algorithm": algorithm, "max_iter": 3}
    X[np.setdiff1d(np.arange(9000, 9100), sample_rows(len(X), 2000))[0], 3] = np.nan
    batch.cluster(jobs.write_shards(X, tmp_path / "shards"), 5, out, **options)
    expected = cluster_table(X, 5, **options)
    np.testing.assert_array_equal(np.load(out / "labels.npy"), expected.labels)
    np.testing.assert_array_equal(
        load(out / "model.npz").model.centres, expected.model.model.centres
    )


def test_k_auto_and_the_report(shards, table, out):
    printed = command("cluster", shards, "-k", "auto", "-o", out, "--report").stdout
    expected = assert_same_by_id(out, table, "auto")
    assert f"{len(expected.segments)} clusters in" in (page := (out / "report.html").read_text())
    assert "those of a sample of 2,0" in page and "12,000 rows, 7 columns" in printed


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz"])
def test_a_text_too_large_for_memory_streams_to_the_same_file(table, tmp_path, name, monkeypatch):
    words = "cluster", write(table, tmp_path / name), "-k", 4, "--max-iter=3", "-o"
    command(*words, tmp_path / "held")
    monkeypatch.setattr("gpukmeans.batch.text._BLOCK_BYTES", 50_000)
    assert "checkpoint" in command(*words, tmp_path / "streamed", "--max-gigabytes=1e-5").stdout
    held, streamed = contents(tmp_path / "held"), contents(tmp_path / "streamed")
    assert [streamed[it] for it in ("labels.csv", "model.npz")] == [*held.values()][:2]


def test_starting_from_a_model_keeps_the_numbers_of_its_clusters(shards, table, tmp_path, out):
    """The first run saw other rows, so its scales differ."""
    options = {"columns": "spend,age", "scale": "log", "na_values": "-999"}
    first = cluster_table(table.take(np.arange(0, len(table), 7)), 3, seed=5, **options)
    first.save(tmp_path / "first")
    batch.cluster(shards, None, out, init=tmp_path / "first", **options)
    later = assert_same_by_id(out, table, 3, init=tmp_path / "first", **options)
    assert np.mean(later.labels[::7] == first.labels) > 0.9
    words = "cluster", shards, "--init", tmp_path / "first"
    assert "they differ in flag, weight" in command(*words, status=1).stderr
    assert "has 3 clusters, not 4" in command(*words, "-k4", "--columns=age,spend", status=1).stderr


def test_shards_of_an_earlier_run_are_never_left_among_the_new(shards, table, out):
    batch.cluster(shards, 2, out, max_iter=1)
    (out / "summary.json").unlink()
    with pytest.raises(FileExistsError):
        batch.cluster(shards, 2, out, max_iter=1)
    batch.cluster(shards / "part-1*", 2, out, max_iter=1, overwrite=True)
    summary = json.loads((out / "summary.json").read_text())
    assert len(read_table(out / "labels")) == summary["rows"] < len(table)


def test_a_finished_job_notices_new_ids(table, tmp_path, out):
    batch.cluster(write_shards(table, tmp_path / "shards"), 2, out, max_iter=1)
    table = table.set_column(0, "id", pa.array(np.arange(len(table))))
    batch.cluster(write_shards(table, tmp_path / "shards"), 2, out, max_iter=1)
    assert read_table(out / "labels")["id"] == table["id"]


def test_predict_writes_what_cluster_wrote(shards, table, tmp_path, out):
    batch.cluster(shards, 4, out, **OPTIONS)
    command("predict", out, shards, "-o", tmp_path / "new")
    assert contents(tmp_path / "new") == {"_SUCCESS": b""} | contents(out / "labels")
    assert "exists" in command("predict", out, shards, "-o", tmp_path / "new", status=1).stderr
    command("predict", out, shards, "-o", tmp_path / "all.parquet", MEMORY)
    assert read_table(tmp_path / "all.parquet") == read_table(out / "labels")

    other = table.set_column(4, "plan", pa.array(["trial"] * len(table)))
    words = "predict", out, write_shards(other, tmp_path / "other", ".csv"), "-o", out / "a.npy"
    assert "plan: 12,000 rows of no known category" in command(*words).stdout
