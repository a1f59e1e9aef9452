"""What each variant is for."""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import pairwise_kernels

from gpukmeans import BisectingKMeans, KernelKMeans, KMeans, KMedians, SphericalKMeans, load
from gpukmeans.algorithms.variants import fit_variant, nearest
from tests import truth


def test_medians_shrug_off_outliers_that_drag_means():
    rng, middles = np.random.default_rng(0), np.array([[0, 0], [10, 0], [0, 10]])
    X = np.concatenate(
        [np.repeat(middles, 500, 0) + rng.normal(size=(1500, 2)), rng.normal(0, 200, (15, 2))]
    )
    for seed in range(5):
        medians, means = (cls(3, random_state=seed).fit(X) for cls in (KMedians, KMeans))
        assert cdist(middles, medians.cluster_centers_).min(axis=1).max() < 0.3
        assert cdist(middles, means.cluster_centers_).min(axis=1).max() > 3


def test_centres_are_weighted_medians(backend):
    X = truth.blobs(120, 3, 3, spread=4)
    counts = np.random.default_rng(0).integers(3, size=len(X))
    for weights, repeats in ((None, np.ones_like(counts)), (counts / 10, counts)):
        model = KMedians(3, tol=0, random_state=0, backend=backend).fit(X, sample_weight=weights)
        rows, labels = np.repeat(X, repeats, axis=0), np.repeat(model.labels_, repeats)
        expected = [np.median(rows[labels == cluster], axis=0) for cluster in range(3)]
        np.testing.assert_array_equal(model.cluster_centers_, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda X: X,
        lambda X: np.round(X).astype(np.int8),
        lambda X: X[:60] + 1.7e9,
        lambda X: np.asfortranarray(X, np.float16),
    ],
    ids=["floats", "ties", "few and far", "float16"],
)
def test_every_median_step_is_the_textbook_one(make):
    """Bounds skip rows, and medians follow the rows that move: neither may show."""
    X, steps = make(truth.blobs(6000, 5, 4)), []
    rows = X.astype(np.float64)
    centres = rows[:7]
    fit_variant("kmedians", X, 7, init=centres.copy, tol=0, refine=False, callback=steps.append)
    assert len(steps) > 2
    for step in steps:
        labels = cdist(rows, centres, "cityblock").argmin(axis=1)
        centres = np.array([np.median(rows[labels == cluster], axis=0) for cluster in range(7)])
        centres = np.float64(np.float32(centres)) if X.dtype == np.float16 else centres
        np.testing.assert_array_equal(step.centres, centres)


def test_an_empty_median_is_refilled_and_ties_go_to_the_first(backend):
    model = KMedians(2, init=[[5], [500]], backend=backend).fit([[0], [1], [2], [10], [11], [12]])
    assert sorted(model.cluster_centers_[:, 0]) == [1, 11]
    assert model.predict([[6]]) == 0


@pytest.mark.parametrize("container", [np.asarray, csr_array])
def test_spherical_centres_are_mean_directions_whatever_the_lengths(container):
    X = truth.blobs(300, 5, 4, spread=2)
    lengths = 10.0 ** np.random.default_rng(0).uniform(-30, 30, (300, 1))
    lengths[:3] = 0
    model = SphericalKMeans(4, tol=0, random_state=0).fit(container(X * lengths))
    units = (X / np.linalg.norm(X, axis=1, keepdims=True))[3:]
    sums = np.array([units[model.labels_[3:] == cluster].sum(axis=0) for cluster in range(4)])
    np.testing.assert_allclose(model.cluster_centers_, sums / np.linalg.norm(sums, axis=1)[:, None])
    np.testing.assert_array_equal(model.labels_[3:], (units @ model.cluster_centers_.T).argmax(1))
    assert model.labels_[:3].tolist() == [0, 0, 0]
    assert model.transform(container(0 * X[:1])).tolist() == [[1, 1, 1, 1]]
    with pytest.raises(ValueError, match="no direction"):
        model.fit(container(0 * X))


@pytest.mark.parametrize("n", [400, 3000])
@pytest.mark.parametrize("shape", ["rings", "moons"])
def test_kernel_separates_rings_and_moons(shape, n):
    def draw(seed):
        if shape == "rings":
            return make_circles(n, noise=0.05, factor=0.5, random_state=seed)
        return make_moons(n, noise=0.05, random_state=seed)

    for seed in range(2):
        (X, classes), (new, new_classes) = draw(seed), draw(seed + 10)
        model = KernelKMeans(2, random_state=seed).fit(1000 * X)
        assert adjusted_rand_score(classes, model.labels_) > 0.99
        assert adjusted_rand_score(new_classes, model.predict(1000 * new)) > 0.99


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_small_kernel_fits_match_the_kernel_trick(kernel, backend):
    X, new = np.split(truth.blobs(100, 3, 3, spread=2), [80])
    weights = np.random.default_rng(0).uniform(1, 2, 80)
    model = KernelKMeans(3, kernel=kernel, gamma=0.2, tol=0, random_state=0, backend=backend)
    model.fit(X, sample_weight=weights)
    shares = (model.labels_[:, None] == np.arange(3)) * weights[:, None]
    shares /= shares.sum(axis=0)

    def gram(a, b):
        return pairwise_kernels(a, b, metric=kernel, gamma=0.2)

    expected = np.diag(gram(new, new))[:, None] - 2 * gram(new, X) @ shares
    expected += np.diag(shares.T @ gram(X, X) @ shares)
    np.testing.assert_allclose(model.transform(new) ** 2, expected, rtol=1e-6)
    np.testing.assert_allclose(model.cluster_centers_, shares.T @ X)


def test_kernel_splits_rows_that_are_all_equally_far_apart():
    for n in range(20, 40):
        assert set(KernelKMeans(2, random_state=0).fit_predict(np.eye(n))) == {0, 1}


def test_an_overflowing_polynomial_is_refused():
    with pytest.raises(ValueError, match="overflows"):
        KernelKMeans(2, kernel="poly", gamma=1.0).fit(truth.blobs(20, 2, 2) * 1e60)


@pytest.mark.parametrize(
    ("options", "offset"), [({"gamma": 1e-13}, 0), ({"kernel": "poly"}, 1.7e9)]
)
def test_a_kernel_that_blurs_all_rows_together_is_refused(options, offset):
    with pytest.raises(ValueError, match="cannot tell these rows apart"):
        KernelKMeans(2, **options).fit(truth.blobs(20, 2, 2) + offset)


def test_bisecting_strategies_cut_different_clusters_and_keep_tree_order():
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.normal(0, 0.1, (300, 1)), rng.normal(1000, 10, (30, 1))])
    for strategy, n_near_zero in (("biggest_inertia", 1), ("largest_cluster", 2)):
        for init in ("random", "k-means++"):
            model = BisectingKMeans(3, init=init, bisecting_strategy=strategy, random_state=0)
            is_near_zero = model.fit(X).cluster_centers_[:, 0] < 500
            assert is_near_zero.sum() == n_near_zero
            assert np.count_nonzero(np.diff(is_near_zero)) == 1


def test_feature_weights_equal_scaled_columns(backend):
    X, weights = truth.blobs(200, 3, 4, spread=2), np.array([9.0, 0.25, 0.0])
    model = KMeans(4, init=X[:4], tol=0, feature_weights=weights, backend=backend).fit(X)
    scaled = KMeans(4, init=X[:4] * weights**0.5, tol=0, backend=backend).fit(X * weights**0.5)
    np.testing.assert_array_equal(model.labels_, scaled.labels_)
    np.testing.assert_allclose(model.inertia_history_, scaled.inertia_history_)
    means = [X[model.labels_ == cluster].mean(axis=0) for cluster in range(4)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    np.testing.assert_allclose(model.transform(X), cdist(X, means, "euclidean", w=weights))


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1], "shape"), ([1, -1], "-1.0 at column 1"), ([np.nan, 1], "column 0"), ([0, 0], "zero")],
)
def test_bad_feature_weights(weights, message):
    with pytest.raises(ValueError, match=f"feature_weights.*{message}"):
        KMeans(2, feature_weights=weights).fit(truth.blobs(9, 2, 2))


def test_the_entry_point_names_what_it_cannot_do():
    X = truth.blobs(9, 2, 2)
    with pytest.raises(ValueError, match="one of kmeans, minibatch"):
        fit_variant("dbscan", X, 2)
    with pytest.raises(ValueError, match="1 features, but the model has 2"):
        nearest(fit_variant("kmeans", X, 2).model, X[:, :1])


def test_large_rows_are_scaled_without_a_copy(monkeypatch):
    X, new = np.float32(truth.blobs(60_000, 83, 6, spread=1)), slice(0, 40_000)
    X[5] = 0
    for model in SphericalKMeans(6), KMeans(6, feature_weights=np.arange(83.0)):
        model.set_params(random_state=0, backend="cpu").fit(X)
        tracemalloc.start()
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 3 * X.size

        with monkeypatch.context() as patch:
            patch.setattr("gpukmeans.backends.cpu.block.CpuBlock.scaled", lambda *_: None)
            copying = clone(model).fit(X)
            distances = copying.transform(X[new])
        np.testing.assert_array_equal(model.cluster_centers_, copying.cluster_centers_)
        np.testing.assert_array_equal(model.labels_, copying.labels_)
        np.testing.assert_array_equal(model.transform(X[new]), distances)


@pytest.mark.parametrize("k", [13, 19])
def test_the_kernel_finds_no_groups_in_noise_on_any_backend(k):
    X = np.random.default_rng(1).normal(size=(200, 2))
    cpu, generic = (KernelKMeans(k, random_state=1, backend=b).fit(X) for b in ("cpu", "array-api"))
    assert cpu.gamma_ == generic.gamma_ == pytest.approx(1 / np.median(pdist(X) ** 2), rel=1e-3)
    np.testing.assert_array_equal(cpu.labels_, generic.labels_)


@pytest.mark.parametrize("offset", [0, 1e12])
def test_feature_weights_give_exact_labels_at_ties_and_far_from_the_origin(offset, backend):
    rng, weights = np.random.default_rng(0), [2, 3, 7]
    X = offset + np.concatenate([rng.integers(9, size=(300, 3)), 8 * rng.random((300, 3))])
    model = KMeans(9, feature_weights=weights, max_iter=1, refine=False, backend=backend).fit(X)
    model.cluster_centers_ = X[:9]
    expected = np.sum(weights * (X[:, None] - X[:9]) ** 2, axis=2)
    np.testing.assert_array_equal(model.predict(X), expected.argmin(axis=1))
    np.testing.assert_allclose(model.transform(X) ** 2, expected, rtol=1e-9)
    np.testing.assert_allclose(model.anomaly_scores(X) ** 2, expected.min(axis=1), rtol=1e-9)


@pytest.mark.parametrize("container", [np.asarray, csr_array])
def test_a_spherical_stream_keeps_mean_directions_and_goes_on_from_a_fit(container, tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(600) // 200
    X = (np.eye(3, 5)[groups] + 0.1 * rng.normal(size=(600, 5))) * rng.lognormal(size=(600, 1))
    sums = np.eye(3)[groups].T @ (X / np.linalg.norm(X, axis=1, keepdims=True))
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    given, seeded = SphericalKMeans(3, init=9 * np.eye(3, 5)), SphericalKMeans(3, random_state=0)
    for batch in [*np.split(X, 12), 0 * X[:4]]:
        given.partial_fit(container(batch))
        seeded.partial_fit(container(batch))
    np.testing.assert_allclose(given.cluster_centers_, expected)
    assert cdist(expected, seeded.cluster_centers_).min(axis=1).max() < 0.01
    SphericalKMeans(3, init=expected).fit(container(X[1:])).save(tmp_path / "model.npz")
    resumed = load(tmp_path / "model.npz").partial_fit(container(X[:1]))
    np.testing.assert_allclose(resumed.cluster_centers_, expected, atol=1e-4)


@pytest.mark.parametrize("cls", [KernelKMeans, SphericalKMeans])
@pytest.mark.parametrize("seed", range(4))
def test_discrete_and_heavy_tailed_rows_get_one_answer(cls, seed):
    rng = np.random.default_rng(seed)
    X = rng.pareto(1, (200, 9)) if seed % 2 else rng.integers(3, size=(200, 9)) / 3
    cpu, generic = (cls(8, random_state=0, backend=it).fit(X) for it in ("cpu", "array-api"))
    np.testing.assert_array_equal(cpu.labels_, generic.labels_)


@pytest.mark.parametrize("seed", range(6))
def test_bisecting_can_give_every_row_its_own_cluster(seed):
    X = np.random.default_rng(seed).pareto(1.5, (600, 7))
    assert len(np.unique(BisectingKMeans(600, random_state=seed).fit(X).labels_)) == 600
