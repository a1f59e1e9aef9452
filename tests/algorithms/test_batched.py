"""`k_means` on many problems at once."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.families import FAMILIES
from gpukmeans import k_means
from tests import truth


def problems(batch, n, d, dtype=np.float64):
    """Each with its own scale and offset."""
    each = [truth.blobs(n, d, 9, seed, 2) * 10.0**seed + 100 * seed for seed in range(batch)]
    return np.stack(each).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "settings",
    [{}, {"effort": "quick"}, {"refine": False}, {"init": "random", "n_init": 2}],
    ids=str,
)
@pytest.mark.parametrize(("n", "d", "k"), [(40, 3, 1), (7, 2, 7), (300, 1, 5), (900, 6, 140)])
def test_labels_and_inertia_belong_to_the_centres(n, d, k, settings, dtype):
    X, weights = problems(3, n, d, dtype), np.random.default_rng(0).exponential(size=(3, n))
    centres, labels, inertia = k_means(X, k, sample_weight=weights, random_state=0, **settings)
    assert (centres.shape, centres.dtype, labels.dtype) == ((3, k, d), dtype, np.int32)
    for b in range(3):
        assert_array_equal(labels[b], truth.nearest(X[b], centres[b]))
        assert inertia[b] == pytest.approx(truth.inertia(X[b], centres[b], weights[b]))
        assert len(np.unique(labels[b])) == k


def test_every_backend_gives_the_same_answer(backend):
    X = np.rint(problems(3, 90, 3))
    found, expected = (k_means(X, 6, random_state=0, backend=it) for it in (backend, "cpu"))
    assert_array_equal(found[0], expected[0])
    assert_array_equal(found[1], expected[1])


@pytest.mark.parametrize(("n", "d", "k"), [(1000, 4, 16), (6000, 8, 60), (20_000, 3, 12)])
def test_no_problem_ends_worse_than_plain_kmeans(n, d, k):
    X = np.stack([make(np.random.default_rng(0), n, d, k) for make in FAMILIES.values()])
    plain = [sklearn.cluster.KMeans(k, random_state=0).fit(rows).inertia_ for rows in X]
    ratios = k_means(X, k, random_state=0)[2] / plain
    assert ratios.mean() < 1
    assert ratios.max() < 1.02


def test_given_centres_run_plain_lloyd():
    X = problems(4, 200, 3)
    centres, labels, _ = k_means(X, 5, init=X[:, :5])
    for b, rows in enumerate(X):
        expected = sklearn.cluster.KMeans(5, init=rows[:5], tol=0).fit(rows)
        assert_array_equal(labels[b], expected.labels_)
        assert_allclose(centres[b], expected.cluster_centers_)


def test_as_many_rows_as_clusters_leave_no_inertia():
    assert_array_equal(k_means(problems(3, 25, 3), 25, random_state=0)[2], 0)


def test_a_few_rows_with_most_of_the_weight_spoil_no_fit():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(6, 300, 2)), rng.pareto(0.3, (6, 300))
    plain = sklearn.cluster.KMeans(40, random_state=0)
    expected = [plain.fit(X[b], sample_weight=weights[b]).inertia_ for b in range(6)]
    assert np.all(k_means(X, 40, sample_weight=weights, random_state=0)[2] < expected)


def test_fewer_distinct_rows_than_clusters_leave_no_inertia():
    X = np.random.default_rng(0).integers(2, size=(3, 50, 2)) * 0.1
    assert_array_equal(k_means(X, 6, random_state=0)[2], 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": 11}, "too few rows for n_clusters=11"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"init": np.zeros((2, 3, 2))}, r"array of shape \(2, 2, 2\)"),
        ({"sample_weight": np.ones(3)}, r"expected \(2, 10\)"),
        ({"sample_weight": np.eye(2, 10) * [[1], [0]]}, "all zero for problem 1"),
        ({"sample_weight": 1 - 2 * np.eye(2, 10, 3)}, "negative weight at row 3 of problem 0"),
        ({"feature_weights": [1, 2]}, "not feature_weights"),
        ({"return_n_iter": True}, "not return_n_iter"),
        (
            {"X": np.where(np.arange(40) == 27, np.nan, 0).reshape(2, 10, 2)},
            "3, column 1 of problem 1",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        k_means(**{"X": problems(2, 10, 2), "n_clusters": 2} | arguments)
