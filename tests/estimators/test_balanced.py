"""BalancedKMeans, against the optimal assignments of SciPy."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from gpukmeans import BalancedKMeans, KMeans
from tests import truth


def least_cost(costs, least, most):
    """Each cluster has `most` places, and a bonus fills its first `least`."""
    n, k = costs.shape
    places = costs.repeat(most, axis=1)
    bonus = 2 * n * costs.max() * np.tile(np.arange(most) < least, k)
    return places[linear_sum_assignment(places - bonus)].sum()


def uneven(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return 6 * rng.normal(size=(5, d))[rng.geometric(0.55, n) % 5] + rng.normal(size=(n, d))


@pytest.mark.parametrize("seed", range(8))
def test_the_flow_is_optimal_from_any_prices(backend, seed):
    rng, n, k = np.random.default_rng(seed), 40, 6
    least, most = rng.integers(7), rng.integers(7, 20)
    costs = rng.integers(1, 9 if seed % 2 else 10**6, size=(n, k)) * np.arange(1.0, k + 1)
    candidates = np.column_stack([np.arange(n) % k, np.tile(np.arange(k), (n, 1))]).astype("i4")
    prices = rng.integers(-1, 2, k) * costs.mean().round()
    choices = np.take_along_axis(costs, candidates, axis=1)
    labels = backend.balance(candidates, choices, np.zeros(k, np.int64), prices, least, most)
    assert least <= min(np.bincount(labels, minlength=k)) <= max(np.bincount(labels)) <= most
    assert costs[np.arange(n), labels].sum() == least_cost(costs, least, most)
    np.testing.assert_array_equal((costs + prices)[np.arange(n), labels], (costs + prices).min(1))


@pytest.mark.parametrize(("least", "most"), [(None, None), (80, None), (None, 110), (50, 120)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_fit_is_a_fixed_point_within_the_limits(least, most, is_weighted):
    X, k = uneven(703, 3), 7
    weights = np.random.default_rng(0).uniform(1, 2, 703) if is_weighted else np.ones(703)
    model = BalancedKMeans(k, size_min=least, size_max=most, tol=0, random_state=0)
    labels = model.fit_predict(X, sample_weight=weights if is_weighted else None)
    limits = (least or 0, most or 703 - 6 * least) if least or most else (100, 101)
    assert limits[0] <= np.bincount(labels).min() <= np.bincount(labels).max() <= limits[1]
    means = [np.average(X[labels == it], 0, weights[labels == it]) for it in range(k)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    costs = weights[:, None] * truth.squared_distances(X, means)
    assert model.inertia_ == pytest.approx(costs[np.arange(703), labels].sum())
    assert model.inertia_ == pytest.approx(least_cost(costs, *limits), rel=1e-4)
    np.testing.assert_array_equal(model.predict(X), costs.argmin(axis=1))


def test_every_backend_gives_the_same_labels(backend):
    X = np.rint(uneven(120, 2))
    found, expected = (
        BalancedKMeans(5, random_state=0, backend=it).fit(X) for it in (backend, "cpu")
    )
    np.testing.assert_array_equal(found.labels_, expected.labels_)


@pytest.mark.parametrize(
    "make",
    [np.sort, np.rint, np.zeros_like, lambda x: x + 1.7e9, lambda x: np.append(x[1:], 1e9)],
    ids=["sorted", "discrete", "constant", "offset", "outlier"],
)
def test_one_feature_is_cut_at_its_quantiles(make):
    x = make(np.random.default_rng(0).lognormal(size=12_000))
    model = BalancedKMeans(6, random_state=0).fit(x[:, None])
    assert np.bincount(model.labels_).tolist() == [2000] * 6
    expected = np.sort(x).reshape(6, -1).mean(axis=1)
    np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), expected, 1e-12, 0.01)


def test_loose_limits_give_plain_k_means():
    X = truth.blobs(900, 4, 5, spread=6)
    found = BalancedKMeans(5, size_max=900, random_state=0).fit(X).inertia_
    assert found == pytest.approx(KMeans(5, random_state=0).fit(X).inertia_)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_min": 4}, "size_min=4 need 12 rows, but X has 10"),
        ({"size_max": 3}, "size_max=3 hold 9 rows, but X has 10"),
        ({"size_min": -1}, "'size_min' parameter"),
        ({"size_max": 0.5}, "'size_max' parameter"),
    ],
)
def test_limits_that_cannot_be_met_are_named(limits, message):
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(3, **limits).fit(truth.blobs(10, 2, 2))
