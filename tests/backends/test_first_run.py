"""Small jobs run on NumPy until the kernels are worth compiling, or loading."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_sample_image

from gpukmeans import BisectingKMeans, KMeans, MiniBatchKMeans, SphericalKMeans, quantize
from gpukmeans.backends import first_run
from gpukmeans.backends.select import Job, select_backend
from tests import truth
from tests.processes import run_python

SMALL = truth.blobs(300, 4, 5)


@pytest.fixture(autouse=True)
def new_process(tmp_path, monkeypatch):
    """Starts on a machine with an empty cache. Calling it forgets all but the cache."""

    def forget():
        monkeypatch.setattr(first_run, "_spent", 0.0)
        first_run._spent_on.clear()

    monkeypatch.setattr(first_run, "_ledgers", lambda: [tmp_path / "cache" / "seconds"])
    monkeypatch.setattr(first_run, "sys", SimpleNamespace(modules={}))
    monkeypatch.setattr("gpukmeans.backends.cuda.availability.unusable_reason", lambda: "None.")
    forget()
    return forget


def is_on_numpy(X=SMALL, work=1e6, kind="fit", seconds=0.0):
    """Runs a job that takes that long."""
    backend = select_backend("auto", X, work, Job(work, 300 if kind == "fit" else 100, kind))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "thread_time", itertools.count(0, seconds).__next__)
        with backend.activate():
            return isinstance(backend, first_run.FirstRunBackend)


@pytest.mark.parametrize("cls", [KMeans, MiniBatchKMeans, BisectingKMeans, SphericalKMeans])
@pytest.mark.parametrize(("d", "dtype"), [(3, np.float64), (21, np.float32), (77, np.float64)])
def test_a_first_small_fit_has_the_same_bits(cls, d, dtype):
    X, weights = truth.blobs(150, d, 5, dtype=dtype), np.random.default_rng(0).random(150)
    first = cls(4, random_state=0).fit(X, sample_weight=weights)
    assert first_run._unpaid_seconds()
    later = cls(4, random_state=0, backend="cpu").fit(X, sample_weight=weights)
    for name in "labels_", "cluster_centers_", "inertia_", "n_iter_", "backend_":
        np.testing.assert_array_equal(getattr(first, name), getattr(later, name), name)
    first.set_params(backend="array-api")
    np.testing.assert_array_equal(first.anomaly_scores(X), later.anomaly_scores(X))


@pytest.mark.parametrize(("X", "work"), [(SMALL, 1e12), (np.empty((10**6, 8), np.uint8), 0)])
def test_a_large_job_compiles(new_process, X, work):
    select_backend("auto", X, work)
    assert is_on_numpy(kind="")  # to ask is not to use
    assert not is_on_numpy(X, work)
    new_process()
    assert not is_on_numpy(kind="")


@pytest.mark.parametrize("is_writable", [True, False])
def test_time_on_numpy_adds_up(new_process, is_writable, tmp_path):
    if not is_writable:
        (tmp_path / "cache").touch()
    for work in range(4):
        assert is_on_numpy(work=work, kind="", seconds=3.0)
        if is_writable:
            new_process()
    assert not is_on_numpy(kind="")


def test_a_table_does_not_compile_for_the_two_fits_after_choosing_k():
    X = np.empty((2000, 23))
    assert is_on_numpy(X, work=8e7, kind="", seconds=3.5)
    assert [is_on_numpy(X, work=4e6, seconds=0.08) for _ in range(2)] == [True, True]


def test_a_loop_compiles_but_a_few_fits_do_not():
    assert all(is_on_numpy(work=k, seconds=0.02) for k in range(10))
    assert not all(is_on_numpy(work=k, seconds=0.02) for k in range(10, 25))


def test_a_call_that_is_being_timed_compiles():
    assert [is_on_numpy(kind="", seconds=0.01) for _ in range(3)] == [True, True, False]


def test_compiled_kernels_are_loaded_for_the_second_fit():
    first_run.use_kernels_from_now_on()
    assert not is_on_numpy(work=1e9)
    assert is_on_numpy()
    assert is_on_numpy(kind="predict")
    assert not is_on_numpy(work=2e6)
    first_run.sys.modules["numba"] = None
    assert not is_on_numpy(kind="predict")


def test_a_damaged_count_is_no_count(tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "seconds").write_bytes(b"\xff")
    assert is_on_numpy(kind="")


def test_small_sparse_rows_do_not_wait():
    assert is_on_numpy(csr_array(SMALL))


def test_a_first_image_has_the_same_pixels():
    image = load_sample_image("flower.jpg")[::4, ::4]
    first = quantize(image, 32, dither=1.0)
    assert first_run._unpaid_seconds()
    later = quantize(image, 32, dither=1.0, backend="cpu")
    np.testing.assert_array_equal(first.palette, later.palette)
    np.testing.assert_array_equal(first.indices, later.indices)


FIRST = """
import sys, numpy, gpukmeans
X = numpy.random.default_rng(0).random((60, 3))
labels = gpukmeans.KMeans(3).fit(X).predict(X)
gpukmeans.metrics.silhouette_score(X, labels), gpukmeans.cluster_table(X, 3).summary
assert "numba" not in sys.modules
"""
LATER = """
import sys, numpy, gpukmeans.backends.first_run
gpukmeans.backends.first_run.use_kernels_from_now_on()
X = numpy.random.default_rng(0).random((300, 4))
{}
assert "numba" not in sys.modules
"""


@pytest.mark.parametrize(
    "script",
    [
        FIRST,
        LATER.format("gpukmeans.KMeans(5).fit(X).predict(X[:1])"),
        LATER.format("gpukmeans.cluster_table(X, 3).summary"),
    ],
    ids=["new machine", "estimator", "table"],
)
def test_a_small_script_does_not_import_numba(script, tmp_path):
    run_python(script, NUMBA_CACHE_DIR=str(tmp_path))
