"""Dask arrays and `--scheduler`, on worker processes that listen on loopback."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Status, Worker
from scipy.sparse import csr_array

from gpukmeans import KMeans, KMedians, SphericalKMeans, batch
from gpukmeans.backends.cuda.availability import unusable_reason
from gpukmeans.sources.dask_cluster import Cluster
from gpukmeans.sources.sealing import sealed
from gpukmeans.sources.storage import StorageError, locate
from tests import truth
from tests.batch import tables
from tests.batch.jobs import Interrupt, K, assert_same_fit, cluster, command, in_memory
from tests.batch.servers import dask_cluster
from tests.processes import not_on_windows

CHUNKS = (9000, 0, 1, 14_999, 8000, 8000, 0), (5, 7)


@pytest.fixture(scope="module")
def workers(expected):
    """Asking for `expected` compiles the kernels once, for the workers to load."""
    with dask_cluster(n_workers=2, threads_per_worker=2) as local:
        yield local


@pytest.fixture
def client(workers):
    with Client(workers) as connected:
        connected.wait_for_workers(2)
        yield connected


def chunked(X):
    return da.from_array(X, chunks=CHUNKS)


def assert_same(found, expected):
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(found.labels_.compute(), expected.labels_, strict=True)
    np.testing.assert_allclose(found.inertia_history_, expected.inertia_history_, rtol=1e-9)


def test_a_fit_with_uneven_and_empty_chunks(client, X, expected):
    found = in_memory(chunked(X))
    assert_same(found, expected)
    assert found.backend_ == "cpu"
    assert found.inertia_ == pytest.approx(truth.inertia(X, found.cluster_centers_), rel=1e-12)


@pytest.mark.parametrize("has_client", [True, False])
def test_weights_restarts_and_empty_clusters(request, X, has_client):
    if has_client:
        request.getfixturevalue("client")
    weights = np.random.default_rng(0).exponential(size=len(X))
    init = np.concatenate([X[: K - 2], np.full((2, 12), 99)])
    for options in ({"n_init": 2}, {"init": init, "empty_clusters": "random"}):
        found, expected = (KMeans(K, random_state=1, max_iter=3, **options) for _ in range(2))
        found.fit(chunked(X), sample_weight=da.from_array(weights, 7000))
        assert_same(found, expected.fit(X, sample_weight=weights))


@pytest.mark.parametrize("zeros", [[], [20_000]])
def test_spherical(X, zeros):
    X = X.copy()
    X[zeros] = 0
    found, expected = (SphericalKMeans(K, random_state=0, max_iter=3) for _ in range(2))
    found.fit(chunked(X)), expected.fit(X)
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_, strict=True)
    assert found.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)


def test_a_centre_of_copies_is_that_row():
    rows = 100 * np.random.default_rng(10).normal(size=(10, 5))
    model = KMeans(10, init=rows + 0.1).fit(da.from_array(rows.repeat(1999, axis=0), (7000, 5)))
    np.testing.assert_array_equal(model.cluster_centers_, rows)
    assert model.inertia_ == 0


def test_applying_a_model(X, expected):
    rows, centres = chunked(X), expected.cluster_centers_
    squares, weights = truth.squared_distances(X, centres), np.arange(len(X)) % 3
    rows = rows[rows[:, 0] < 1e9]  # chunks of unknown size
    answers = expected.predict(rows), expected.transform(rows), expected.anomaly_scores(rows)
    labels, table, scores = dask.compute(*answers)
    np.testing.assert_array_equal(labels, squares.argmin(axis=1))
    np.testing.assert_allclose(table, np.sqrt(squares), rtol=1e-6)
    np.testing.assert_allclose(scores, np.sqrt(squares.min(axis=1)))
    assert expected.score(rows) == pytest.approx(-truth.inertia(X, centres))
    score = expected.score(rows, sample_weight=weights)
    assert score == pytest.approx(-truth.inertia(X, centres, weights))


def test_bad_input(client, X, expected):
    X = X.copy()
    X[30_000, 2] = np.inf
    for job in (in_memory, lambda rows: expected.predict(rows).compute()):
        with pytest.raises(ValueError, match="infinity at row 30000, column 2"):
            job(chunked(X))
    with pytest.raises(ValueError, match="has 5 features"):
        expected.predict(chunked(X)[:, :5])
    with pytest.raises(TypeError, match="Only KMeans"):
        KMedians(2).fit(chunked(X))


def test_chunks_that_are_not_what_they_seem(X):
    rows = da.from_array(X := X[:900], (300, -1))
    with pytest.raises(ValueError, match="NaN at row 700, column 0"):
        in_memory(da.ma.masked_equal(rows, X[700, 0]))
    with pytest.raises(TypeError, match="dense chunks"):
        in_memory(rows.map_blocks(csr_array))
    with pytest.raises(ValueError, match=r"shape \(300, 5\), but claims \(300, 12\)"):
        in_memory(rows.map_blocks(lambda x: x[:, :5], dtype=X.dtype))
    wider = X + np.float64(1e8)
    claiming = da.from_delayed(dask.delayed(wider), X.shape, np.float32)
    assert_same(in_memory(claiming), in_memory(wider))


def test_rows_stay_on_the_workers(client):
    def bytes_sent():
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    rows = client.persist(da.random.default_rng(0).random((1_000_000, 8), chunks=(125_000, 8)))
    rows.sum().compute()
    before = bytes_sent()
    KMeans(K, random_state=0, max_iter=3).fit(rows)
    assert 0 < bytes_sent() - before < rows.nbytes / 2


def test_the_commands(workers, shards, out, X, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where the workers are not
    scheduler = f"--scheduler={workers.scheduler_address}"
    cluster(shards.name, out, scheduler)
    assert_same_fit(out, X, expected)
    command("predict", out, shards, "-o", tmp_path / "new.npy", scheduler)
    np.testing.assert_array_equal(np.load(tmp_path / "new.npy"), expected.labels_)


@pytest.mark.parametrize(("algorithm", "suffix"), [("kmeans", ".parquet"), ("spherical", ".csv")])
def test_a_table_on_the_workers(workers, table, tmp_path, out, small_samples, algorithm, suffix):
    shards = tables.write_shards(table, tmp_path / "table", suffix)
    options = tables.OPTIONS | {"algorithm": algorithm, "missing": "drop"}
    batch.cluster(shards, 4, out, scheduler=workers.scheduler_address, **options)
    tables.assert_same_by_id(out, table, 4, **options)


def test_no_task_takes_more_chunks_than_fit_a_worker(client, X, expected, monkeypatch):
    taken, submit = [], Cluster.submit

    def counting(cluster, task, *inputs, **where):
        taken.extend(map(len, inputs[1:]))
        return submit(cluster, task, *inputs, **where)

    monkeypatch.setattr(Cluster, "submit", counting)
    monkeypatch.setattr(Cluster, "budgets", lambda it: dict.fromkeys(it.threads(), X.nbytes // 8))
    assert_same(in_memory(da.from_array(X, (2000, -1)), max_iter=2), in_memory(X, max_iter=2))
    assert max(taken) <= 2


def test_tasks_reach_a_scheduler_without_naming_the_package():
    code = "import pickle, sys; sys.modules['gpukmeans'] = None; pickle.load(sys.stdin.buffer)"
    task = cloudpickle.dumps(sealed(locate))
    subprocess.run([sys.executable, "-c", code], input=task, check=True)
    assert pickle.loads(task)("a") == locate("a")


async def pause(worker):
    worker.memory_manager.memory_pause_fraction = False  # or it would resume at once
    worker.status = Status.paused
    await asyncio.sleep(0.1)


@pytest.mark.parametrize("stop", [Worker.close, pause])
def test_losing_the_last_worker_keeps_the_checkpoint(shards, out, monkeypatch, stop):
    monkeypatch.setattr("gpukmeans.batch.workers._PATIENCE_SECONDS", 0.2)
    with (
        dask_cluster(n_workers=1, processes=False, protocol="tcp") as local,
        pytest.raises(StorageError, match="no worker for"),
    ):
        lose = Interrupt(2, lambda: local.sync(stop, local.workers[0]))
        batch.cluster(shards, K, out, scheduler=local.scheduler_address, report=lose)
    assert "Resumed after iteration 2" in cluster(shards, out).output


def test_workers_without_a_gpu_fail_the_job_at_once(workers, shards, out):
    if unusable_reason() is None:
        pytest.skip("there is a GPU")
    scheduler = f"--scheduler={workers.scheduler_address}"
    assert "no GPU is usable" in cluster(shards, out, scheduler, "--backend=cuda", status=1).stderr


def test_a_scheduler_that_is_gone(shards, out):
    with (
        socket.socket() as reserved,
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
    ):
        reserved.bind(("127.0.0.1", 0))
        scheduler = f"--scheduler=tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert "Dask cluster at" in cluster(shards, out, scheduler, status=75).stderr


def test_a_scheduler_lost_midway_keeps_the_checkpoint(shards, out, X, expected):
    with (
        dask_cluster(n_workers=1, processes=False, protocol="tcp") as local,
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        pytest.raises(StorageError, match="Dask cluster at"),
    ):
        options = {"checkpoint_every": 1, "report": Interrupt(2, local.close)}
        batch.cluster(shards, K, out, scheduler=local.scheduler_address, **options)
    assert "Resumed after iteration 2" in cluster(shards, out).output
    assert_same_fit(out, X, expected)


@not_on_windows
def test_a_worker_killed_midway(client, X, expected):
    rows, killed = client.persist(chunked(X).rechunk({1: -1})), []

    def kill(iteration):
        if iteration.number == 2:
            holder = client.who_has(rows)[rows.name, 3, 0][0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)

    assert_same(in_memory(rows, callback=kill), expected)
    assert killed and expected.n_iter_ > 3


@pytest.mark.parametrize("has_client", [True, False])
def test_a_data_frame_stays_lazy_and_is_checked_by_name(request, X, expected, has_client):
    if has_client:
        request.getfixturevalue("client")
    names = [f"x{at}" for at in range(12)]
    frame = dd.from_pandas(pd.DataFrame(X, columns=names), npartitions=3)
    found = in_memory(frame)
    assert_same(found, expected)
    assert found.feature_names_in_.tolist() == names
    np.testing.assert_array_equal(found.predict(frame).compute(), expected.labels_)
    with pytest.raises(ValueError, match="same order"):
        found.predict(frame[names[::-1]])
    with pytest.raises(ValueError, match="column 'x0' is str"):
        in_memory(frame.astype({"x0": str}))
