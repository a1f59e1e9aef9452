"""Twenty Lloyd iterations from the same centres, through each library's `fit`."""

from functools import partial
from statistics import geometric_mean

import numpy as np

from benchmarks import datasets, peers
from benchmarks.figures import Speeds, against_fastest
from benchmarks.harness import Table, best_time, milliseconds, verdict

COLUMNS = ("scikit-learn", "Elkan", "intelex", "faiss")
AGREEMENT = 2e-3
"""The peers' float32 rounding sends them down slightly different paths."""


def run(options) -> list:
    table = Table("20 Lloyd iterations, ms", "data", "gpukmeans", *COLUMNS, "ratio")
    speeds = Speeds("lloyd", "Against the fastest peer", [])
    for name, X, k in datasets.cases(options, datasets.LARGE_SHAPES):
        init = _distinct_rows(X, k)
        fit = partial(peers.ours, X, k, init=init, tol=0, max_iter=20)
        _, n_iter = fit()
        seconds, (centres, _) = best_time(fit)
        inertia = peers.true_inertia(X, centres)
        times = {}
        for peer_name, peer in peers.installed(X, k).items():
            # If the run converges early, no peer is made to go on longer.
            settings = {"init": init, "n_init": 1, "tol": 0, "max_iter": n_iter}
            times[peer_name], (theirs, _) = best_time(partial(peer, X, k, **settings), budget=1.5)
            difference = inertia / peers.true_inertia(X, theirs) - 1
            if difference > AGREEMENT:
                raise SystemExit(f"{name}: inertia is {difference:.2%} above {peer_name}'s")
        speeds.comparisons.append(against_fastest(name, seconds, times))
        cells = (milliseconds(times[peer]) if peer in times else "-" for peer in COLUMNS)
        table.add(name, milliseconds(seconds), *cells, f"{speeds.ratios[-1]:.1f}x")
    verdict("Lowest ratio to the fastest peer", min(speeds.ratios), 2)
    verdict("Geometric mean", geometric_mean(speeds.ratios), 4)
    return [speeds]


def _distinct_rows(X: np.ndarray, k: int) -> np.ndarray:
    """Libraries treat equal centres differently, which would make their work differ."""
    rng = np.random.default_rng(0)
    return rng.permutation(np.unique(X[rng.integers(len(X), size=4 * k)], axis=0))[:k]
