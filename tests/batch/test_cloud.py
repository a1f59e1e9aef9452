"""Batch jobs against an S3 server on loopback."""

import pickle
import secrets

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from fsspec.spec import AbstractBufferedFile
from pyarrow.parquet import write_table

from gpukmeans import batch
from gpukmeans.batch.listing import list_shards
from gpukmeans.sources.storage import Remote, StorageError, locate, redacted
from tests.batch import tables
from tests.batch.jobs import (
    MEMORY,
    SMALL,
    Interrupt,
    K,
    assert_same_fit,
    cluster,
    command,
    contents,
    open_dataset,
    vectors,
)
from tests.batch.servers import SECRET, s3_server


@pytest.fixture(scope="module")
def server():
    with s3_server() as flaky:
        yield flaky


@pytest.fixture
def s3(server):
    server.reset()
    return fsspec.filesystem("s3", use_listings_cache=False)


@pytest.fixture
def bucket(s3, shards):
    s3.mkdir(name := f"s3://test-{secrets.token_hex(4)}")
    s3.put(str(shards), f"{name}/shards", recursive=True)
    return name


def downloaded(s3, url, folder):
    s3.get(url, str(folder), recursive=True)
    return folder


def test_from_a_bucket_to_a_bucket(s3, bucket, out, X, expected, tmp_path):
    result = cluster(f"{bucket}/shards/", f"{bucket}/out", "--progress=json")
    assert_same_fit(downloaded(s3, f"{bucket}/out", out), X, expected)
    for text in (result.output.encode(), *contents(out).values()):
        assert SECRET.encode() not in text and b"dummy-key-id" not in text

    write_table(pa.table({"v": vectors(X)}), tmp_path / "x.parquet", row_group_size=15_000)
    s3.put(str(tmp_path / "x.parquet"), f"{bucket}/x.parquet")
    command("predict", f"{bucket}/out", f"{bucket}/x.parquet", "-o", f"{bucket}/new.npy", MEMORY)
    assert s3.cat(f"{bucket}/new.npy") == (out / "labels.npy").read_bytes()


@pytest.mark.parametrize(
    ("algorithm", "suffix"), [("kmeans", ".csv.gz"), ("spherical", ".parquet")]
)
def test_a_table_in_a_bucket(s3, bucket, table, tmp_path, out, small_samples, algorithm, suffix):
    s3.put(str(tables.write_shards(table, tmp_path / "t", suffix)), f"{bucket}/t", recursive=True)
    options = tables.OPTIONS | {"algorithm": algorithm}
    batch.cluster(f"{bucket}/t", 4, f"{bucket}/out", **options)
    tables.assert_same_by_id(downloaded(s3, f"{bucket}/out", out), table, 4, **options)


def test_a_pattern_in_a_bucket(s3, bucket):
    s3.pipe(f"{bucket}/shards/old/part-1.npy", b"not read")
    names = [str(file) for file in list_shards(locate(f"{bucket}/sh*/part-1*.npy")).shards]
    assert names == [f"{bucket}/shards/part-{number}.npy" for number in (1, 10, 11)]


def test_keys_in_the_settings_are_not_sent_to_workers(bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf["s3"], "key", "dummy-key-id")
    monkeypatch.setitem(fsspec.config.conf["s3"], "secret", SECRET)
    sent = pickle.dumps(locate(bucket) / "shards/part-1.npy")
    assert SECRET.encode() not in sent and pickle.loads(sent).is_file()


def test_long_reads_and_single_rows(bucket, X, monkeypatch):
    monkeypatch.setattr("gpukmeans.sources.storage._REQUEST_BYTES", 300_001)
    [chunk] = open_dataset(f"{bucket}/shards/part-10.npy").chunks()
    np.testing.assert_array_equal(chunk.read().data, X[9001:31000])
    np.testing.assert_array_equal(chunk.take(np.array([5, 20_000]))[0], X[[9006, 29_001]])


@pytest.mark.parametrize(("window", "most"), [(10**9, 3), (2_000_000, 6)])
def test_wide_parquet_takes_few_requests(server, s3, bucket, window, most):
    table = pa.table({f"x{at}": np.random.default_rng(at).random(4000) for at in range(100)})
    with s3.open(f"{bucket}/x.parquet", "wb") as file:
        write_table(table, file, row_group_size=1000)
    [chunk] = open_dataset(f"{bucket}/x.parquet", 8 * window).chunks()
    server.reset()
    assert chunk.read(table.column_names[::2]).data == table.select(range(0, 100, 2))
    assert len(server.requests) <= most


def test_a_failed_request_is_retried(server, bucket, out, X, expected):
    failures = iter([True])
    server.fails = lambda request: "HTTP_RANGE" in request and next(failures, False)
    cluster(f"{bucket}/shards", out)
    assert_same_fit(out, X, expected)
    assert next(failures, None) is None


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_an_outage_keeps_the_checkpoint(server, s3, bucket, out, X, expected, method):
    def go_down():
        server.fails = lambda request: request["REQUEST_METHOD"] == method

    options = {"memory": SMALL, "checkpoint_every": 1, "report": Interrupt(2, go_down)}
    with pytest.raises(StorageError, match=f"{bucket}/.* cannot be reached"):
        batch.cluster(f"{bucket}/shards", K, f"{bucket}/out", **options)
    server.fails = None
    assert [path.rpartition("/")[2] for path in s3.find(f"{bucket}/out")] == ["checkpoint.npz"]
    assert "Resumed after" in cluster(f"{bucket}/shards", f"{bucket}/out").output
    assert_same_fit(downloaded(s3, f"{bucket}/out", out), X, expected)


def test_an_outage_is_not_taken_for_an_empty_folder(server, bucket, shards):
    server.fails = lambda request: True
    assert "cannot be reached" in cluster(shards, f"{bucket}/out", status=75).stderr


def test_an_outage_is_not_taken_for_damage(server, s3, bucket, out, X):
    with s3.open(f"{bucket}/x.parquet", "wb") as file:
        write_table(pa.table({"v": vectors(X[:99])}), file)
    server.fails = lambda request: "HTTP_RANGE" in request
    assert "cannot be reached" in cluster(f"{bucket}/x.parquet", out, status=75).stderr


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (("400 Bad Request", "ExpiredToken"), 75),
        (("403 Forbidden", "RequestTimeTooSkewed"), 75),
        (("503 Service Unavailable", "SlowDown"), 75),
        (("403 Forbidden", "AccessDenied"), 1),
    ],
)
@pytest.mark.parametrize("source", ["shards", "shards/*.npy", "shards/part-1.npy"])
def test_only_a_lasting_refusal_says_not_to_retry(server, bucket, out, failure, status, source):
    server.fails, server.failure = lambda request: True, failure
    assert "No such file" not in cluster(f"{bucket}/{source}", out, status=status).stderr


def test_a_folder_that_fails_to_list_is_not_skipped(server, s3, bucket, out):
    s3.copy(f"{bucket}/shards/part-1.npy", f"{bucket}/shaky/part-1.npy")
    server.fails = lambda request: "shaky" in request["QUERY_STRING"]
    assert "shaky cannot be reached" in cluster(f"{bucket}/sha*/*.npy", out, status=75).stderr


@pytest.mark.parametrize("pattern", ["shards/*?1.npy", "sh?rds/part-1?.npy"])
def test_a_question_mark_is_a_wildcard(bucket, pattern):
    expected = ["part-1.npy", "part-11.npy"] if "*" in pattern else ["part-10.npy", "part-11.npy"]
    assert [it.name for it in list_shards(locate(f"{bucket}/{pattern}")).shards] == expected


def test_objects_that_mark_folders_are_not_shards(s3, bucket):
    for name in "shards", "shards/", "shards/empty", "shards/empty_$folder$":
        s3.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key=name, Body=b"")
    listing = list_shards(locate(f"{bucket}/shards"))
    assert len(listing.names) == 5 and not listing.others


def test_a_store_that_publishes_on_close_gets_no_cut_file():
    """As Azure's does."""
    published = []

    class File(AbstractBufferedFile):
        def _upload_chunk(self, final=False):
            published.extend([self.buffer.getvalue()] * final)

    class Store(fsspec.AbstractFileSystem):
        def _open(self, path, mode, **options):
            return File(self, path, mode)

    place = Remote(Store(), "", "a.npy", "a.npy")
    with pytest.raises(KeyboardInterrupt), place.write() as file:
        file.write(b"half")
        raise KeyboardInterrupt
    file.close()  # as the garbage collector does
    with place.write() as file:
        file.write(b"whole")
    assert published == [b"whole"]


def test_missing_input(bucket, out):
    assert f"No such file or folder: {bucket}/no" in cluster(f"{bucket}/no", out, status=1).stderr


def test_a_failed_write_leaves_no_object(s3, bucket):
    with pytest.raises(ValueError, match="halfway"), locate(f"{bucket}/a.npy").write() as file:
        file.write(b"half")
        raise ValueError("halfway")
    assert not s3.exists(f"{bucket}/a.npy")


def test_a_password_in_a_url_is_never_shown(out, X):
    folder = f"memory://user:{SECRET}@{secrets.token_hex(4)}"
    with fsspec.open(f"{folder}/x.npy", "wb") as file:
        np.save(file, X[:100])
    shown = cluster(folder, out).output + cluster(f"{folder}/no.npy", out, status=1).output
    assert "no.npy" in shown and "x.npy" in (summary := (out / "summary.json").read_text())
    assert SECRET not in shown + summary


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:se/cr+et@bucket/a.npy", "s3://bucket/a.npy"),
        ("at 'https://host/a.npy?X-Amz-Signature=abc' it", "at 'https://host/a.npy' it"),
        ("cache::gs://token@bucket/a@2.npy", "cache::gs://bucket/a@2.npy"),
    ],
)
def test_redacting(text, shown):
    assert redacted(text) == shown
