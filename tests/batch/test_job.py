"""Batch jobs on local files: formats, budgets and bad input."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.parquet import read_table, write_table

from gpukmeans import KMedians, batch, cluster_table, load
from tests import truth
from tests.batch.jobs import (
    MEMORY,
    SMALL,
    Interrupt,
    K,
    assert_same_fit,
    cluster,
    command,
    contents,
    events,
    in_memory,
    open_dataset,
    vectors,
)
from tests.processes import not_on_windows


@pytest.mark.parametrize("options", [[], [MEMORY]])
def test_a_folder_of_shards(shards, out, X, expected, options):
    result = cluster(shards, out, "--progress=json", *options)
    assert_same_fit(out, X, expected)
    start, *_, done = found = events(result)
    assert (start["parts_cached"] < start["parts"]) == bool(options)
    assert [it["iteration"] for it in found if it["event"] == "iteration"] == [
        *range(1, expected.n_iter_ + 1)
    ]
    assert done["event"] == "done" and done["converged"]


@pytest.mark.parametrize(
    "change",
    [np.asfortranarray, lambda X: X.astype("float16"), lambda X: X.astype(">f8"), lambda X: X > 0],
)
def test_unusual_arrays(tmp_path, out, X, change):
    np.save(tmp_path / "x.npy", X := change(X[:20_000]))
    cluster(tmp_path / "x.npy", out, MEMORY, "--max-iter=5")
    assert_same_fit(out, X, in_memory(X, max_iter=5))


def test_restarts_share_their_passes(shards, out, X):
    result = cluster(shards, out, "--n-init=3", "--tol=0.01", "--progress=json")
    assert_same_fit(out, X, in_memory(X, n_init=3, tol=0.01))
    assert [it["restart"] for it in events(result) if it["event"] == "iteration"][:3] == [0, 1, 2]


def test_a_large_array_is_a_batch_job_by_itself(tmp_path, out, X, expected, monkeypatch):
    monkeypatch.setattr("gpukmeans.batch.opening.LARGE_BYTES", 1000)
    np.save(tmp_path / "x.npy", X)
    assert "checkpoint" in cluster(tmp_path / "x.npy", out).output
    assert_same_fit(out, X, expected)
    assert (
        "checkpoint" not in cluster(tmp_path / "x.npy", out, "-f", "--algorithm=minibatch").output
    )


@pytest.mark.parametrize("group_rows", [700, 40_000])
def test_parquet_vectors(tmp_path, out, X, expected, group_rows):
    table = pa.table({"id": np.arange(len(X)), "text": ["a"] * len(X), "v": vectors(X)})
    write_table(table, path := tmp_path / "x.parquet", row_group_size=group_rows)
    cluster(path, out, MEMORY)
    assert_same_fit(out, X, expected)
    model = load(out / "model.npz")
    np.testing.assert_array_equal(model.predict(path), expected.labels_)
    assert read_table(out / "labels.parquet").column_names == ["id", "text", "cluster", "distance"]


def test_parquet_is_read_in_any_order(tmp_path, X, monkeypatch):
    monkeypatch.setattr("gpukmeans.batch.parquet._BATCH_BYTES", 1)
    lists = vectors(X).cast(pa.list_(pa.float32()))
    write_table(pa.table({"v": lists}), tmp_path / "x.parquet", row_group_size=15_000)
    chunks = open_dataset(tmp_path / "x.parquet").chunks(3001)
    for index in [0, 1, 3, 2, 13, 4, 5, 6, 9]:
        assert chunks[index].read().data["v"].combine_chunks() == lists.take([*chunks[index].span])


def test_arrays_in_flight_stay_within_the_budget(tmp_path, out):
    """Copied rows, labels and bounds are NumPy's, so tracemalloc sees them."""
    np.save(path := tmp_path / "x.npy", np.asfortranarray(truth.blobs(3_000_000, 2, 4)))
    batch.cluster(path, 4, tmp_path / "warm", max_iter=1, memory=(budget := SMALL + 12_000_000))
    tracemalloc.start()
    try:
        batch.cluster(path, 4, out, max_iter=2, memory=budget)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budget + 25_000_000  # the samples are extra, and so is the chunk being labelled


def test_predict_streams_any_member(shards, tmp_path, X):
    model = KMedians(3, random_state=0).fit(X[:500])
    model.save(tmp_path / "model.npz")
    words = "predict", tmp_path / "model.npz", shards, "-o", tmp_path / "labels.npy", MEMORY
    command(*words)
    distances = np.abs(X[:, None].astype(float) - model.cluster_centers_).sum(axis=2)
    np.testing.assert_array_equal(np.load(tmp_path / "labels.npy"), distances.argmin(axis=1))
    assert "labels.npy exists" in command(*words, status=1).stderr


def test_predict_scales_as_the_fit_did(tmp_path, out, X):
    table = pa.table({"a": X[:, 0] * 1000, "b": X[:, 1] + 5})
    write_table(table.select(["b", "a"]), tmp_path / "x.parquet")
    fitted = cluster_table(table, 4)
    fitted.save(out)
    command("predict", out, tmp_path / "x.parquet", "-o", tmp_path / "labels.npy", MEMORY)
    np.testing.assert_array_equal(np.load(tmp_path / "labels.npy"), fitted.labels)


def test_predict_refuses_other_rows(shards, tmp_path, X):
    in_memory(X[:100, :5]).save(tmp_path / "model.npz")
    words = "predict", tmp_path / "model.npz", shards, "-o", tmp_path / "labels.npy"
    assert "12 values a row; the model has 5" in command(*words, status=1).stderr
    assert not (tmp_path / "labels.npy").exists()


def with_infinity(X):
    X = X[:22_000].copy()
    X[21_000, 3] = np.inf
    return X


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X[:9, :5], "part-10.npy has 5 columns, but"),
        (lambda X: np.array([["a"]]), "part-10.npy: expected rows of real numbers"),
        (with_infinity, "part-10.npy, row index 21000: inf at index 3 is too large"),
    ],
)
def test_a_wrong_shard_is_named(shards, out, X, change, message):
    np.save(shards / "part-10.npy", change(X))
    result = cluster(shards, out, MEMORY, "--progress=json", status=1)
    assert message in result.stderr and message in events(result)[-1]["message"]
    assert not out.exists()


@pytest.mark.parametrize("name", ["x.npy", "x.parquet"])
@pytest.mark.parametrize("size", [0, 20, -100])
def test_a_truncated_file_is_named(tmp_path, out, X, name, size):
    np.save(tmp_path / "x.npy", X[:99])
    write_table(pa.table({"v": vectors(X[:99])}), tmp_path / "x.parquet")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:size])
    assert f"{name} is truncated" in cluster(tmp_path / name, out, MEMORY, status=1).stderr


@pytest.mark.parametrize("cell", [None, [1.0], [1.0, None], [1.0, np.nan]])
def test_a_bad_vector_in_parquet_is_named(tmp_path, out, cell):
    write_table(pa.table({"v": [[0.0, 1.0]] * 20 + [cell]}), path := tmp_path / "x.parquet", 8)
    assert "row 21, column 'v'" in cluster(path, out, MEMORY, "--missing=refuse", status=1).stderr


@pytest.mark.parametrize("memory", [SMALL, None])
@not_on_windows
def test_a_shard_truncated_midway_is_an_error_not_a_crash(shards, out, memory):
    cut = Interrupt(2, lambda: (shards / "part-10.npy").write_bytes(b""))
    with pytest.raises(ValueError, match=r"part-10\.npy changed while"):
        batch.cluster(shards, K, out, memory=memory, checkpoint_every=1, report=cut)
    assert [path.name for path in out.iterdir()] == ["checkpoint.npz"]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--memory=500"], 2, "such as 500MB"),
        (["--memory=1kB"], 1, "Allow at least"),
        (["--algorithm=kmedians"], 1, "The kmedians algorithm cannot stream"),
        (["-k", "50000"], 1, "40,000 rows cannot make 50,000 clusters"),
        (["--backend=cuda"], 1, "no GPU is usable. Because."),
    ],
)
def test_options_that_cannot_work(shards, out, options, status, message, monkeypatch):
    monkeypatch.setattr("gpukmeans.backends.cuda.availability.unusable_reason", lambda: "Because.")
    assert message in cluster(shards, out, *options, status=status).stderr
    assert not out.exists()


def test_inputs_are_never_replaced(shards, out, X):
    assert "within the input" in cluster(shards, shards / "out", "-f", status=1).stderr
    out.mkdir()
    np.save(out / "labels.npy", X)
    assert "is an input" in cluster(out / "labels.npy", out, "-f", MEMORY, status=1).stderr
    assert "within the input" in cluster(out / "*.npy", out, "-f", status=1).stderr
    in_memory(X[:100]).save(model := out / "model.npz")
    words = "predict", model, out / "*.npy", "-o", out / "labels.npy", "-f"
    assert "within the input" in command(*words, status=1).stderr


@pytest.mark.parametrize(
    "link", [pytest.param(Path.symlink_to, marks=not_on_windows), Path.hardlink_to]
)
@pytest.mark.parametrize("name", ["labels.npy", "model.npz", "summary.json", "checkpoint.npz"])
def test_an_output_that_is_a_link_to_the_input_is_refused(shards, out, link, name):
    before = contents(shards)
    out.mkdir()
    link(out / name, shards / "part-1.npy")
    for source in shards, shards / "part-1.npy":
        assert "Choose another output" in cluster(source, out, "-f", MEMORY, status=1).stderr
    assert contents(shards) == before


def test_predict_keeps_a_file_that_appears_while_it_runs(shards, tmp_path, expected):
    expected.save(tmp_path / "model.npz")
    path = tmp_path / "labels.npy"
    with pytest.raises(FileExistsError):
        batch.predict(tmp_path, shards, path, report=lambda *_, **__: path.write_text("mine"))
    assert path.read_text() == "mine"


def test_clusters_without_rows_are_a_warning(tmp_path, out):
    np.save(tmp_path / "x.npy", np.arange(60.0).reshape(-1, 2) % 6)
    with pytest.warns(UserWarning, match="Only 3 of 8 clusters"):
        batch.cluster(tmp_path / "x.npy", K, out)


def test_the_summary_lists_the_shards_in_order(shards, out):
    cluster(shards, out, "--max-iter=1")
    summary = json.loads((out / "summary.json").read_text())
    assert [it["rows"] for it in summary["shards"]] == [9000, 1, 21_999, 9000]
    assert not summary["scores"]["converged"]


@pytest.mark.parametrize("options", [[], [MEMORY]])
def test_a_model_of_an_array_labels_the_only_list_column(tmp_path, X, expected, options):
    model, source, labels = (tmp_path / name for name in ("m.npz", "a.parquet", "a.npy"))
    expected.save(model)
    write_table(pa.table({"id": np.arange(len(X)), "vector": vectors(X)}), source)
    command("predict", model, source, "-o", labels, *options)
    np.testing.assert_array_equal(np.load(labels), expected.labels_)
    write_table(pa.table({"title": vectors(X), "body": vectors(X)}), source)
    error = command("predict", model, source, "-o", labels, "--force", *options, status=1).stderr
    assert "exactly one list column" in error


def test_labels_left_by_a_replaced_run_are_pointed_out(shards, out):
    cluster_table(pa.table({"spend": [10, 12, 90, 95]}), 2).save(out)
    warnings = cluster(shards, out, "--force", "--quiet").stderr
    assert "labels.parquet is not from this run" in warnings and "labels.npy" not in warnings


@pytest.mark.parametrize("tol", ["inf", "nan"])
def test_a_tolerance_that_json_cannot_hold_is_refused(shards, out, tol):
    assert "tol must be a finite" in cluster(shards, out, "--tol", tol, status=2).stderr
