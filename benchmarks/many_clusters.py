"""Hundreds to thousands of clusters: both efforts against faiss' and SuperKMeans' default runs.

With `--data`, it also uses patches of the Kodak photos, and the files from `benchmarks.embed`.
`--only 65536` times one fit of that many clusters instead.
"""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks import datasets, peers
from benchmarks.figures import Comparison, Speeds, inertia_quality
from benchmarks.harness import Table, best_time, verdict
from gpukmeans import KMeans

QUERIES, NEIGHBOURS, RECALL = 500, 10, 0.9
SAME_SCAN = 0.05
"""So few queries cannot tell apart scans that differ by a smaller share."""


class Fit(NamedTuple):
    seconds: float
    inertia: float
    scanned: float
    """The share of the rows in the lists that reach the recall."""


def run(options) -> list:
    if not (find_spec("faiss") and find_spec("superkmeans")):
        print("This suite needs faiss and superkmeans.")
        return []
    table = Table(
        "Seconds (inertia against faiss'; share of the rows that an index scans for 90% recall)",
        *("data", "faiss", "default", "ratio", "SuperKMeans", "quick", "ratio"),
    )
    pairs = [
        ("default", "faiss", Speeds("many_faiss", "The default fit against faiss", [])),
        ("default", "SuperKMeans", Speeds("many_super", "The default fit against SuperKMeans", [])),
        ("quick", "SuperKMeans", Speeds("many_quick", "The quick fit against SuperKMeans", [])),
    ]
    to_faiss, _, to_superkmeans = groups = [speeds for _, _, speeds in pairs]
    for name, X, k in _cases(options):
        X, queries = X[:-QUERIES], X[-QUERIES:]
        for effort in "normal", "quick":  # compiles
            peers.ours(X, k, effort=effort, random_state=0, backend="cpu")
        measure = partial(_measure, X, k, queries, _true_neighbours(X, queries))
        found = {
            "faiss": measure(partial(peers.faiss, subsample=True)),
            "default": measure(peers.ours),
            "SuperKMeans": measure(*peers.self_starting(X, k).values()),
            "quick": measure(partial(peers.ours, effort="quick")),
        }
        for ours, peer, speeds in pairs:
            speeds.comparisons.append(_compare(name, found[ours], peer, found[peer]))
        cells = [
            f"{it.seconds:.3g} ({it.inertia / found['faiss'].inertia - 1:+.1%}; {it.scanned:.1%})"
            for it in found.values()
        ]
        ratios = [f"{speeds.ratios[-1]:.1f}x" for speeds in (to_faiss, to_superkmeans)]
        table.add(name, *cells[:2], ratios[0], *cells[2:], ratios[1])
    if to_faiss.comparisons:
        verdict("Lowest ratio to faiss", min(to_faiss.ratios), 5)
        verdict("Geometric mean against faiss", geometric_mean(to_faiss.ratios), 8)
        verdict("Lowest ratio of the quick fit to SuperKMeans", min(to_superkmeans.ratios), 2)
    if options.only == "65536":
        _in_passes(1_000_000, 128, 65_536)
    return groups


def _compare(name: str, ours: Fit, peer: str, theirs: Fit) -> Comparison:
    inertia, is_worse = inertia_quality(ours.inertia, theirs.inertia)
    quality = f"{inertia}, scans {ours.scanned:.1%} against {theirs.scanned:.1%}"
    is_worse |= ours.scanned > theirs.scanned * (1 + SAME_SCAN)
    return Comparison(name, ours.seconds, peer, theirs.seconds, quality, is_worse)


def _cases(options) -> Iterator[datasets.Case]:
    recipes = [("overlapping", partial(datasets.overlapping, 100_000, 128, 1024), 1024, "float32")]
    if options.quick:
        recipes = [("overlapping", partial(datasets.overlapping, 2500, 128, 8), 8, "float32")]
    elif options.data:
        recipes.append(
            ("patches", partial(datasets.patches, options.data, 250_000), 4096, "float32")
        )
        for source, k in ("sentences", 512), ("tokens", 2048):
            if (path := options.data / f"{source}.npy").exists():
                dtypes = ("float32", "float16") if source == "sentences" else ("float32",)
                recipes += [(source, partial(np.load, path), k, dtype) for dtype in dtypes]
    for source, make, k, dtype in recipes:
        if options.only in source:
            X = make().astype(dtype, copy=False)
            yield datasets.Case(f"{source} {len(X):,} x {X.shape[1]}, k={k:,}, {dtype}", X, k)


def _search(rows: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    return faiss.knn(*(np.ascontiguousarray(it, np.float32) for it in (queries, rows)), count)


def _true_neighbours(X: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return _search(X, queries, NEIGHBOURS)[1]


def _measure(X, k, queries, neighbours, *modes) -> Fit:
    """The fastest of a library's modes."""
    runs = [best_time(partial(fit, X, k, random_state=0), budget=1) for fit in modes]
    seconds, (centres, _) = min(runs, key=lambda run: run[0])
    labels = _search(centres, X, 1)[1][:, 0]
    inertia = float(np.sum(np.square(X - centres[labels], dtype=np.float32), dtype=np.float64))
    order = _search(centres, queries, k)[1]
    ranks = np.take_along_axis(order.argsort(axis=1), labels[neighbours], axis=1)
    recalls = np.bincount(ranks.ravel(), minlength=k).cumsum() / ranks.size
    scanned = np.bincount(labels, minlength=k)[order].cumsum(axis=1).mean(axis=0) / len(X)
    return Fit(seconds, inertia, float(np.interp(RECALL, recalls, scanned)))


def _in_passes(n: int, d: int, k: int) -> None:
    X = datasets.overlapping(n, d, k)
    peers.ours(X[:20_000], 300, backend="cpu")
    seconds, model = best_time(partial(KMeans(k, random_state=0).fit, X), 1)
    one_pass = best_time(partial(model.predict, X), 1)[0]
    print(f"\n{n:,} x {d}, k={k:,}: {seconds:.1f} s, or {seconds / one_pass:.1f} exact passes")
    verdict("Eight passes over the time of the fit", 8 * one_pass / seconds, 1)
