"""Medians by radix selection, against sorting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukmeans.backends.cuda import manhattan
from gpukmeans.sources.memory import ManhattanSource
from tests.cuda.test_backend import Foreign

WEIGHTS = {
    "none": lambda rng, n: None,
    "whole": lambda rng, n: rng.integers(4, size=n).astype(float),
    "tenths": lambda rng, n: rng.integers(4, size=n) / 10,
}


def assert_medians_follow(backend, given, X, weights):
    """Weights are whole numbers of tenths, so repeating rows gives the truth, ties included."""
    rng, host = np.random.default_rng(1), backend.to_host
    copies = np.ones(len(X), int) if weights is None else np.rint(10 * weights).astype(int)
    centres = X[rng.integers(len(X), size=(2, 7))].astype(np.float64)
    state = ManhattanSource(backend, given, weights).start_lloyd(backend.asarray(centres))
    for _ in range(2):
        step = state.step(backend.asarray(centres), backend.asarray(np.ones(2, bool)))
        for run in range(2):
            gaps = np.abs(X[:, None].astype(np.float64) - centres[run])
            labels = gaps.cumsum(axis=2)[..., -1].argmin(axis=1)
            assert_array_equal(host(state.labels(run)), labels)
            assert_allclose(host(step.sums)[run].ravel(), np.bincount(labels, weights, 7))
            for cluster in np.unique(labels[copies > 0]):
                rows = X.repeat(copies * (labels == cluster), axis=0).astype(np.float64)
                assert_array_equal(host(step.medians)[run, cluster], np.median(rows, axis=0))
        centres[0, 2] = X[rng.integers(len(X))]


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_every_dtype_with_ties_and_both_signs(cuda, dtype, weighting):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 5)) * [1e-7, 1, 1, 30, 1e3]
    X[:, 1] = np.rint(X[:, 1])
    X = (np.abs(X) % 256 if dtype == np.uint8 else X).astype(dtype)
    assert_medians_follow(cuda, X, X, WEIGHTS[weighting](rng, len(X)))


@pytest.mark.parametrize("counts_bytes", [1 << 17, 0])
def test_many_clusters_take_narrower_digits(cuda, monkeypatch, counts_bytes):
    monkeypatch.setattr(manhattan, "_COUNTS_BYTES", counts_bytes)
    bits = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32).view(np.uint32) >> 16
    given = Foreign(cuda.asarray(bits.astype(np.uint16)), "library.bfloat16")
    assert_medians_follow(cuda, given, (bits << 16).view(np.float32), None)


def test_a_cluster_of_light_rows_has_its_median(cuda):
    X, weights = np.array([[0.0], [1], [5], [100], [101], [107]]), np.repeat([1e-40, 1e40], 3)
    centres = cuda.asarray(X[None, [0, 3]])
    state = ManhattanSource(cuda, X, weights).start_lloyd(centres)
    step = state.step(centres, cuda.asarray(np.ones(1, bool)))
    assert cuda.to_host(step.medians).ravel().tolist() == [1, 101]
