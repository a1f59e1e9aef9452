"""Independent float64 answers to test against."""

import numpy as np


def squared_distances(X, centres):
    X, centres = np.asarray(X, dtype=np.float64), np.asarray(centres, dtype=np.float64)
    total = np.zeros((len(X), len(centres)))
    for feature in range(X.shape[1]):
        total += (X[:, feature, None] - centres[:, feature]) ** 2
    return total


def nearest(X, centres):
    return squared_distances(X, centres).argmin(axis=1)


def inertia(X, centres, weights=1.0):
    return float(np.sum(weights * squared_distances(X, centres).min(axis=1)))


def blobs(n, d, k, seed=0, spread=1.0, dtype=np.float64):
    """n rows around k centres that are `spread` standard deviations apart in each feature."""
    rng = np.random.default_rng(seed)
    centres = spread * rng.normal(size=(k, d))
    return (centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))).astype(dtype)
