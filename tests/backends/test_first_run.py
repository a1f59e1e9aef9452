"""With nothing compiled, small jobs run on NumPy until the kernels are worth their wait."""

import time

import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from gpukmeans import KMeans, quantize
from gpukmeans.backends import first_run
from gpukmeans.backends.select import select_backend
from tests import truth
from tests.processes import run_python

SMALL = truth.blobs(300, 4, 5)


@pytest.fixture(autouse=True)
def new_process(tmp_path, monkeypatch):
    """Starts on a machine with an empty cache. Calling it forgets all but the cache."""
    monkeypatch.setattr(first_run, "_ledgers", lambda: [tmp_path / "cache" / "seconds"])
    monkeypatch.setattr("gpukmeans.backends.cuda.availability.unusable_reason", lambda: "None.")
    monkeypatch.setattr(first_run, "_spent", 0.0)
    return lambda: setattr(first_run, "_spent", 0.0)


def chosen(X=SMALL, work=1e6):
    return select_backend("auto", X, work).name


def test_a_first_small_fit_runs_on_numpy_and_gives_the_same_answer():
    first, later = (KMeans(5, random_state=0, backend=name).fit(SMALL) for name in ("auto", "cpu"))
    assert first.backend_ == "array-api"
    np.testing.assert_array_equal(first.labels_, later.labels_)
    np.testing.assert_array_equal(first.cluster_centers_, later.cluster_centers_)


@pytest.mark.parametrize(("X", "work"), [(SMALL, 1e12), (np.empty((10**6, 8), np.uint8), 0)])
def test_after_a_large_job_all_use_the_kernels(new_process, X, work):
    backend = select_backend("auto", X, work)
    assert (backend.name, chosen()) == ("cpu", "array-api")  # to ask is not to use
    with backend.activate():
        pass
    new_process()
    assert chosen() == "cpu"


@pytest.mark.parametrize("is_writable", [True, False])
def test_time_on_numpy_adds_up(new_process, is_writable, tmp_path, monkeypatch):
    if not is_writable:
        (tmp_path / "cache").touch()
    clock = iter(np.arange(9.0).tolist())
    monkeypatch.setattr(time, "thread_time", lambda: next(clock))
    for _ in range(3):
        backend = select_backend("auto", SMALL, 0)
        with backend.activate():
            assert backend.name == "array-api"
        if is_writable:
            new_process()
    assert chosen() == "cpu"


def test_a_damaged_count_is_no_count(tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "seconds").write_bytes(b"\xff")
    assert chosen() == "array-api"


def test_a_first_image_has_the_same_pixels():
    image = load_sample_image("flower.jpg")[::4, ::4]
    first, later = (quantize(image, 32, dither=1.0, backend=name) for name in ("auto", "cpu"))
    assert first.backend == "array-api"
    np.testing.assert_array_equal(first.palette, later.palette)
    np.testing.assert_array_equal(first.indices, later.indices)


FIRST = """
import sys, numpy, gpukmeans
X = numpy.random.default_rng(0).random((60, 3))
labels = gpukmeans.KMeans(3).fit(X).predict(X)
gpukmeans.metrics.silhouette_score(X, labels), gpukmeans.cluster_table(X, 3).summary
assert "numba" not in sys.modules
"""


def test_a_first_script_does_not_import_numba(tmp_path):
    run_python(FIRST, NUMBA_CACHE_DIR=str(tmp_path))
