"""`KMeans(k).fit(X)` against each peer's default fit: time, and inertia over the same seeds."""

from functools import partial
from statistics import geometric_mean, mean

import numpy as np

from benchmarks import datasets, peers
from benchmarks.figures import SAME_INERTIA, Speeds, against_fastest, inertia_quality
from benchmarks.harness import Table, best_time, milliseconds, verdict

SHAPES = [
    (1_000_000, 3, 64),
    (1_000_000, 16, 16),
    (200_000, 32, 256),
    (100_000, 128, 1024),
    (30_000, 768, 256),
]
COLUMNS = ("scikit-learn", "intelex", "faiss")


def run(options) -> list:
    table = Table(
        "Default fit: ms, and inertia against scikit-learn's",
        *("data", "gpukmeans", *COLUMNS, "ratio to fastest", "to fastest as good"),
    )
    to_fastest = Speeds("default_fit", "Against the fastest peer", [])
    to_as_good = Speeds("as_good", "Against the fastest that is as good as scikit-learn", [], 0)
    excess = []
    for name, X, k in datasets.cases(options, SHAPES):
        peers.ours(X, k, random_state=0, backend="cpu")  # compiles
        seconds, inertia = _measure(peers.ours, X, k)
        installed = peers.installed(X, k)
        found = {peer: _measure(installed[peer], X, k) for peer in COLUMNS if peer in installed}
        base = found["scikit-learn"][1]
        times = {peer: it[0] for peer, it in found.items()}
        as_good = {peer: it[0] for peer, it in found.items() if it[1] <= base * (1 + SAME_INERTIA)}
        quality = inertia_quality(inertia, min(it[1] for it in found.values()))
        to_fastest.comparisons.append(against_fastest(name, seconds, times, *quality))
        to_as_good.comparisons.append(against_fastest(name, seconds, as_good))
        excess.append(inertia / base - 1)
        results = [(seconds, inertia), *map(found.get, COLUMNS)]
        cells = (f"{milliseconds(r[0])} ({r[1] / base - 1:+.2%})" if r else "-" for r in results)
        table.add(name, *cells, *(f"{it.ratios[-1]:.1f}x" for it in (to_fastest, to_as_good)))
    for speeds in to_fastest, to_as_good:
        verdict(f"{speeds.title}, lowest ratio", min(speeds.ratios), 3)
        verdict(f"{speeds.title}, geometric mean", geometric_mean(speeds.ratios), 8)
    summary = (
        f"Inertia against scikit-learn's is {mean(excess):+.1%} in the mean, "
        f"and {max(excess):+.1%} at worst."
    )
    print(f"\n{summary}")
    return [to_fastest, to_as_good, summary]


def _measure(fit, X: np.ndarray, k: int) -> tuple[float, float]:
    """Mean seconds and inertia over up to five seeds: as many as fit in two seconds."""
    times, found = [], []
    while len(times) < 5 and sum(times) < 2:
        seconds, (centres, _) = best_time(partial(fit, X, k, random_state=len(times)), budget=0.1)
        times.append(seconds)
        found.append(centres)
    return mean(times), mean(peers.true_inertia(X, centres) for centres in found)
