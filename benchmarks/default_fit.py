"""`KMeans(k).fit(X)` against each peer's default fit: time, and inertia over the same seeds."""

from functools import partial
from statistics import geometric_mean, mean

import numpy as np

from benchmarks import datasets, peers
from benchmarks.figures import SAME_INERTIA, Comparison, Speeds, inertia_quality
from benchmarks.harness import Table, best_time, milliseconds, verdict

SHAPES = [
    (1_000_000, 3, 64),
    (1_000_000, 16, 16),
    (200_000, 32, 256),
    (100_000, 128, 1024),
    (30_000, 768, 256),
]
SAMPLED = "faiss on a sample"
"""Its default: it trains on 256 rows a centre."""
COLUMNS = ("scikit-learn", "intelex", "faiss", SAMPLED)


def run(options) -> list:
    table = Table(
        "Default fit: ms, and inertia against scikit-learn's",
        *("data", "gpukmeans", "with max_samples", *COLUMNS, "ratio to fastest", "to as good"),
    )
    to_as_good = Speeds("as_good", "Against the fastest peer that is as good as scikit-learn", [])
    to_fastest = Speeds("default_fit", "Against the fastest peer, however rough", [])
    on_samples = Speeds("sampled", "With `max_samples=256 * k`, against faiss on a sample", [], 0)
    excess = []
    for name, X, k in datasets.cases(options, SHAPES):
        for n in None, 256 * k:  # compiles
            peers.ours(X, k, max_samples=n, random_state=0, backend="cpu")
        ours, sampled = (
            _measure(partial(peers.ours, max_samples=n), X, k) for n in (None, 256 * k)
        )
        fits = peers.installed(X, k)
        if "faiss" in fits and len(X) > 256 * k:
            fits[SAMPLED] = partial(peers.faiss, subsample=True)
        found = {peer: _measure(fits[peer], X, k) for peer in COLUMNS if peer in fits}
        base = found["scikit-learn"][1]
        as_good = {peer: it for peer, it in found.items() if it[1] <= base * (1 + SAME_INERTIA)}
        to_as_good.comparisons.append(_compare(name, ours, as_good))
        to_fastest.comparisons.append(_compare(name, ours, found))
        if SAMPLED in found:
            on_samples.comparisons.append(_compare(name, sampled, {SAMPLED: found[SAMPLED]}))
        excess.append(ours[1] / base - 1)
        results = [ours, sampled, *map(found.get, COLUMNS)]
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
    return [*(it for it in (to_as_good, to_fastest, on_samples) if it.comparisons), summary]


def _compare(name: str, ours: tuple[float, float], found: dict) -> Comparison:
    """With the fastest of the peers, in time and in inertia."""
    peer = min(found, key=found.__getitem__)
    return Comparison(
        name, ours[0], peer, found[peer][0], *inertia_quality(ours[1], found[peer][1])
    )


def _measure(fit, X: np.ndarray, k: int) -> tuple[float, float]:
    """Mean seconds and inertia over up to five seeds: as many as fit in two seconds."""
    times, found = [], []
    while len(times) < 5 and sum(times) < 2:
        seconds, (centres, _) = best_time(partial(fit, X, k, random_state=len(times)), budget=0.1)
        times.append(seconds)
        found.append(centres)
    return mean(times), mean(peers.true_inertia(X, centres) for centres in found)
