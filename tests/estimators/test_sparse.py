import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from gpukmeans import BisectingKMeans, KernelKMeans, KMeans, KMedians, MiniBatchKMeans
from tests import truth
from tests.estimators.variants import SPARSE, true_distances


def documents(n, d, words, dtype=np.float64):
    """Unit rows, with columns out of order and repeated."""
    rng = np.random.default_rng(0)
    columns = rng.integers(d, size=(n, words))
    columns[:, :3] = rng.integers(4, size=(n, 1)) * 10 + rng.integers(10, size=(n, 3))
    values = rng.random((n, words))
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    starts = np.arange(n + 1) * words
    return sp.csr_array((values.ravel().astype(dtype), columns.ravel(), starts), shape=(n, d))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1e4, 1e9])
def test_lloyd_gives_the_bits_of_the_dense_fit(dtype, offset):
    X = truth.blobs(3000, 12, 9)
    X = np.where(X > 0.5, X + offset, 0).astype(dtype)
    X[:5] = 0
    weights = np.random.default_rng(0).random(len(X))
    dense, sparse = (
        KMeans(19, init=X[10:29], tol=0).fit(rows, sample_weight=weights)
        for rows in (X, sp.csr_array(X))
    )
    np.testing.assert_array_equal(sparse.labels_, truth.nearest(X, sparse.cluster_centers_))
    np.testing.assert_array_equal(sparse.cluster_centers_, dense.cluster_centers_)
    np.testing.assert_allclose(sparse.inertia_history_, dense.inertia_history_, rtol=1e-9)


def test_near_ties_and_cancellation_are_decided_by_differences():
    X = documents(500, 400, 5)
    X.sum_duplicates()
    dense = X.toarray()
    dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    # Most rows share no column with these centres, and are at root 2 from each.
    model = KMeans(20, init=dense[:20], max_iter=1).fit(dense[:20])
    np.testing.assert_array_equal(
        model.predict(sp.csr_array(dense)), truth.nearest(dense, dense[:20])
    )
    far = truth.blobs(200, 3, 4) + 1e9
    model = KMeans(4, random_state=0).fit(sp.csr_array(far))
    np.testing.assert_allclose(model.transform(sp.csr_array(far)), true_distances(model, far))
    assert model.inertia_ == pytest.approx(truth.inertia(far, model.cluster_centers_))


def shuffled(dense):
    """With each row's columns out of order, as scikit-learn's vectorisers leave them."""
    order = np.random.default_rng(0).permutation(dense.shape[1])
    X = sp.csr_array(dense[:, order])
    return sp.csr_array((X.data, order[X.indices].astype(np.int32), X.indptr), shape=X.shape)


@pytest.mark.parametrize("k", [1, 2, 9, 17, 40, 70])
@pytest.mark.parametrize("scale", [1e-60, 1e-21, 1, 1e17, 1e60])
def test_labels_and_distances_are_true_beyond_the_reach_of_float32(k, scale):
    rng = np.random.default_rng(k)
    dense = rng.integers(-2, 3, (400, 21)) * (rng.random((400, 21)) < 0.2) * scale / 3
    dense[::50] = 0
    # Twins tie, near twins differ below float32's last bit, and one centre is far.
    centres = dense[rng.integers(1, 50, k)] * (1 + 1e-9 * rng.integers(2, size=(k, 1)))
    centres[-1] *= 1e6
    model = KMeans(1).fit(dense)
    model.cluster_centers_ = centres
    expected = truth.squared_distances(dense, centres)
    for X in (sp.csc_array(dense), shuffled(dense)):
        np.testing.assert_array_equal(model.predict(X), expected.argmin(axis=1))
        np.testing.assert_allclose(model.transform(X) ** 2, expected, rtol=1e-11)
        np.testing.assert_allclose(model.anomaly_scores(X) ** 2, expected.min(axis=1), rtol=1e-11)


def test_a_repeated_column_is_summed_whatever_the_flags_say():
    X = sp.csr_array([[3.0, 0, 4], [0, 0, 0], [0, 1, 0]])
    model = KMeans(1).fit(np.zeros((1, 3)))
    assert X.has_canonical_format
    X.indices[1] = 0
    assert model.transform(X).tolist() == [[7], [0], [1]]


@pytest.mark.parametrize("cls", SPARSE)
def test_wide_fits_do_not_depend_on_the_threads(cls):
    X, found = documents(6000, 3000, 30), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            model = cls(12, random_state=0).fit(X)
        found.append([model.inertia_, *model.cluster_centers_.ravel()])
    assert found[0] == found[1]


@pytest.mark.parametrize("cls", SPARSE)
def test_wide_rows_stay_sparse_and_unchanged(cls):
    X = documents(10_000, 20_000, 8)
    before = X.data.copy(), X.indices.copy()
    cls(4, random_state=0).fit(X[:500])  # compiles
    tracemalloc.start()
    model = cls(4, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[0] * X.shape[1] / 4
    np.testing.assert_array_equal(X.data, before[0])
    np.testing.assert_array_equal(X.indices, before[1])
    expected = true_distances(model, X[:200].toarray())
    np.testing.assert_array_equal(model.labels_[:200], expected.argmin(axis=1))
    np.testing.assert_allclose(model.transform(X[:200]), expected, rtol=1e-9)


def test_feature_weights_on_sparse_rows():
    X, weights = documents(300, 50, 5), np.arange(50) % 3
    sparse, dense = (
        KMeans(4, random_state=0, feature_weights=weights).fit(x) for x in (X, X.toarray())
    )
    np.testing.assert_array_equal(sparse.labels_, dense.labels_)
    np.testing.assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-14)


def test_what_cannot_be_done_is_refused():
    X = sp.csr_array(np.eye(5))
    for cls in (KMedians, KernelKMeans):
        with pytest.raises(TypeError, match="needs dense rows"):
            cls(2).fit(X)
    with pytest.raises(ValueError, match="CPU only"):
        KMeans(2, backend="cuda").fit(X)
    X.data[3] = np.inf
    with pytest.raises(ValueError, match="infinity at row 3, column 3"):
        KMeans(2).fit(X)
    X.indices[4] = 99
    with pytest.raises(ValueError, match="indices outside"):
        KMeans(2).fit(X)


def test_wide_rows_get_a_better_optimum_than_seeding_alone():
    X = documents(3000, 5000, 8)
    refined, plain = (
        [KMeans(6, refine=refine, random_state=seed).fit(X).inertia_ for seed in range(4)]
        for refine in (True, False)
    )
    assert np.mean(refined) < np.mean(plain)


def test_wide_batches_keep_running_means():
    X = documents(200, 5000, 8)
    model = MiniBatchKMeans(1).partial_fit(X[:50], sample_weight=3.0).partial_fit(X[50:])
    expected = np.average(X.toarray(), 0, np.repeat([3, 1], [50, 150]))
    np.testing.assert_allclose(model.cluster_centers_[0], expected, atol=1e-15)


@pytest.mark.parametrize("cls", SPARSE)
def test_unused_columns_change_nothing_and_cost_little(cls):
    X = documents(300, 200, 6)
    hashed = sp.csr_array((X.data, X.indices * 500 + 7, X.indptr), shape=(300, 100_000))
    expected = cls(4, tol=0, random_state=0).fit(X)
    tracemalloc.start()
    model = cls(4, tol=0, random_state=0).fit(hashed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * model.cluster_centers_.nbytes
    np.testing.assert_allclose(model.cluster_centers_[:, 7::500], expected.cluster_centers_)
    assert np.count_nonzero(model.cluster_centers_) == np.count_nonzero(expected.cluster_centers_)
    np.testing.assert_array_equal(model.predict(hashed), model.labels_)


@pytest.mark.parametrize("cls", [MiniBatchKMeans, BisectingKMeans])
def test_wide_centres_stay_among_the_rows_under_extreme_weights(cls):
    X = documents(1500, 800, 5)
    weights = np.where(np.arange(1500) % 150, 1e-320, 1.0)
    model = cls(20, max_iter=1, random_state=0).fit(X, sample_weight=weights)
    assert np.abs(model.cluster_centers_).max() <= 3


def test_bisecting_goes_on_after_more_trial_cuts_than_clusters():
    model = BisectingKMeans(15, random_state=2).fit(documents(600, 3000, 40))
    assert len(set(model.labels_)) == 15
