"""Seeding, sampling and refinement: good optima, and the same ones everywhere."""

import itertools

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs

from benchmarks.families import FAMILIES, excess
from gpukmeans import BisectingKMeans, KMeans, SphericalKMeans
from gpukmeans.algorithms.descent import Problems
from gpukmeans.algorithms.merging import merge
from gpukmeans.algorithms.progress import listener
from gpukmeans.algorithms.refinement import are_clear
from gpukmeans.algorithms.tolerance import shift_tolerance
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


@pytest.mark.parametrize("side", [4, 8])
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_refinement_finds_every_cluster(init, side):
    assert all(finds_the_grid(side, init=init, random_state=seed) for seed in range(20))
    assert not all(
        finds_the_grid(side, init=init, random_state=seed, refine=False) for seed in range(20)
    )


def test_clusters_are_clear_only_when_each_has_one_centre():
    def is_clear(X, centres):
        problems = Problems(MemorySource(ArrayApiBackend(np, "cpu"), X))
        return are_clear(problems, problems.start(centres[None], 1))

    rng, means = np.random.default_rng(0), grid(3)
    X = np.repeat(means, 500, axis=0) + rng.normal(size=(4500, 2))
    assert is_clear(X, means)
    assert not is_clear(X, np.vstack([means[:-1], means[0] + 1]))
    assert not is_clear(np.vstack([X, [[1e3, 0]]]), means)
    assert not is_clear(rng.uniform(-4, 20, X.shape), means)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_of_data_ends_worse_than_plain_kmeans(family):
    shapes = [(20_000, 1, 16), (9000, 2, 33), (150, 4, 8), (2000, 5, 129), (500, 200, 12)]
    found = [excess(family, shape, range(1)) for shape in shapes]
    assert np.mean(found) < 0.001
    assert max(found) < 0.02


@pytest.mark.parametrize("k", [10, 16, 24, 100])
@pytest.mark.parametrize("d", [1, 2])
def test_a_heavy_tail_is_not_lumped_together(d, k):
    X = np.random.default_rng(1).pareto(1.2, (100_000, d))
    ours, plain = (
        np.mean([cls(k, random_state=seed).fit(X).inertia_ for seed in range(3)])
        for cls in (KMeans, sklearn.cluster.KMeans)
    )
    assert ours < 1.01 * plain


@pytest.mark.parametrize("cls", [KMeans, SphericalKMeans])
@pytest.mark.parametrize("settings", [{"effort": "quick"}, {"max_samples": 3000}], ids=str)
def test_a_cheaper_fit_labels_every_row_exactly(cls, settings):
    X = truth.blobs(12_000, 6, 300, spread=3, dtype=np.float32)
    model = cls(150, random_state=0, **settings).fit(X)
    assert_array_equal(model.labels_, truth.nearest(X, model.cluster_centers_))
    assert len(np.unique(model.labels_)) == 150
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert 1 < model.inertia_ / cls(150, random_state=0).fit(X).inertia_ < 1.25


@pytest.mark.parametrize(
    "settings", [{}, {"refine": False}, {"effort": "quick"}, {"max_samples": 2000}], ids=str
)
@pytest.mark.parametrize("k", [5, 200])
def test_a_few_far_rows_get_a_centre_however_cheap_the_fit(settings, k):
    X = np.random.default_rng(0).normal(size=(100_000, 20)).astype(np.float32)
    X[50_000:50_005] += 1000
    labels = KMeans(k, random_state=0, max_iter=2, **settings).fit(X).labels_
    assert np.isin(labels, labels[50_000:50_005]).sum() == 5


def test_max_samples_must_allow_a_row_for_each_cluster():
    X = truth.blobs(500, 2, 3)
    assert len(np.unique(KMeans(20, max_samples=20, random_state=0).fit(X).labels_)) == 20
    with pytest.raises(ValueError, match="max_samples=19 should be >= n_clusters=20"):
        KMeans(20, max_samples=19).fit(X)


def test_every_stage_reports_its_progress():
    stages = []
    token = listener.set(stages.append)
    KMeans(400, random_state=0).fit(truth.blobs(3000, 8, 5))
    listener.reset(token)
    assert {stage.split()[0] for stage in stages} == {"Seeding", "Splitting", "Refining,"}


def test_bisecting_finds_thousands_of_clusters_among_repeated_rows():
    X = np.random.default_rng(0).integers(40, size=(9000, 3)) ** 3.0
    assert len(np.unique(BisectingKMeans(4096, random_state=0).fit(X).labels_)) == 4096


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
    X, backend = truth.blobs(n, d, 5), ArrayApiBackend(np, "cpu")
    groups = cut_tree(ward(X), n_clusters=k).ravel()
    expected = np.array([X[groups == group].mean(axis=0) for group in range(k)])
    centres, weights = merge(backend, X[None], np.ones((1, n)), k)
    assert_allclose(weights[0] @ centres[0], X.sum(axis=0))
    assert truth.inertia(X, centres[0]) < 1.1 * truth.inertia(X, expected)
    once = merge(backend, X[None], np.ones((1, n)), n - 1)[0][0]
    pair = ward(X)[0, :2].astype(int)
    assert cdist(once, X[pair].mean(axis=0)[None]).min() < 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_nearly_as_many_clusters_as_wide_rows(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_cauchy((143, 300)), rng.exponential(size=143)
    first, second = np.triu_indices(len(X), 1)
    prices = np.sum((X[first] - X[second]) ** 2, axis=1) / (
        1 / weights[first] + 1 / weights[second]
    )
    model = KMeans(142, random_state=seed).fit(X, sample_weight=weights)
    assert model.inertia_ == pytest.approx(prices.min())


@pytest.mark.parametrize("seed", range(3))
def test_more_groups_than_centres_in_many_features(seed):
    """One cluster then holds all the groups that lack a centre, and must split many ways."""
    X = make_blobs(4000, 1024, centers=96, cluster_std=np.linspace(1, 5, 96), random_state=1)[0]
    X = X.astype(np.float32)
    plain = sklearn.cluster.KMeans(64, random_state=seed).fit(X)
    assert KMeans(64, random_state=seed).fit(X).inertia_ < 0.99 * plain.inertia_
