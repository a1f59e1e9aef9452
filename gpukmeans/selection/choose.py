"""`choose_k`: check the request, measure each k, and recommend one."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from gpukmeans.algorithms.seeding import draw_seed
from gpukmeans.backends.protocol import Backend
from gpukmeans.metrics.inputs import dense_rows, opened
from gpukmeans.selection.choice import Choice
from gpukmeans.selection.sweep import measure
from gpukmeans.selection.verdict import recommend


def choose_k(
    X: Any,
    ks: Iterable[int] = range(2, 11),
    *,
    sample_weight: Any = None,
    sample_size: int | None = 10_000,
    n_references: int = 5,
    n_seeds: int = 4,
    random_state: Any = None,
    backend: str | Backend = "auto",
) -> Choice:
    """Try each number of clusters in `ks`, and recommend one or say that none is clear.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    ks : iterable of int, default=range(2, 11)
        Values that the rows are too few for are left out.
    sample_weight : array of shape (n_samples,), default=None
    sample_size : int or None, default=10_000
        Input over twice this size is measured on a weighted sample, which keeps small far groups,
        of about this many rows and at least 50 for each cluster. None measures all rows.
    n_references : int, default=5
        Sets of uniform noise to compare with. With 0 there is no gap statistic, and so no test
        of whether there are clusters at all.
    n_seeds : int, default=4
        Repeated fits behind the stability of each k. With 0 it is not measured.
    random_state : int, RandomState, Generator or None, default=None
        For the noise and the repeated fits. The elbow does not depend on it.
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"

    Returns
    -------
    Choice
        Its `k` is the recommendation, and 1 if there are no clear clusters.

    Notes
    -----
    The elbow is the last bend at which, on log-log axes, the inertia falls at least twice as fast
    before as after, preferring one with few rows between its clusters. Without such a bend, it is
    the point farthest below the straight line between the curve's ends.

    If the elbow has a cluster of one row, or of under 10 rows and under 2%, those rows are left
    out and the rest are fitted again. A k that still has such a cluster is passed over, and so is
    a gentle bend with a cluster under 1%.

    A k is clear when its gap and its silhouette beat those of uniform noise by more than chance,
    and its borders are emptier. Ratings and counts are first spread over their steps, so the
    points of a well-filled grid are not clusters. The noise and the stability use at most about
    3,000 rows, or 100 for each cluster if that is more.

    Only the largest k is seeded and refined. Each smaller one merges two clusters of the last, so
    `KMeans` may reach an inertia a few percent below the table's.

    Examples
    --------
    >>> import numpy as np
    >>> from gpukmeans import choose_k
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(600, 3)) + 10 * np.eye(3)[rng.integers(3, size=600)]
    >>> choose_k(X, random_state=0).k, choose_k(rng.random((600, 3)), random_state=0).k
    (3, 1)
    """
    X = dense_rows(X)
    tried = _candidates(ks)
    _check_count("n_references", n_references, 0)
    if n_references == 1:
        raise ValueError("n_references must be 0, or at least 2 for the gap to have an error.")
    _check_count("n_seeds", n_seeds, 0)
    if sample_size is not None:
        _check_count("sample_size", sample_size, 1)
    size = X.shape[0] if sample_size is None else max(sample_size, 50 * tried[-1])
    rng = np.random.default_rng(draw_seed(random_state))
    work = 30 * min(size, X.shape[0]) * X.shape[1] * sum(tried)
    with opened(X, backend, work, sample_weight) as source:
        sweep = measure(source, tried, size, n_references, n_seeds, rng)
    return Choice(*recommend(sweep), sweep.table, source.n_rows, sweep.n_sampled, sweep.n_outliers)


def _candidates(ks: Iterable[int]) -> list[int]:
    """Sorted, and starting with 1, against which the others are judged."""
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must list the values to try, such as range(2, 11), not {ks!r}.")
    tried = {1}
    for k in ks:
        _check_count("Each k", k, 1)
        tried.add(int(k))
    if len(tried) == 1:
        raise ValueError("ks must hold at least one k of 2 or more.")
    return sorted(tried)


def _check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
