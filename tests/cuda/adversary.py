"""Inputs built to break the filters' error bounds. Each function gives rows and centres."""

import numpy as np

SIZES = {"narrow3": (3, 24), "narrow16": (16, 24), "tiled": (70, 40), "tensor": (192, 40)}
"""The d and k to try on each search."""


def near_ties(d, k, n=256):
    """Rows at every scale of distance from the boundary between two centres."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d))
    first, second = centres[rng.integers(k, size=(2, n))]
    gaps = rng.choice([-1, 1], size=(n, 1)) * 10.0 ** rng.uniform(-12, -2, size=(n, 1))
    return (first + second) / 2 + gaps * (first - second), centres


def _pinned(X):
    """X, with enough rows of zeros to make the origin zero. Its largest value fixes the scale."""
    return np.concatenate([X, np.zeros((len(X) + 2, X.shape[1]))])


def rounded_rows(d, k, n=64):
    """Rows whose float16 residuals, nearly half a unit each, all point at one of two centres.

    The rounded rows prefer one centre by a clear margin, and the true rows the other.
    """
    rng = np.random.default_rng(0)
    signs = np.resize([1.0, -1.0], d) * (np.arange(d) < d // 2 * 2)
    centres = np.concatenate([[256 * signs, -256 * signs], np.full((k - 2, d), -8000.0)])
    X = 2048 + 2.0 * rng.integers(1, 9, size=(n, 1)) + 0.999 * signs
    X[:, 0] -= 2 * rng.integers(1, max(2, d // 2), size=n)
    return _pinned(X), centres


def rounded_centres(d, k, n=64):
    """Rows that float16 holds exactly, and two centres whose residuals line up with the rows."""
    signs = np.resize([1.0, -1.0], d) * (np.arange(d) < d // 2 * 2)
    centres = np.full((k, d), -16000.0)
    centres[0] = 2049 - 0.001 * signs
    centres[1] = -centres[0]
    X = np.tile(2048 * signs, (n, 1))
    X[:, 1] += np.arange(n) * d // n
    return _pinned(X), centres


def truncated_products(d, k, n=16):
    """Exact float16 values, where one large product makes tensor cores cut off the small ones.

    Those favour the second centre, and the second feature favours the first by a little less.
    """
    centres = np.full((k, d), 8000.0)
    centres[0], centres[1] = -31 / 64, 31 / 64
    centres[:2, :2] = [2048, 16], [2048, -16]
    X = np.full((n, d), 0.5)
    X[:, 0] = -2048
    X[:, 1] = np.round(np.linspace(0, 0.3, n) * d / 4) / 4
    return _pinned(X), centres


def crossed_ties(d, k, n=64):
    """Near ties with two equal centres, whose places point at a third without rounding error."""
    rng = np.random.default_rng(0)
    centres = np.full((k, d), 30.0)
    centres[0], centres[2] = 0, 3 + rng.normal(size=d)
    centres[1] = centres[16] = 3 + rng.normal(size=d)
    across = centres[1] - centres[2]
    noise = 0.3 * rng.normal(size=(n, d))
    noise -= np.outer(noise @ across / (across @ across) + 1e-7, across)
    return _pinned((centres[1] + centres[2]) / 2 + noise), centres


def crowds(d, k, n=256):
    """Most centres are a hair apart, so shortlists overflow and float32 cannot tell either."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d))
    centres[k // 4 :] = centres[0] + 1e-9 * rng.normal(size=(k - k // 4, d))
    return centres[rng.integers(k // 3, size=n)] + 0.3 * rng.normal(size=(n, d)), centres


def far_apart(d, k, n=256):
    """Tight groups of centres that are far from each other, and so from any origin."""
    rng = np.random.default_rng(0)
    groups = 10.0 ** np.arange(-2, 7, 2)[:, None] * rng.normal(size=(5, d))
    X, centres = (groups[np.arange(m) % 5] + rng.normal(size=(m, d)) for m in (n, k))
    return X, centres


def distant_centres(d, k, n=64, limit=2.0**36):
    """One centre far beyond the filter's range, which pulling it in makes look the nearest."""
    rng = np.random.default_rng(0)
    centres = limit * rng.uniform(0.8, 0.99, size=(k, d)) * rng.choice([-1, 1], size=(k, d))
    centres[1] = 1e60 * np.eye(d)[0]
    return _pinned(rng.uniform(-1, 1, size=(n, d))), centres


def centres_beyond_float16(d, k):
    return distant_centres(d, k, limit=8.0)


def underflow(d, k, n=128):
    """Squared differences that round to a few multiples of the least float64, and so tie."""
    rng = np.random.default_rng(0)
    return 3e-162 * rng.normal(size=(n, d)), 3e-162 * rng.normal(size=(k, d))


def subnormal_singles(d, k, n=128):
    rng = np.random.default_rng(0)
    return (1e-41 * rng.normal(size=(n, d))).astype(np.float32), 1e-41 * rng.normal(size=(k, d))


def largest_singles(d, k, n=128):
    rng = np.random.default_rng(0)
    X = (3.4e38 * rng.uniform(-1, 1, size=(n, d))).astype(np.float32)
    return X, X[rng.integers(n, size=k)] * np.float64(0.9)


def summation_order(d, k, n=128):
    """Centres that are permutations of each other: only the order of rounding tells them apart."""
    rng = np.random.default_rng(0)
    centres = rng.permuted(np.tile(rng.normal(size=d), (k, 1)), axis=1)
    return np.repeat(rng.normal(size=(n, 1)), d, axis=1), centres


ALL = (
    near_ties,
    rounded_rows,
    rounded_centres,
    truncated_products,
    crossed_ties,
    crowds,
    far_apart,
    distant_centres,
    centres_beyond_float16,
    underflow,
    subnormal_singles,
    largest_singles,
    summation_order,
)
