"""Seeding, sampling and refinement: good optima, and the same ones everywhere."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from gpukmeans import KMeans
from gpukmeans.algorithms.hartigan.search import search
from gpukmeans.algorithms.merging import merge_cheapest
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.algorithms.trial import Trial
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import RoughFit
from tests import truth


def grid(side):
    return 8.0 * np.array(list(itertools.product(range(side), repeat=2)))


def finds_the_grid(side, **settings):
    means = grid(side)
    X = np.repeat(means, 200, axis=0) + np.random.default_rng(0).normal(size=(200 * side**2, 2))
    found = KMeans(side**2, n_init=1, **settings).fit(X).cluster_centers_
    return len(set(truth.nearest(found, means))) == side**2


@pytest.mark.parametrize("side", [4, 8], ids=["condensing", "splitting"])
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_refinement_finds_every_cluster(init, side):
    assert all(finds_the_grid(side, init=init, random_state=seed) for seed in range(20))
    assert not all(
        finds_the_grid(side, init=init, random_state=seed, refine=False) for seed in range(20)
    )


def test_clusters_are_clear_only_when_each_has_one_centre():
    def is_clear(X, centres):
        sample = MemorySource(ArrayApiBackend(np, "cpu"), X)
        return Trial.of(sample, centres, truth.nearest(X, centres)).is_clear()

    rng, means = np.random.default_rng(0), grid(3)
    X = np.repeat(means, 500, axis=0) + rng.normal(size=(4500, 2))
    assert is_clear(X, means)
    assert not is_clear(X, np.vstack([means[:-1], means[0] + 1]))
    assert not is_clear(np.vstack([X, [[1e3, 0]]]), means)
    assert not is_clear(rng.uniform(-4, 20, X.shape), means)


def test_the_tiny_search_ends_where_no_single_move_pays():
    rng = np.random.default_rng(0)
    for n, d, k in [(40, 1, 3), (37, 9, 6), (150, 3, 17)]:
        X, weights = rng.normal(size=(n, d)) + 1e6, rng.exponential(size=n) + 0.01
        centres = search(X, weights, X[:k], rng)
        labels, distances = truth.nearest(X, centres), cdist(X, centres, "sqeuclidean")
        masses, own = np.bincount(labels, weights), np.eye(k, dtype=bool)[labels]
        joining = np.where(own, np.inf, distances * masses / (masses + weights[:, None]))
        left = masses[labels] - weights
        assert np.all(distances[own] * masses[labels] <= joining.min(axis=1) * left * 1.001 + 1e-12)


def test_a_few_rows_estimate_the_tolerance():
    X = truth.blobs(50_000, 6, 10)
    source = MemorySource(ArrayApiBackend(np, "cpu"), X)
    assert shift_tolerance(source, 1, is_exact=True) == pytest.approx(X.var(axis=0).mean())
    assert shift_tolerance(source, 1) == pytest.approx(X.var(axis=0).mean(), rel=0.2)


@pytest.mark.parametrize(("k", "best_known"), [(3, 78.851441), (5, 46.446182), (8, 29.988944)])
def test_iris_reaches_the_best_known_inertia(k, best_known):
    X = load_iris().data
    found = np.array([KMeans(k, random_state=seed).fit(X).inertia_ for seed in range(20)])
    assert found.min() == pytest.approx(best_known)
    assert np.mean(found < 1.001 * best_known) >= 0.8


def test_seeds_spread_over_separate_clusters():
    X = truth.blobs(5000, 10, 30, spread=100)
    model = KMeans(30, n_init=1, refine=False, max_iter=1, random_state=0)
    assert model.fit(X).inertia_ < 1.1 * X.size
    scalable = model.set_params(init="k-means||").fit(X).inertia_
    assert scalable < 0.2 * model.set_params(init="random").fit(X).inertia_


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_weightless_rows_are_never_seeds(init):
    X, weights = truth.blobs(20_000, 2, 5), np.zeros(20_000)
    weights[::2500] = 1
    model = KMeans(8, init=init, n_init=1, max_iter=1, empty_clusters="keep", random_state=0)
    assert model.fit(X, sample_weight=weights).inertia_ == 0


@pytest.mark.parametrize(
    ("n", "settings"),
    [
        (200, {"n_init": 2}),
        (8500, {"max_iter": 3}),
        (600, {"n_clusters": 26, "max_iter": 3}),
        (1200, {"init": "k-means||", "refine": False}),
        (1200, {"init": "random", "n_init": 3, "refine": False, "empty_clusters": "random"}),
    ],
)
def test_the_same_seed_gives_the_same_answer_on_every_backend(backend, n, settings, monkeypatch):
    X, weights = np.rint(truth.blobs(n, 3, 9) * 2), 1 + np.arange(n) % 3 / 7
    settings = {"n_clusters": 7, "random_state": 1} | settings
    found = KMeans(**settings, backend=backend).fit(X, sample_weight=weights)
    monkeypatch.setattr("gpukmeans.sources.memory.SLAB_ROWS", 500)
    expected = KMeans(backend="cpu", **settings).fit(X, sample_weight=weights)
    assert_array_equal(found.labels_, expected.labels_)
    assert_array_equal(found.cluster_centers_, expected.cluster_centers_)


def test_a_guided_sample_stands_for_all_rows():
    rng = np.random.default_rng(0)
    X, weights = rng.standard_t(4, size=(100_000, 2)), rng.exponential(size=100_000)
    source = MemorySource(ArrayApiBackend(np, "cpu"), X, weights)
    indices, shares = source.draw(5000, rng, RoughFit(np.zeros((1, 2)), 4.0))
    costs = np.sum(X**2, axis=1)
    assert shares.sum() == pytest.approx(weights.sum(), rel=0.02)
    assert shares @ costs[indices] == pytest.approx(weights @ costs, rel=0.02)


@pytest.mark.parametrize(("n", "d", "k"), [(60, 4, 13), (203, 70, 9), (17, 1, 1)])
def test_merging_agrees_with_ward_linkage(n, d, k):
    X = truth.blobs(n, d, 5)
    groups = cut_tree(ward(X), n_clusters=k).ravel()
    expected = [X[groups == group].mean(axis=0) for group in range(k)]
    found = merge_cheapest(X, np.ones(n), n - k)
    assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0))
