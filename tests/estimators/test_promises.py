"""The four promises and the hard inputs, for every variant."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from gpukmeans import (
    BisectingKMeans,
    KernelKMeans,
    KMeans,
    KMedians,
    MiniBatchKMeans,
    SphericalKMeans,
)
from gpukmeans.arrays import to_host
from tests import truth
from tests.estimators.variants import EUCLIDEAN, VARIANTS, loose, true_distances

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def make(cls, k, backend="auto"):
    return cls(
        k,
        random_state=0,
        backend=backend,
        **({"n_components": 64} if cls is KernelKMeans else loose(cls)),
    )


@pytest.mark.parametrize("cls", VARIANTS)
def test_every_backend_gives_true_and_equal_answers(cls, backend):
    X = truth.blobs(400, 3, 4, spread=3, dtype=np.float32)
    weights = np.random.default_rng(0).integers(4, size=len(X))
    given = backend.asarray(X)
    model = make(cls, 4, backend=backend).fit(given, sample_weight=weights)
    assert type(model.labels_) is type(model.cluster_centers_) is type(given)
    assert to_host(model.cluster_centers_).dtype == np.float32
    labels, table = to_host(model.labels_), to_host(model.transform(given))
    np.testing.assert_array_equal(to_host(model.predict(given)), labels)
    expected = true_distances(model, X)
    np.testing.assert_array_equal(labels, expected.argmin(axis=1))
    np.testing.assert_allclose(table, expected, rtol=1e-6)
    np.testing.assert_allclose(to_host(model.anomaly_scores(given)), expected.min(axis=1), 1e-6)
    power = 1 if cls in (KMedians, SphericalKMeans) else 2
    assert model.inertia_ == pytest.approx(weights @ expected.min(axis=1) ** power, rel=1e-6)
    assert model.score(given, sample_weight=weights) == pytest.approx(-model.inertia_)

    on_cpu = make(cls, 4).set_params(backend="cpu").fit(X, sample_weight=weights)
    np.testing.assert_array_equal(labels, on_cpu.labels_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), labels)


@pytest.mark.parametrize("cls", VARIANTS)
def test_samples_of_a_larger_input_agree_across_backends_and_threads(cls):
    X = truth.blobs(20_000, 4, 6, spread=2)
    X.setflags(write=False)
    first = make(cls, 6).fit(X)
    with threadpool_limits(1):
        again = make(cls, 6).fit(X)
    np.testing.assert_array_equal(first.transform(X), again.transform(X))
    assert first.inertia_ == again.inertia_
    generic = make(cls, 6).set_params(backend="array-api").fit(X)
    np.testing.assert_array_equal(first.labels_, generic.labels_)


@pytest.mark.parametrize("cls", [*EUCLIDEAN, KMedians, KernelKMeans])
@pytest.mark.parametrize(
    ("scale", "offset", "dtype"), [(1, 1e4, "f4"), (1, 1.7e9, "f8"), (1e20, 0, "f4")]
)
def test_far_or_huge_corners(cls, scale, offset, dtype):
    classes = np.arange(800) % 4
    noise = np.random.default_rng(0).normal(0, 0.05, (800, 2))
    X = ((CORNERS[classes] + noise) * scale + offset).astype(dtype)
    model = make(cls, 4).fit(X)
    assert adjusted_rand_score(classes, model.labels_) == 1
    assert np.isfinite(model.inertia_)


@pytest.mark.parametrize("cls", VARIANTS)
def test_each_distinct_row_gets_a_centre(cls):
    X = np.repeat(np.random.default_rng(0).normal(size=(10, 3)), 20, axis=0)
    for seed in range(5):
        model = cls(10, random_state=seed).fit(X)
        assert len(set(model.labels_[::20])) == 10
        assert model.inertia_ <= (1e-9 if cls in (SphericalKMeans, KernelKMeans) else 0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        cls(5, random_state=0, **loose(cls)).fit(X[:60])


@pytest.mark.parametrize("cls", [*EUCLIDEAN, KMedians])
def test_sampling_keeps_thirty_far_rows(cls):
    X = truth.blobs(200_000, 2, 2, spread=5, dtype=np.float32)
    X[1234:1264] += 1e5
    labels = make(cls, 3).fit(X).labels_
    np.testing.assert_array_equal(np.flatnonzero(labels == labels[1234]), np.arange(1234, 1264))


@pytest.mark.parametrize("cls", VARIANTS)
def test_only_ten_of_many_rows_have_weight(cls):
    X, weights = truth.blobs(50_000, 3, 5), np.zeros(50_000)
    weights[::5000] = 1
    model = make(cls, 10).fit(X, sample_weight=weights)
    assert len(set(model.labels_[::5000])) == 10
    assert model.inertia_ < 1e-9


@pytest.mark.parametrize("cls", VARIANTS)
def test_bad_values_are_named(cls):
    X = truth.blobs(50, 3, 2)
    model = make(cls, 2).fit(X)
    X[7, 1] = np.nan
    for call in (model.predict, model.anomaly_scores, model.fit):
        with pytest.raises(ValueError, match="NaN at row 7, column 1"):
            call(X)
    with pytest.raises(ValueError, match="n_samples=1 should be >= n_clusters=2"):
        model.fit(X[:1])


@pytest.mark.parametrize("cls", [KMeans, MiniBatchKMeans, KMedians, SphericalKMeans, KernelKMeans])
def test_anomaly_scores_make_no_table(cls):
    X, k = truth.blobs(100_000, 2, 4, dtype=np.float32), 128
    model = make(cls, k).set_params(refine=False, max_iter=1).fit(X[:1000])
    model.anomaly_scores(X[:10])
    tracemalloc.start()
    model.anomaly_scores(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * k * 4 / 2


@pytest.mark.parametrize("cls", EUCLIDEAN)
def test_a_far_row_that_the_pilot_meets_keeps_its_centre(cls):
    """About one pilot in forty has it."""
    X = np.random.default_rng(0).normal(size=(17_000, 1))
    X[777] = 1e5
    for seed in range(100):
        assert cls(2, max_iter=1, random_state=seed).fit(X).inertia_ < 1e6


@pytest.mark.parametrize(
    "model",
    [KMeans(4, feature_weights=[1, 2]), KernelKMeans(4), BisectingKMeans(4, init="k-means++")],
)
def test_a_cluster_may_have_only_tiny_weights(model):
    X = np.array([[0.0, 1], [1, 0], [50, 0], [52, 1]])
    model.set_params(random_state=0).fit(X, sample_weight=[1, 1, 1e-60, 1e-60])
    np.testing.assert_allclose(model.cluster_centers_[model.labels_], X)


@pytest.mark.parametrize("cls", VARIANTS)
def test_a_refused_fit_leaves_the_model_as_it_was(cls):
    frame = pd.DataFrame(truth.blobs(50, 3, 2), columns=list("abc"))
    model, bad = make(cls, 2), np.full((9, 5), np.nan)
    with pytest.raises(ValueError, match="NaN"):
        getattr(model, "partial_fit", model.fit)(bad)
    assert vars(model) == vars(make(cls, 2))
    before = pickle.dumps(model.fit(frame))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(bad)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("cls", VARIANTS)
def test_numpys_global_seed_repeats_a_fit(cls):
    X, found = truth.blobs(200, 3, 1), []
    for seed in (0, 0, 1):
        np.random.seed(seed)
        found.append(cls(9).fit(X).labels_.tolist())
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize("cls", [KMeans, MiniBatchKMeans])
def test_a_centre_of_copies_is_that_row_whatever_a_mean_rounds_to(cls):
    rows = 100 * np.random.default_rng(10).normal(size=(10, 5))
    model = cls(10, init=rows + 0.1).fit(np.repeat(rows, 1999, axis=0))
    np.testing.assert_array_equal(model.cluster_centers_, rows)
    assert model.inertia_ == 0
