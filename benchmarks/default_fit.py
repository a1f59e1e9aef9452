"""`KMeans(k).fit(X)` against each peer's default fit: time, and inertia over the same seeds."""

from functools import partial
from statistics import geometric_mean, mean

import numpy as np

from benchmarks import datasets, peers
from benchmarks.harness import Table, best_time, milliseconds, verdict

SHAPES = [
    (1_000_000, 3, 64),
    (1_000_000, 16, 16),
    (200_000, 32, 256),
    (100_000, 128, 1024),
    (30_000, 768, 256),
]
COLUMNS = ("scikit-learn", "intelex", "faiss")
SAME_QUALITY = 1e-3


def run(options) -> None:
    table = Table(
        "Default fit: ms, and inertia against scikit-learn's",
        *("data", "gpukmeans", *COLUMNS, "ratio to fastest", "to fastest as good"),
    )
    to_fastest, to_as_good, excess = [], [], []
    for name, X, k in datasets.cases(options, SHAPES):
        peers.ours(X, k, max_iter=1)  # compiles
        seconds, inertia = _measure(peers.ours, X, k)
        installed = peers.installed(X, k)
        found = {peer: _measure(installed[peer], X, k) for peer in COLUMNS if peer in installed}
        base = found["scikit-learn"][1]
        as_good = [time for time, value in found.values() if value <= base * (1 + SAME_QUALITY)]
        to_fastest.append(min(time for time, _ in found.values()) / seconds)
        to_as_good.append(min(as_good) / seconds)
        excess.append(inertia / base - 1)
        results = [(seconds, inertia), *map(found.get, COLUMNS)]
        cells = (f"{milliseconds(r[0])} ({r[1] / base - 1:+.2%})" if r else "-" for r in results)
        table.add(name, *cells, f"{to_fastest[-1]:.1f}x", f"{to_as_good[-1]:.1f}x")
    for against, ratios in ("peer", to_fastest), ("peer as good as scikit-learn", to_as_good):
        verdict(f"Lowest ratio to the fastest {against}", min(ratios), 3)
        verdict(f"Geometric mean against the fastest {against}", geometric_mean(ratios), 8)
    print(f"\nInertia against scikit-learn's: mean {mean(excess):+.2%}, worst {max(excess):+.2%}")


def _measure(fit, X: np.ndarray, k: int) -> tuple[float, float]:
    """Mean seconds and inertia over up to five seeds: as many as fit in two seconds."""
    times, inertias = [], []
    while len(times) < 5 and sum(times) < 2:
        job = partial(fit, X, k, random_state=len(times))
        seconds, (centres, _) = best_time(job, budget=0.1)
        times.append(seconds)
        inertias.append(peers.true_inertia(X, centres))
    return mean(times), mean(inertias)
