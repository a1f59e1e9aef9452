"""Each command from end to end, in few enough kernels to run under qemu and wine as well."""

from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.datasets import load_sample_image

import gpukmeans
from gpukmeans.cli import main
from tests import truth

X = truth.blobs(4000, 24, 40, dtype=np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_kernels_agree_with_numpy_and_with_brute_force():
    ours, plain = (
        gpukmeans.KMeans(40, random_state=0, backend=name).fit(X[:1000])
        for name in ("cpu", "array-api")
    )
    assert_array_equal(ours.cluster_centers_, plain.cluster_centers_)
    assert_array_equal(ours.predict(X), truth.nearest(X, ours.cluster_centers_))


def test_files_are_clustered_and_labelled():
    Path("shards").mkdir()
    for number, rows in enumerate(np.split(X, 2)):
        np.save(f"shards/{number}.npy", rows)
    for _ in range(2):  # Windows cannot replace a file that is still open
        run("cluster", str(Path("shards", "*.npy")), "-k", "8", "-o", "out", "--force")
        run("predict", "out", "shards", "-o", "again.npy", "--force")
    expected = truth.nearest(X, gpukmeans.load("out/model.npz").cluster_centers_)
    assert_array_equal(np.load("out/labels.npy"), expected)
    assert_array_equal(np.load("again.npy"), expected)


def test_a_file_larger_than_memory_and_a_dask_array():
    rows = np.tile(X, (60, 1))
    np.save("rows.npy", rows)
    gpukmeans.batch.cluster("rows.npy", 8, "out", max_iter=2, memory=20_000_000)
    model = gpukmeans.load("out/model.npz")
    assert_array_equal(np.load("out/labels.npy")[-4000:], truth.nearest(X, model.cluster_centers_))
    whole, lazy = (
        gpukmeans.KMeans(8, init=X[:8]).fit(given) for given in (X, dask.array.from_array(X, 1500))
    )
    assert_array_equal(lazy.cluster_centers_, whole.cluster_centers_)


def test_a_table_is_segmented():
    groups = np.arange(150) % 3
    values = X[:150, :3] / 10 + 50 * np.eye(3)[groups]
    pd.DataFrame(values, columns=["größe", "income", "score"]).to_csv("people.csv", index=False)
    assert "k=3" in run("choose-k", "people.csv")
    run("cluster", "people.csv", "-k", "3", "-o", "out", "--report")
    run("predict", "out", "people.csv", "-o", "new.csv")
    assert len(set(zip(pd.read_csv("new.csv")["cluster"], groups, strict=True))) == 3


def test_an_image_is_quantized():
    photo = Image.fromarray(load_sample_image("flower.jpg")).reduce(4)
    photo.save("in.png")
    run("quantize", "in.png", "-k", "32", "-o", "out.png")
    with Image.open("out.png") as result:
        assert len(result.getcolors()) == 32
        assert np.abs(np.asarray(result.convert("RGB"), int) - photo).mean() < 8


def test_info():
    assert "threads" in run("info")
