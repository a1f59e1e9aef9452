"""Turning `tol` into a bound on the centres' squared shift."""

import numpy as np

from gpukmeans.sources.protocol import Source

_PROBE_ROWS, _PROBE_CELLS = 128, 1 << 16
_COSTLY_WORK = 1e9
_FAR = 100.0
"""A row is far when its squared distance from the middle is this many times the typical one."""


def shift_tolerance(source: Source, tol: float, is_exact: bool = False) -> float:
    """`tol` times the mean variance of the features, as in scikit-learn.

    The variance is weighted, and leaves out far rows: one of them would otherwise raise the
    tolerance until any run stopped at once. A few rows estimate it well enough, unless a run must
    stop just where scikit-learn's would.
    """
    if tol == 0:
        return 0.0
    backend = source.backend
    size = min(max(_PROBE_CELLS // source.n_features, 8), _PROBE_ROWS)
    indices, shares = source.draw(size, np.random.default_rng(0))
    probe = backend.to_host(source.take(indices))
    middle = np.sort(probe, axis=0)[len(probe) // 2]
    offsets = probe - middle
    distances = np.einsum("nd,nd->n", offsets, offsets)
    reach = _FAR * float(np.sort(distances)[(len(distances) - 1) * 3 // 4])
    if is_exact:
        moments = backend.to_host(source.moments(backend.asarray(middle), reach))
    else:
        terms = np.column_stack([offsets, distances, np.ones_like(distances)])
        moments = np.einsum("n,nd->d", shares * (distances <= reach), terms)
    mean_offset, mean_square = moments[:-2] / moments[-1], moments[-2] / moments[-1]
    return tol * max(float(mean_square - np.sum(mean_offset**2)), 0.0) / source.n_features


def noise_tolerance(source: Source, k: int, mean_distance: float, tol: float) -> float:
    """The squared shift at which a large fit gains 1e4 * `tol` * (k / n)^1.5 of its inertia.

    A shift is a sum over centres, so with thousands of them `shift_tolerance` would wait for the
    last row to settle. Small fits are left to do that, as their iterations cost little.
    """
    rows_each, work = source.n_rows / k, source.n_rows * source.n_features * k
    squared_standard_errors = k * mean_distance / rows_each
    # The iterations that a run has left grow with about the root of its clusters' size.
    return 1e4 * tol * squared_standard_errors / rows_each**0.5 * min(work / _COSTLY_WORK, 1.0)
