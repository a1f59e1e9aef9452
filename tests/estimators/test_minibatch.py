import numpy as np
import pytest

from gpukmeans import KMeans, MiniBatchKMeans
from gpukmeans.backends.cpu.block import CpuBlock
from tests import truth


@pytest.mark.parametrize("init", ["k-means++", [[0], [10], [100]]])
def test_a_small_far_cluster_survives(init):
    X = np.repeat([0, 10, 100], [10_000, 10_000, 50]) + np.random.default_rng(0).normal(size=20_050)
    for seed in range(20):
        model = MiniBatchKMeans(3, init=init, batch_size=256, random_state=seed).fit(X[:, None])
        np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0, 10, 100], atol=3)


def test_a_useless_centre_is_reassigned_unless_that_is_turned_off():
    X = truth.blobs(5000, 2, 2, spread=20)
    model = MiniBatchKMeans(2, init=[[0, 0], [1e6, 1e6]], random_state=0)
    assert model.fit(X).inertia_ < 1.05 * KMeans(2, random_state=0).fit(X).inertia_
    with pytest.warns(match="distinct clusters"):
        assert model.set_params(reassignment_ratio=0).fit(X).cluster_centers_[1, 0] == 1e6


def test_partial_fit_keeps_weighted_running_means(backend):
    rng = np.random.default_rng(0)
    sides, weights = rng.integers(2, size=300), rng.uniform(size=300)
    X = 100.0 * sides[:, None] + rng.normal(size=(300, 2))
    model = MiniBatchKMeans(2, init=[[0, 0], [100, 100]], backend=backend)
    for rows in np.split(np.arange(300), [50, 51, 200]):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    means = [np.average(X[sides == side], 0, weights[sides == side]) for side in (0, 1)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    np.testing.assert_array_equal(model.labels_, sides[200:])
    assert model.n_steps_ == 4


def test_float32_centres_do_not_swallow_small_steps():
    model = MiniBatchKMeans(1).partial_fit(np.float32([[1e4]]), sample_weight=[1e4])
    for _ in range(100):
        model.partial_fit(np.float32([[1e4 + 1]]))
    assert model.cluster_centers_[0, 0] == pytest.approx(1e4 + 100 / 10_100, abs=1e-3)


def test_without_labels_the_inertia_is_estimated():
    X = truth.blobs(20_000, 4, 5, spread=3)
    model = MiniBatchKMeans(5, random_state=0).fit(X).set_params(compute_labels=False)
    model.fit(X, sample_weight=np.full(len(X), 3.0))
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(truth.inertia(X, model.cluster_centers_, 3), rel=0.03)
    np.testing.assert_array_equal(model.fit_predict(X), truth.nearest(X, model.cluster_centers_))


def test_steps_read_only_their_batch(monkeypatch):
    X, seen, value_range = truth.blobs(100_000, 2, 3), [], CpuBlock.value_range
    monkeypatch.setattr(
        CpuBlock, "value_range", lambda block: seen.append(block) or value_range(block)
    )
    model = MiniBatchKMeans(3, batch_size=100, random_state=0, backend="cpu").fit(X)
    sizes = [len(block.assign(X[:1])) for block in seen]
    assert sizes.count(100) == model.n_steps_
    assert sizes.count(len(X)) == 1


def test_tol_and_patience_each_stop_a_fit():
    X = truth.blobs(1000, 2, 3, spread=5)
    model = MiniBatchKMeans(3, batch_size=100, max_iter=20, max_no_improvement=None, random_state=0)
    assert model.fit(X).n_steps_ == 200
    assert model.set_params(tol=1e-2).fit(X).n_steps_ < 20
    assert 3 < model.set_params(tol=0, max_no_improvement=3).fit(X).n_steps_ < 50


@pytest.mark.parametrize("k", [5, 30])
def test_clear_clusters_get_their_means(k):
    X = truth.blobs(9000, 20, k, spread=100)
    assert MiniBatchKMeans(k, random_state=0).fit(X).inertia_ < 1.02 * X.size


@pytest.mark.parametrize(("k", "d", "size"), [(20, 16, 256), (60, 4, 1000), (10, 2, 50)])
@pytest.mark.parametrize("is_given", [True, False])
def test_a_stream_sorted_by_group_keeps_every_group(k, d, size, is_given):
    rng = np.random.default_rng(k)
    means, groups = 30 * rng.normal(size=(k, d)), np.arange(k).repeat(rng.integers(50, 900, k))
    X = means[groups] + rng.normal(size=(len(groups), d))
    model = MiniBatchKMeans(k, init=means if is_given else "k-means++", random_state=0)
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    assert truth.inertia(X, model.cluster_centers_) < 1.1 * truth.inertia(X, means)
    if is_given:
        np.testing.assert_array_equal(truth.nearest(means, model.cluster_centers_), np.arange(k))


def test_a_stream_that_starts_with_copies_of_one_row_uses_every_centre(backend):
    X = truth.blobs(300, 2, 3, spread=30)
    model = MiniBatchKMeans(3, random_state=0, backend=backend).partial_fit(np.tile(X[0], (5, 1)))
    assert model.partial_fit(X).inertia_ < 1.2 * X.size
