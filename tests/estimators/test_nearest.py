"""`nearest_centers`, `exemplars`, and `predict` on a few rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from gpukmeans import KMeans, SphericalKMeans
from gpukmeans.arrays import to_host
from tests import truth
from tests.estimators.variants import VARIANTS, true_distances

X = truth.blobs(150, 4, 5, spread=2)
MODELS = [*(cls(5, random_state=0) for cls in VARIANTS), KMeans(5, feature_weights=[1, 2, 0, 5])]


def with_centres(cls, centres):
    model = cls(1).fit(np.ones((1, centres.shape[1])))
    model.cluster_centers_ = centres
    return model


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_both_match_a_sorted_table(model, backend):
    table = true_distances(model.set_params(backend="cpu").fit(X), X)
    model.set_params(backend=backend)
    for n in 1, 3, 5:
        distances, labels = map(to_host, model.nearest_centers(backend.asarray(X), n))
        assert_array_equal(labels, np.argsort(table)[:, :n])
        assert_allclose(distances, np.sort(table)[:, :n], rtol=1e-6)
    for cluster, found in enumerate(to_host(model.exemplars(backend.asarray(X), 30))):
        own = np.flatnonzero(table.argmin(axis=1) == cluster)
        expected = own[np.argsort(table[own, cluster])]
        assert_array_equal(found, np.append(expected, [-1] * 30)[:30])


@pytest.mark.parametrize("container", [np.asarray, csr_array])
@pytest.mark.parametrize("backend", ["cpu", "array-api"])
def test_the_lower_index_comes_first_in_a_tie(container, backend):
    rows = np.random.default_rng(0).integers(2, size=(200, 9)) / 3
    model = with_centres(KMeans, rows[:40]).set_params(backend=backend)
    expected = np.argsort(truth.squared_distances(rows, rows[:40]), kind="stable")
    assert_array_equal(model.nearest_centers(container(rows), 6)[1], expected[:, :6])


@pytest.mark.parametrize("method", ["nearest_centers", "exemplars"])
def test_bad_arguments_are_named(method):
    call = getattr(KMeans(3).fit(X), method)
    for n in 0, 1.5:
        with pytest.raises(ValueError, match="'n' parameter"):
            call(X, n)
    with pytest.raises(ValueError, match="NaN at row 0, column 0"):
        call(X * np.nan, 2)
    with pytest.raises(ValueError, match="expecting 4 features"):
        call(X[:, :2], 2)
    with pytest.raises(ValueError, match="n=4 should be <= n_clusters=3"):
        KMeans(3).fit(X).nearest_centers(X, 4)
    with pytest.raises(ValueError, match="not fitted"):
        getattr(KMeans(), method)(X)


@pytest.mark.parametrize("cls", [KMeans, SphericalKMeans])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("k", "d"), [(1, 1), (7, 3), (131, 50)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e5), (1e-22, 0), (1e19, 0)])
def test_a_few_rows_get_the_labels_that_they_get_among_many(cls, dtype, k, d, scale, offset):
    rng = np.random.default_rng(0)
    centres = (scale * rng.normal(size=(k, d)) + offset).astype(dtype)
    first, second = np.float64(centres[rng.integers(k, size=(2, 120))])
    if cls is SphericalKMeans:
        first, second = (scale * it / np.linalg.norm(it, axis=1)[:, None] for it in (first, second))
    rows = (first + second) / 2 + 10.0 ** rng.integers(-17, 1, size=(120, 1)) * (first - second)
    model = with_centres(cls, centres)
    for size in 1, 5:
        found = [model.predict(some) for some in np.split(rows, 120 // size)]
        assert_array_equal(np.concatenate(found), model.predict(rows), strict=True)


def test_one_row_sees_edited_centres_from_any_thread():
    model = with_centres(KMeans, np.float32(X[:50]))
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda at: model.predict(X[[at]])[0], range(50))] == [*range(50)]
    model.cluster_centers_[7] = X[99]
    assert model.predict(X[[99]]) == 7
    with pytest.raises(ValueError, match="infinity at row 0, column 1"):
        model.predict(np.array([[0, np.inf, 0, 0]]))
