"""Turning `tol` into a bound on the centres' squared shift."""

import numpy as np

from gpukmeans.sources.protocol import Source

_PROBE_ROWS, _PROBE_CELLS = 128, 1 << 16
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


def noise_tolerance(n_rows: int, k: int, mean_distance: float, tol: float) -> float:
    """100 * `tol` times the sum of the centres' squared standard errors.

    A shift is a sum over centres, so with thousands of them `shift_tolerance` would wait for the
    last row to settle. By default this ends a run when centres move a tenth of their own noise.
    """
    return 100 * tol * k * mean_distance / (n_rows / k)
