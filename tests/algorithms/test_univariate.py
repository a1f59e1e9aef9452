"""One feature has an exact optimum."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans, k_means

KINDS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "offset": lambda rng, n: rng.pareto(1.2, n) + 1.7e9,
    "discrete": lambda rng, n: rng.integers(60, size=n) ** 2,
    "outliers": lambda rng, n: np.append(rng.normal(size=n - 2), [-1e8, 1e9]),
    "clumps": lambda rng, n: rng.normal(size=n) + 50 * rng.integers(7, size=n) ** 2,
}


def optimum(x, weights, k):
    """By trying every start for every cluster, with sums taken from that start."""
    order = np.argsort(x)
    x, weights, n = x[order].astype(np.float64), weights[order], len(x)
    costs = np.full((n + 1, n + 1), np.inf)
    for start in range(n):
        mass, total, squares = (
            np.cumsum(weights[start:] * (x[start:] - x[start]) ** p) for p in range(3)
        )
        costs[start, start + 1 :] = squares - total**2 / mass
    best = costs[0]
    for _ in range(k - 1):
        best = np.min(best[:, None] + costs, axis=0)
    return best[n]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [2, 9, 40])
@pytest.mark.parametrize("is_banded", [False, True])
def test_the_default_fit_is_the_optimum(kind, k, is_banded, monkeypatch):
    if is_banded:
        monkeypatch.setattr("gpukmeans.algorithms.univariate._CELLS", 0)
        monkeypatch.setattr("gpukmeans.algorithms.univariate._NARROWEST", 48)
    rng = np.random.default_rng(k)
    x, weights = KINDS[kind](rng, 700), rng.exponential(size=700)
    for given, counted in (None, np.ones(700)), (weights, weights):
        fast, plain = (
            KMeans(k, backend=backend).fit(x[:, None], sample_weight=given)
            for backend in ("cpu", "array-api")
        )
        assert fast.inertia_ == pytest.approx(
            optimum(x, counted, k), rel=1e-4 if is_banded else 1e-7
        )
        assert_array_equal(fast.cluster_centers_, plain.cluster_centers_)


def test_each_of_many_problems_gets_its_optimum():
    X = np.stack([make(np.random.default_rng(0), 200) for make in KINDS.values()])
    expected = [optimum(x, np.ones(200), 8) for x in X]
    assert k_means(X[..., None], 8)[2] == pytest.approx(expected, rel=1e-7)


def test_clusters_too_tight_for_running_sums_are_still_found():
    rng = np.random.default_rng(0)
    x = 1e12 * rng.integers(3, size=600) + 10 * rng.integers(2, size=600) + rng.normal(size=600)
    assert KMeans(6, random_state=0).fit(x[:, None]).inertia_ < 1.1 * len(x)
    easy = rng.normal(size=600)
    inertia = k_means(np.stack([x, easy, easy])[..., None], 6, random_state=0)[2]
    assert inertia[0] < 1.1 * len(x)
    assert inertia[1] == pytest.approx(optimum(easy, np.ones(600), 6), rel=1e-9)
