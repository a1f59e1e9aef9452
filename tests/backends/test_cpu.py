"""What is particular to the CPU: threads, filters, layouts and memory."""

import multiprocessing
import os
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans, parallel
from gpukmeans.backends.cpu import assigner, filters, processor
from gpukmeans.backends.cpu.block import CpuBlock
from tests import truth
from tests.processes import run_python

PRECISIONS = [32] + [16] * processor.HAS_INT16_DOT + [8] * processor.HAS_INT8_DOT


def fitted(shape=(30_000, 8), k=50):
    X = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    model = KMeans(k, random_state=0, max_iter=15, backend="cpu").fit(X)
    return model.labels_, model.cluster_centers_, model.inertia_history_


@pytest.mark.parametrize(("shape", "k"), [((30_000, 8), 50), ((3000, 400), 200)])
def test_any_thread_count_gives_the_same_bits(shape, k, monkeypatch):
    results = []
    for count in (1, 2, 5):
        monkeypatch.setattr(parallel, "thread_count", lambda count=count: count)
        results.append(fitted(shape, k))
    np.testing.assert_equal(results[1], results[0])
    np.testing.assert_equal(results[2], results[0])


def test_fits_from_several_threads():
    with ThreadPoolExecutor(3) as pool:
        results = [future.result(60) for future in [pool.submit(fitted) for _ in range(3)]]
    np.testing.assert_equal(results, [fitted()] * 3)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_fork_and_fit_again():
    expected = fitted()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(fitted).get(60), expected)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("d", [1, 5, 64, 301])
@pytest.mark.parametrize("kind", ["noise", "one big feature", "far groups", "lattice"])
def test_every_filter_is_exact(kind, d, precision, monkeypatch):
    monkeypatch.setattr(filters, "precisions", lambda k, d: [precision])
    X = np.random.default_rng(0).normal(size=(900, d))
    if kind == "one big feature":
        X[:, 0] *= 300
    elif kind == "far groups":
        X[::2] += 1e5
    elif kind == "lattice":
        X = np.rint(X * 10)
    for max_iter in (1, 6):
        model = KMeans(37, init=X[:37], max_iter=max_iter, tol=0, backend="cpu").fit(X)
        assert_array_equal(model.labels_, truth.nearest(X, model.cluster_centers_))


def test_a_large_unusual_array_is_read_where_it_lies(monkeypatch):
    X = np.asfortranarray(truth.blobs(2000, 19, 6) * 100, dtype=np.float16)
    X[0, :3] = 6e-8, -65504, -0.0
    expected = KMeans(6, init=X[:6]).fit(X.astype(np.float32))
    monkeypatch.setattr("gpukmeans.backends.cpu.block.CONVERT_CELLS", 0)
    monkeypatch.setattr("gpukmeans.backends.dtypes.CONVERT_CELLS", 0)
    model = KMeans(6, init=X[:6], backend="cpu").fit(X)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    X[1999, 18] = np.inf
    with pytest.raises(ValueError, match="infinity at row 1999, column 18"):
        model.predict(X)


@pytest.mark.parametrize("name", ["cpu", "array-api"])
def test_memory_grows_by_at_most_32_bytes_a_row(name, monkeypatch):
    monkeypatch.setattr("gpukmeans.sources.memory.SLAB_ROWS", 1 << 15)
    monkeypatch.setattr("gpukmeans.backends.array_api.ArrayApiBackend.batch_rows", 1)
    model = KMeans(4, n_init=3, max_iter=2, random_state=0, backend=name)
    peaks = []
    for n in (50_000, 200_000, 600_000):  # the first compiles
        X, weights = truth.blobs(n, 12, 4, spread=9, dtype=np.float32), np.ones(n, np.float32)
        tracemalloc.start()
        model.fit(X, sample_weight=weights)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] <= 32 * 400_000


ASSIGN = """
import numpy as np
from gpukmeans.backends.cpu.block import CpuBlock
from tests import truth
for d, k in (3, 21), (70, 130):
    X = truth.blobs(999, d, k)
    assert (CpuBlock(X, None).assign(X[:k] / 2) == truth.nearest(X, X[:k] / 2)).all()
"""


@pytest.mark.skipif(not processor.HAS_AVX512, reason="narrower vectors are the default here")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx,+avx2,+fma"), ("generic", "")])
def test_narrower_processors(name, features):
    run_python(ASSIGN, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)


LATE = """
import threading, numpy as np
from gpukmeans import KMeans
fit = lambda: print(KMeans(9, max_iter=2).fit(np.random.rand(100_000, 8)).n_iter_)
fit()
threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
"""


def test_a_fit_may_outlive_the_main_thread():
    assert run_python(LATE).stdout.split() == ["2", "2"]


@pytest.mark.parametrize("n", [40, 3001, 70_000])
@pytest.mark.parametrize("far", [0, 1e3, 1e7, 1e30, 1e-30])
def test_unchecked_rows_get_true_labels_however_far_they_lie(n, far):
    X = truth.blobs(n, 11, 6)
    model = KMeans(6, init=X[:6], max_iter=1, backend="cpu").fit(X)
    X[-1] *= far
    assert_array_equal(model.predict(X), truth.nearest(X, model.cluster_centers_))


@pytest.mark.parametrize("n", [40, 3001, 70_000])
@pytest.mark.parametrize(("scale", "bad"), [(1, np.nan), (1, -np.inf), (1, 1e101), (1e98, 2e100)])
def test_a_bad_value_among_unchecked_rows_is_named(n, scale, bad):
    X = np.random.default_rng(0).random((n, 11)) * scale
    model = KMeans(6, init=X[:6], max_iter=1, backend="cpu").fit(X)
    for row in 0, n // 2, n - 1:
        changed = X.copy()
        changed[row, 10] = bad
        with pytest.raises(ValueError, match=f"at row {row}, column 10"):
            model.predict(changed)


@pytest.mark.skipif(len(PRECISIONS) < 3, reason="needs both integer filters")
@pytest.mark.parametrize(("factor", "precision"), [(1, 8), (300, 16)])
def test_one_sweep_finds_a_fine_enough_filter_from_its_first_rows(factor, precision, monkeypatch):
    X, rows, sweep = truth.blobs(9000, 64, 100, spread=1), Counter(), assigner.sweep
    X[:, 0] *= factor

    def counted(*given):
        rows[given[7].precision] += given[3] - given[2]
        return sweep(*given)

    monkeypatch.setattr(assigner, "sweep", counted)
    assert_array_equal(CpuBlock(X, None).assign(X[:100]), truth.nearest(X, X[:100]))
    assert rows[precision] > 0.95 * len(X) and rows.total() == len(X)
