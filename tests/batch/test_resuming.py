"""Jobs that are stopped, killed or run again."""

import errno
import json
import os
import shutil
import signal
import time
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

from gpukmeans import batch
from gpukmeans.batch.checkpoint import Progress, read_checkpoint, write_checkpoint
from gpukmeans.sources.storage import Local, locate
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
    leave,
    start,
)
from tests.processes import not_on_windows
from tests.truth import blobs


def interrupted(shards, out, iteration, **options):
    with pytest.raises(KeyboardInterrupt):
        batch.cluster(shards, K, out, report=Interrupt(iteration, leave), **options)
    assert [*contents(out)] == ["checkpoint.npz"]


def saved_iterations(out):
    return read_checkpoint(locate(out / "checkpoint.npz"))[1].n_iter.max()


@pytest.mark.parametrize("options", [{"n_init": 3}, {"max_iter": 3}])
def test_stopping_after_every_iteration_changes_no_byte(shards, out, tmp_path, options):
    batch.cluster(shards, K, tmp_path / "straight", **options)
    stops = 0
    while not (out / "summary.json").exists():
        try:
            report = Interrupt(stops + 1, leave)
            batch.cluster(shards, K, out, report=report, memory=stops % 2 * 2 * SMALL, **options)
        except KeyboardInterrupt:
            stops += 1
            assert saved_iterations(out) == stops
    assert stops >= 3
    assert contents(out) == contents(tmp_path / "straight")


def test_a_killed_process_resumes(shards, out, X):
    words = "cluster", shards, "-k", K, "-o", out, MEMORY, "--tol=0", "--checkpoint-every=2"
    with start(*words) as job:
        next(it for it in map(json.loads, job.stdout) if it.get("iteration") == 3)
        job.kill()
    (out / ".gpukmeans-0123.part").write_bytes(b"half a checkpoint")
    cluster(shards, out, "--tol=0")
    assert_same_fit(out, X, in_memory(X, tol=0))


@not_on_windows
def test_sigterm_saves_a_checkpoint(shards, out, X, expected, monkeypatch):
    def terminate(line):
        if "iteration 3:" in line:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr("gpukmeans.cli.batch_jobs.say", terminate)
        cluster(shards, out, status=143)
    assert saved_iterations(out) == 3
    found = events(cluster(shards, out, "--progress=json"))
    assert [(it["event"], it["iteration"]) for it in found[2:4]] == [
        ("resumed", 3),
        ("iteration", 4),
    ]
    assert_same_fit(out, X, expected)


@pytest.mark.parametrize(
    ("options", "seconds", "saved"),
    [([], 60, [0, 5]), ([], 0, [0, 1, 2, 3, 4, 5]), (["--checkpoint-every=2"], 0, [0, 2, 4, 5])],
)
def test_when_checkpoints_are_written(shards, out, options, seconds, saved, monkeypatch):
    monkeypatch.setattr("gpukmeans.batch.fitting.CHECKPOINT_SECONDS", seconds)
    found = events(cluster(shards, out, "--tol=0", "--max-iter=5", "--progress=json", *options))
    assert sorted({it["iteration"] for it in found if it["event"] == "checkpoint"}) == saved


@pytest.mark.parametrize("name", ["checkpoint.npz", "summary.json"])
def test_another_job_is_refused_by_name(shards, out, X, name):
    interrupted(shards, out, 1) if name == "checkpoint.npz" else cluster(shards, out)
    before = contents(out)
    error = cluster(shards, out, "--seed=1", status=1).stderr
    assert f"{name} is of another job: its seed is 0, not 1" in error

    changed = X.copy()
    changed[-1, -1] += 1
    np.save(shards / "part-11.npy", changed[31000:])
    assert "its data checksum is" in cluster(shards, out, status=1).stderr
    assert contents(out) == before
    cluster(shards, out, "--force")
    assert_same_fit(out, changed, in_memory(changed))


def test_the_same_rows_may_be_stored_otherwise(shards, out, X, expected, tmp_path):
    interrupted(shards, out, 2)
    np.save(tmp_path / "x.npy", X)
    assert "Resumed after iteration 2" in cluster(tmp_path / "x.npy", out, MEMORY, "-f").output
    assert_same_fit(out, X, expected)


def test_a_finished_job_is_left_alone(shards, out, X, expected):
    cluster(shards, out)
    stamps = [path.stat().st_mtime_ns for path in sorted(out.iterdir())]
    assert events(cluster(shards, out, "--progress=json"))[-1]["was_finished"]
    assert [path.stat().st_mtime_ns for path in sorted(out.iterdir())] == stamps


@pytest.mark.parametrize("name", ["labels.npy", "model.npz"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 200)])
def test_damaged_results_are_written_again(shards, out, name, damage):
    cluster(shards, out)
    before = contents(out)
    damage(out / name)
    assert not events(cluster(shards, out, "--progress=json"))[-1]["was_finished"]
    assert contents(out) == before


def test_a_checkpoint_that_cannot_be_removed_is_a_warning(shards, out, monkeypatch):
    def remove(place):
        if place.name == "checkpoint.npz":
            raise PermissionError(errno.EACCES, "Permission denied", str(place))

    monkeypatch.setattr(Local, "remove", remove)
    for ending in "Done:", "Already done:":
        result = cluster(shards, out)
        assert ending in result.stdout and "checkpoint could not be removed" in result.stderr


@pytest.mark.parametrize("stage", ["stopped", "done"])
@pytest.mark.parametrize("kind", ["array", "table"])
def test_folders_of_version_0_1(tmp_path, out, kind, stage):
    """That version kept Parquet's whole numbers, and the order of --columns."""
    released, rows = Path(__file__).with_name("version_0_1"), np.arange(600)
    X = np.column_stack([rows * rows % 101, rows * 37 % 89])
    np.save(source := tmp_path / "x.npy", X.astype(np.float32))
    words = ["-k", 3, "-o", out, MEMORY]
    if kind == "table":
        write_table(pa.table({"a": X[:, 0], "b": X[:, 1]}), source := tmp_path / "x.parquet")
        words += ["--columns=b,a", "--scale=none"]
    shutil.copytree(released / f"{kind}_{stage}", out, copy_function=shutil.copy)
    printed = command("cluster", source, *words).stdout
    assert ("Resumed after" if stage == "stopped" else "Already done") in printed
    labels = np.load(released / f"{kind}_done/labels.npy")
    np.testing.assert_array_equal(np.load(out / "labels.npy"), labels)
    command("predict", released / f"{kind}_done", source, "-o", tmp_path / "new.npy", MEMORY)
    np.testing.assert_array_equal(np.load(tmp_path / "new.npy"), labels)


@pytest.mark.parametrize("name", ["labels.npy", "model.npz", "summary.json", "checkpoint.npz"])
def test_files_of_unknown_origin_are_kept(shards, out, name):
    out.mkdir()
    (out / name).write_text("mine")
    error = cluster(shards, out, status=1).stderr
    assert name in error and "--force" in error
    assert contents(out) == {name: b"mine"}


def test_no_flipped_bit_of_a_checkpoint_goes_unnoticed(tmp_path):
    """The centres are long enough for NumPy to stop reading before their checksum."""
    saved = Progress(np.random.default_rng(0).random((1, 64, 64)), np.ones(1), np.ones(1), 0.5)
    write_checkpoint(place := locate(path := tmp_path / "checkpoint.npz"), {}, saved)
    whole = path.read_bytes()
    header = whole.index(b"(1, 64, 64)")
    for at, bit in product(range(header - 60, header + 15), (1, 2, 32)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
        with pytest.raises(ValueError, match="is damaged"):
            read_checkpoint(place)


@not_on_windows
def test_a_full_disk_keeps_the_checkpoint(shards, out, X, expected):
    import resource

    """A limit on the size of files fails a write as a full disk does."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    batch.cluster(shards, K, out.with_name("warm"))  # no kernel is left to be cached
    with start("cluster", shards, "-k", K, "-o", out, preexec_fn=limit) as job:
        error = job.communicate()[1]
    assert job.returncode == 75 and f"File too large: {out / 'labels.npy'}" in error
    assert [*contents(out)] == ["checkpoint.npz"] and saved_iterations(out) == expected.n_iter_
    cluster(shards, out)
    assert_same_fit(out, X, expected)


@pytest.mark.huge
@not_on_windows
def test_killed_at_twenty_random_moments(tmp_path, out):
    """Moments count from the first event: before it, the job has only been importing."""
    np.save(path := tmp_path / "x.npy", X := blobs(3_000_000, 4, 2 * K, dtype="float32"))
    words = (
        "cluster",
        path,
        "-k",
        K,
        "--max-iter=12",
        "--tol=0",
        "--checkpoint-every=1",
        "--memory=30MB",
    )
    command(*words, "-o", tmp_path / "compiling")  # or the timed run would be mostly that
    with start(*words, "-o", tmp_path / "straight") as job:
        times = [json.loads(line)["time"] for line in job.stdout]
    assert_same_fit(tmp_path / "straight", X, in_memory(X, max_iter=12, tol=0))
    finished, kills, rng = contents(tmp_path / "straight"), 0, np.random.default_rng(0)
    while kills < 20:
        with start(*words, "-o", out) as job:
            job.stdout.readline()
            time.sleep(rng.uniform(0, times[-1] - times[0]))
            job.kill()
        left = contents(out) if out.exists() else {}
        kills += job.returncode == -signal.SIGKILL and "summary.json" not in left
        assert all(left[name] == finished[name] for name in left.keys() & finished.keys())
        command(*words, "-o", out)
        assert contents(out) == finished
        shutil.rmtree(out)


def test_ctrl_c_does_not_look_like_bad_input(shards, out, monkeypatch):
    def interrupt(line, err=False):
        if "iteration 3:" in line:
            leave()

    monkeypatch.setattr("gpukmeans.cli.batch_jobs.say", interrupt)
    cluster(shards, out, status=130)
    assert saved_iterations(out) == 3
