"""Comparing the rows with noise that is shaped like them, but has no clusters.

Tibshirani, Walther and Hastie, "Estimating the number of clusters in a data set via the gap
statistic", J. Royal Statistical Society B 63(2), 2001.
"""

import math

import numpy as np

from gpukmeans.metrics.silhouette import silhouettes
from gpukmeans.selection.borders import border_density
from gpukmeans.selection.descent import Fit, fit_each
from gpukmeans.sources.memory import MemorySource

_LEAST_SHARE = 1e-30
"""Of the total variance: it keeps the logarithm of a perfect fit finite."""
_NEGLIGIBLE_ROUNDING = 1e-3
"""Of the variance that the largest k leaves."""


def against_noise(
    probe: MemorySource, fits: list[Fit], n_references: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The gap statistic, against a uniform box with the rows' variance along each principal axis.

    The usual box spans the rows' range instead, which one outlier decides.

    Ratings and counts lie on a grid, whose points would pass for clusters beside smooth noise. So
    they are first spread evenly over their cells, and what the grid adds to their silhouette is
    added to that of the noise.
    """
    backend, weights, ks = probe.backend, probe.host_weights(), [found.k for found in fits]
    rngs = rng.spawn(n_references)
    X = backend.to_host(probe.take(np.arange(probe.n_rows)))
    steps, from_grid = _grid_steps(X), np.zeros(len(ks))
    X = X - np.average(X, axis=0, weights=weights)
    if _is_coarse(X, steps, fits[-1]):
        X += steps * rng.uniform(-0.5, 0.5, X.shape)
        smooth, from_grid = MemorySource(backend, X, probe.weights), mean_silhouettes(probe, fits)
        fits = fit_each(smooth, ks, rng)
        from_grid -= mean_silhouettes(smooth, fits)
    sides = np.sqrt(12 * _principal_shares(X, weights))
    logs, widths, borders = [], [], []
    for own_rng in rngs:
        box = (own_rng.random((probe.n_rows, len(sides))) * sides).astype(np.float32)
        noise = MemorySource(backend, box, probe.weights)
        noise_fits = fit_each(noise, ks, own_rng)
        logs.append(_log_shares(noise_fits))
        borders.append([border_density(box, weights, found.encoded) for found in noise_fits])
        widths.append(mean_silhouettes(noise, noise_fits))
    return {
        "gap": np.mean(logs, axis=0) - _log_shares(fits),
        "gap_error": _standard_errors(np.array(logs)),
        "noise_silhouette": np.minimum(np.mean(widths, axis=0) + from_grid, 1.0),
        "silhouette_error": _standard_errors(np.array(widths)),
        "border": np.array([border_density(X, weights, found.encoded) for found in fits]),
        "noise_border": np.mean(borders, axis=0),
    }


def mean_silhouettes(rows: MemorySource, fits: list[Fit]) -> np.ndarray:
    """The first fit has one cluster, and so no silhouette."""
    values = rows.backend.to_host(silhouettes(rows, [found.encoded for found in fits[1:]]))
    return np.array([math.nan, *np.average(values, axis=1, weights=rows.host_weights())])


def _grid_steps(X: np.ndarray) -> np.ndarray:
    """Each column's commonest step between neighbouring values, or else its smallest."""
    steps = np.zeros(X.shape[1])
    for at, gaps in enumerate(np.diff(np.sort(X.T, axis=1), axis=1)):
        if len(gaps := gaps[gaps > 0]) and len(gaps) < len(X) - 1:
            sizes, counts = np.unique(np.log(gaps).round(3), return_counts=True)
            steps[at] = np.exp(sizes[counts.argmax()])
    return steps


def _is_coarse(X: np.ndarray, steps: np.ndarray, finest: Fit) -> bool:
    """Copies of a few points that leave most of their grid empty are clusters, not rounding."""
    if finest.variance > 0:
        return (steps**2).sum() / 12 > _NEGLIGIBLE_ROUNDING * finest.variance
    levels = 1 + np.rint(np.ptp(X, axis=0)[steps > 0] / steps[steps > 0])
    return 2 * finest.k > math.prod(levels.tolist())


def _log_shares(fits: list[Fit]) -> np.ndarray:
    return np.log([max(found.variance / fits[0].variance, _LEAST_SHARE) for found in fits])


def _standard_errors(scores: np.ndarray) -> np.ndarray:
    """For (references, ks). A few can agree by luck, so no k gets less than the average."""
    variances = scores.var(axis=0, ddof=1) * (1 + 1 / len(scores))
    variances[1:] = np.maximum(variances[1:], variances[1:].mean())
    return np.sqrt(variances)


def _principal_shares(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of the centred rows' variance along each principal axis that has any."""
    X = X * np.sqrt(weights)[:, None]
    variances = np.linalg.eigvalsh(X.T @ X if X.shape[1] <= len(X) else X @ X.T)[::-1]
    # Rounded, because the last bits depend on LAPACK's threads.
    shares = np.round(variances / variances.sum(), 9)
    return shares[shares > 0]
