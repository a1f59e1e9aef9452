"""A whole k-means fit: start, run Lloyd's algorithm, keep the best restart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukmeans.algorithms.empty import Refill
from gpukmeans.algorithms.lloyd import inertia_history, lloyd
from gpukmeans.algorithms.seeding import TIE, plusplus, random_rows
from gpukmeans.algorithms.tolerance import shift_tolerance
from gpukmeans.arrays import Array, slabs
from gpukmeans.sources.memory import MemorySource


@dataclass(frozen=True)
class Settings:
    n_clusters: int
    init: str | Callable[[], np.ndarray] = "k-means++"
    """The name of a seeding method, or a function that gives the next restart's centres."""
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    refine: bool = True
    empty_clusters: str = "farthest"
    seed: int = 0


class Clustering(NamedTuple):
    """Arrays are on the source's backend. Labels and inertia belong to the centres."""

    centres: Array
    """(k, d) float64"""
    labels: Array
    weights: np.ndarray
    """(k,) the weight of each cluster, on the host."""
    inertia: float
    history: np.ndarray
    """The inertia after each iteration."""


def expected_work(n_rows: int, n_features: int, settings: Settings) -> float:
    """Roughly the multiply-adds of a fit, for choosing a backend."""
    return n_rows * n_features * settings.n_clusters * settings.n_init * min(settings.max_iter, 30)


def fit(source: MemorySource, settings: Settings) -> Clustering:
    backend, k = source.backend, settings.n_clusters
    if source.n_rows < k:
        raise ValueError(f"n_samples={source.n_rows} should be >= n_clusters={k}.")
    tolerance = shift_tolerance(source, settings.tol)
    refill = Refill(settings.empty_clusters, settings.seed)
    rng = np.random.default_rng(settings.seed)
    rngs = rng.spawn(settings.n_init)
    sample = source.subset(*source.draw(max(2048, 8 * k), rng))
    best = None
    for batch in slabs(settings.n_init, backend.batch_rows // source.n_rows):
        if callable(settings.init):
            centres = backend.asarray(np.stack([settings.init() for _ in rngs[batch]]))
        else:
            seed = plusplus if settings.init == "k-means++" else random_rows
            centres = seed(sample, k, rngs[batch])
        runs = lloyd(source, centres, settings.max_iter, tolerance, refill)
        for run in range(centres.shape[0]):
            inertia = runs.tracking.inertia(run, runs.centres[run, ...])
            if best is None or inertia < best.inertia * (1 - TIE):
                best = Clustering(
                    centres=runs.centres[run, ...],
                    labels=runs.tracking.labels(run),
                    weights=backend.to_host(runs.weights[run, :]),
                    inertia=inertia,
                    history=inertia_history(source, runs, run, inertia),
                )
    assert best is not None
    return best
