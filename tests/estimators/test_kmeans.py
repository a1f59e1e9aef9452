"""KMeans from given centres: against scikit-learn, brute force and itself."""

import pickle
from itertools import pairwise

import array_api_strict
import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal

from gpukmeans import KMeans
from gpukmeans.arrays import to_host
from tests import truth


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_agrees_with_scikit_learn(backend, tol):
    X = truth.blobs(1500, 5, 12)
    ours = KMeans(8, init=X[:8], tol=tol, backend=backend).fit(X)
    theirs = sklearn.cluster.KMeans(8, init=X[:8], tol=tol).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-10)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(X[:99], None, X[:99, 0] ** 2) == pytest.approx(
        theirs.score(X[:99], None, X[:99, 0] ** 2)
    )


def test_whole_weights_act_as_repeated_rows(backend):
    X, counts = truth.blobs(400, 3, 5), np.random.default_rng(0).integers(4, size=400)
    weighted = KMeans(5, init=X[:5], backend=backend).fit(X, sample_weight=counts)
    repeated = KMeans(5, init=X[:5], backend=backend).fit(np.repeat(X, counts, axis=0))
    assert weighted.n_iter_ == repeated.n_iter_
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-13)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("seed", range(40))
def test_random_problems_follow_brute_force_lloyd(seed):
    rng = np.random.default_rng(seed)
    d, k = rng.choice([1, 2, 7, 16, 33, 100]), rng.choice([2, 5, 40, 150])
    X = truth.blobs(1500, d, k, seed, spread=rng.choice([0, 1, 30, 1e4]))
    X = X * 10 ** rng.uniform(-2, 2, rng.choice([1, d])) + rng.choice([0, 1e3])
    X = X.astype(rng.choice([np.float32, np.float64]))
    path = [X[:k].astype(np.float64)]
    model = KMeans(k, init=X[:k], tol=0, max_iter=12, empty_clusters="keep")
    model.set_params(callback=lambda iteration: path.append(iteration.centres)).fit(X)
    for before, after in pairwise(path):
        members = np.eye(k)[truth.nearest(X, before)].T
        counts = members.sum(axis=1, keepdims=True)
        means = np.where(counts > 0, members @ X / np.maximum(counts, 1), before)
        assert_allclose(after, means, rtol=0, atol=30 * np.finfo(X.dtype).eps * np.abs(X).max())
    assert_array_equal(model.labels_, truth.nearest(X, model.cluster_centers_))


@pytest.mark.parametrize("offset", [0, 1e4])
def test_history_is_the_inertia_after_each_iteration(backend, offset):
    X = truth.blobs(800, 3, 9, dtype=np.float32) + np.float32(offset)
    init = np.vstack([X[:5], X[:1] + 100])  # the last starts empty
    expected = []
    model = KMeans(
        6,
        init=init,
        callback=lambda it: expected.append(truth.inertia(X, it.centres)),
        backend=backend,
    )
    assert_allclose(model.fit(X).inertia_history_, expected, rtol=1e-9)
    assert model.inertia_history_[-1] == model.inertia_


@pytest.mark.parametrize("max_iter", [1, 2, 5])
def test_looking_ahead_changes_nothing(backend, max_iter, monkeypatch):
    X = np.rint(truth.blobs(300, 2, 4))  # duplicates make empty clusters
    model = KMeans(
        12,
        init="random",
        refine=False,
        n_init=3,
        max_iter=max_iter,
        random_state=0,
        backend=backend,
    )
    monkeypatch.setattr(backend, "looks_ahead", False)
    expected = pickle.loads(pickle.dumps(model.fit(X)))
    monkeypatch.setattr(backend, "looks_ahead", True)
    assert_array_equal(model.fit(X).cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.inertia_history_, expected.inertia_history_)


LOPSIDED = np.array([[-3.0], [-3], [0], [3], [3.5], [100], [100], [100], [105]])


@pytest.mark.parametrize(("strategy", "row"), [("farthest", 105), ("split", 3.5), ("keep", 900)])
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_where_an_empty_cluster_goes(backend, strategy, row):
    model = KMeans(
        3, init=[[0], [100], [900]], max_iter=1, empty_clusters=strategy, backend=backend
    )
    assert model.fit(LOPSIDED).cluster_centers_[2, 0] == row


def test_random_refills_reach_every_row_off_its_centre():
    model = KMeans(3, init=[[0], [100], [900]], max_iter=1, empty_clusters="random")
    reached = {
        model.set_params(random_state=seed).fit(LOPSIDED).cluster_centers_[2, 0]
        for seed in range(40)
    }
    assert reached == {-3, 3, 3.5, 105}


def test_a_callable_gives_each_restart_its_centres():
    X = np.array([[0.0], [1], [10], [11], [20], [21]])
    starts = iter([X[[0, 1, 2]], X[[0, 2, 4]], X[[3, 4, 5]]])
    model = KMeans(3, init=lambda X, k, random_state: next(starts), n_init=3).fit(X)
    assert model.cluster_centers_.ravel().tolist() == [0.5, 10.5, 20.5]


def test_results_stay_on_the_inputs_device_and_pickle_to_numpy():
    X = truth.blobs(300, 3, 4, spread=5, dtype=np.float32)
    on_device = array_api_strict.asarray(X, device=array_api_strict.Device("device1"))
    model = KMeans(4, random_state=0).fit(on_device)
    assert model.backend_ == "array-api"
    for result in model.cluster_centers_, model.predict(on_device), model.transform(on_device):
        assert result.device == on_device.device
    loaded = pickle.loads(pickle.dumps(model))
    assert type(loaded.cluster_centers_) is np.ndarray
    assert_array_equal(loaded.predict(X), to_host(model.labels_))


def test_the_environment_says_what_auto_means(monkeypatch):
    monkeypatch.setenv("GPUKMEANS_BACKEND", "array-api")
    assert KMeans(2).fit(LOPSIDED).backend_ == "array-api"
    assert KMeans(2, backend="cpu").fit(LOPSIDED).backend_ == "cpu"
    monkeypatch.setenv("GPUKMEANS_BACKEND", "tpu")
    with pytest.raises(ValueError, match="GPUKMEANS_BACKEND"):
        KMeans(2).fit(LOPSIDED)


def test_verbose_shows_progress_on_standard_error(capsys):
    model = KMeans(2, verbose=1).fit(LOPSIDED)
    assert f"iteration {model.n_iter_}" in capsys.readouterr().err
