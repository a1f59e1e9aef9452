"""Inertia against scikit-learn's default fit, over many families of data and shapes."""

import warnings

import numpy as np
import sklearn.cluster

from benchmarks.harness import Table, verdict
from gpukmeans import KMeans


def _mixture(rng, n, d, shares, spread, scales=None):
    labels = rng.choice(len(shares), n, p=shares / shares.sum())
    noise = rng.normal(size=(n, d)) * (1 if scales is None else scales[labels, None])
    return spread * rng.normal(size=(len(shares), d))[labels] + noise


def _outliers(rng, n, d, k):
    X, count = _mixture(rng, n, d, np.ones(k), 3), max(k // 2, 3)
    X[rng.integers(n, size=count)] *= 10 ** rng.uniform(1, 4, (count, 1))
    return X


def _sorted(rng, n, d, k):
    X = _mixture(rng, n, d, np.ones(2 * k), 2)
    return X[X[:, 0].argsort()]


FAMILIES = {
    "pareto": lambda rng, n, d, k: rng.pareto(1.2, (n, d)),
    "lognormal": lambda rng, n, d, k: rng.lognormal(0, 2, (n, d)),
    "cauchy": lambda rng, n, d, k: rng.standard_cauchy((n, d)),
    "spend": lambda rng, n, d, k: (
        rng.lognormal(rng.uniform(0, 6, d), 1.5, (n, d)).round(2) * (rng.random((n, d)) < 0.4)
    ),
    "outliers": _outliers,
    "unbalanced": lambda rng, n, d, k: _mixture(rng, n, d, np.arange(1, k + 1) ** -2.0, 10),
    "scales": lambda rng, n, d, k: _mixture(rng, n, d, np.ones(k), 20, rng.lognormal(0, 1.5, k)),
    "separate": lambda rng, n, d, k: _mixture(rng, n, d, np.ones(k), 30),
    "counts": lambda rng, n, d, k: rng.geometric(0.1 ** (1 / d) / 2, (n, d)).astype(float),
    "sorted": _sorted,
    "uniform": lambda rng, n, d, k: rng.random((n, d)),
}
SHAPES = [
    *((100_000, 1, k) for k in (10, 24, 100)),
    *((50_000, 2, k) for k in (3, 16, 33, 129)),
    (150, 4, 8),
    (600, 3, 100),
    (3000, 8, 25),
    (30_000, 6, 400),
    (20_000, 32, 50),
    (6000, 64, 200),
    (3000, 768, 12),
]


def excess(family: str, shape: tuple[int, int, int], seeds: range, **settings) -> float:
    """Our mean inertia over scikit-learn's, less 1."""
    ratios, k = [], shape[2]
    for seed in seeds:
        X = FAMILIES[family](np.random.default_rng(seed), *shape)
        with warnings.catch_warnings(action="ignore"):
            ours = KMeans(k, random_state=seed, **settings).fit(X).inertia_
            theirs = sklearn.cluster.KMeans(k, random_state=seed).fit(X).inertia_
        floor = 1e-12 * X.var(axis=0).sum()
        ratios.append((ours + floor) / (theirs + floor))
    return float(np.mean(ratios)) - 1


def run(options) -> None:
    table = Table("Inertia against scikit-learn's", "family", "mean", "worst", "at n, d, k")
    shapes, means = SHAPES[7:8] if options.quick else SHAPES, []
    for family in (name for name in FAMILIES if options.only in name):
        found = [excess(family, shape, range(2)) for shape in shapes]
        means.append(np.mean(found))
        table.add(family, f"{means[-1]:+.2%}", f"{max(found):+.2%}", shapes[np.argmax(found)])
    verdict("scikit-learn's inertia over ours, in the worst family", 1 / (1 + max(means)), 0.99)
