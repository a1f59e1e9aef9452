"""The metrics and `choose_k` against scikit-learn, and how often `choose_k` is right."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn import cluster
from sklearn import metrics as theirs

import gpukmeans
from benchmarks import datasets
from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import choose_k, metrics

PAIR_SHAPES = [
    (300, 4, 3, "float64"),
    (5_000, 2, 15, "float64"),
    (20_000, 16, 16, "float32"),
    (10_000, 32, 1000, "float64"),
    (10_000, 128, 64, "float32"),
    (10_000, 128, 64, "float64"),
    (8_000, 768, 10, "float32"),
    (8_000, 768, 10, "float64"),
]
METRIC_SHAPES = {
    "cosine": (8_000, 768, 10, "float32"),
    "sqeuclidean": (8_000, 32, 10, "float64"),
    "manhattan": (8_000, 32, 10, "float64"),
    "chebyshev": (4_000, 32, 10, "float64"),
}
ROW_SHAPES = [
    (300, 4, 3, "float64"),
    (5_000, 2, 15, "float64"),
    (2_000_000, 3, 8, "float32"),
    (1_000_000, 16, 16, "float64"),
    (200_000, 128, 256, "float32"),
    (50_000, 768, 10, "float32"),
    (20_000, 768, 100, "float64"),
]
SWEEP_SHAPES = [
    (500, 4, 3, "float64"),
    (5_000, 2, 8, "float64"),
    (10_000, 16, 5, "float32"),
    (5_000, 256, 5, "float32"),
    (500_000, 8, 5, "float32"),
]
SWEEP_SAMPLE = 5_000
AGREEMENT = 1e-9


def run(options) -> None:
    _score(options, "silhouette_score", PAIR_SHAPES)
    for metric, shape in METRIC_SHAPES.items():
        _score(options, "silhouette_score", [shape], metric=metric)
    _score(options, "davies_bouldin_score", ROW_SHAPES)
    _score(options, "calinski_harabasz_score", ROW_SHAPES)
    _sweep(options)
    _recommendations(options)


def _cases(options, title: str, shapes) -> Iterator[datasets.Case]:
    for n, d, k, dtype in [(200, 3, 4, "float32")] if options.quick else shapes:
        name = f"{n:,} x {d}, k={k}, {dtype}"
        if options.only in f"{title} {name}":
            yield datasets.Case(name, datasets.overlapping(n, d, k).astype(dtype), k)


def _score(options, score_name: str, shapes, **settings) -> None:
    ours, peer = (partial(getattr(each, score_name), **settings) for each in (metrics, theirs))
    title, table, ratios = " ".join([score_name, *settings.values()]), None, []
    for name, X, k in _cases(options, title, shapes):
        table = table or Table(f"{title}, ms", "data", "gpukmeans", "scikit-learn", "ratio")
        labels = gpukmeans.KMeans(k, max_iter=5, refine=False, random_state=0).fit_predict(X)
        repeats = 3 if X.size > 100_000 else 20
        ours(X, labels)
        seconds, score = best_time(partial(ours, X, labels), repeats)
        peer_seconds, truth = best_time(partial(peer, X, labels), repeats, budget=4)
        if X.dtype != np.float64:
            truth = peer(X.astype(np.float64), labels)
        if abs(score / truth - 1) > AGREEMENT:
            raise SystemExit(f"{title} of {name} is {score}, not {truth}")
        ratios.append(peer_seconds / seconds)
        table.add(name, milliseconds(seconds), milliseconds(peer_seconds), f"{ratios[-1]:.1f}x")
    if ratios:
        verdict(f"Lowest ratio for {title}", min(ratios), 3)


def _peer_sweep(X: np.ndarray, ks: range) -> list[float]:
    """Fits and silhouettes on a sample as large as ours, which is scikit-learn at its quickest."""
    rows = X[np.random.default_rng(0).permutation(len(X))[:SWEEP_SAMPLE]]
    rows = rows if len(X) > 2 * SWEEP_SAMPLE else X
    models = [cluster.KMeans(k, random_state=0).fit(rows) for k in ks]
    for model in models:
        theirs.silhouette_score(rows, model.labels_)
    return [model.inertia_ * len(X) / len(rows) for model in models]


def _sweep(options) -> None:
    ks, table, ratios = range(2, 5 if options.quick else 21), None, []
    columns = "data", "gpukmeans", "scikit-learn", "ratio", "inertia", "with gap and stability"
    for name, X, _ in _cases(options, "sweep", SWEEP_SHAPES):
        table = table or Table(f"k from 2 to {ks[-1]} with silhouettes, ms", *columns)
        size = SWEEP_SAMPLE if len(X) > 2 * SWEEP_SAMPLE else None
        whole = partial(choose_k, X, ks, sample_size=size, random_state=0)
        whole()
        seconds, choice = best_time(partial(whole, n_references=0, n_seeds=0), budget=1)
        whole_seconds, _ = best_time(whole, budget=1)
        peer_seconds, inertias = best_time(partial(_peer_sweep, X, ks), budget=1)
        ratios.append(peer_seconds / seconds)
        table.add(
            name,
            milliseconds(seconds),
            milliseconds(peer_seconds),
            f"{ratios[-1]:.1f}x",
            f"{np.mean(choice.column('inertia')[1:] / inertias) - 1:+.1%}",
            f"{milliseconds(whole_seconds)} ({peer_seconds / whole_seconds:.1f}x)",
        )
    if ratios:
        verdict("Lowest ratio for the sweep", min(ratios), 5)


def _recommendations(options) -> None:
    if options.only not in "recommendations":
        return
    seeds = range(1 if options.quick else 5)
    table = Table(f"choose_k over {len(seeds)} seeds", "data", "k tried", "true k", "recommended")
    recipes = [
        ("uniform 1,000 x 2", lambda rng: rng.random((1000, 2)), 1, 10),
        ("uniform 1,000 x 20", lambda rng: rng.random((1000, 20)), 1, 10),
        ("one Gaussian 1,000 x 2", lambda rng: rng.normal(size=(1000, 2)), 1, 10),
        ("one Gaussian 1,000 x 20", lambda rng: rng.normal(size=(1000, 20)), 1, 10),
    ]
    for name in ("s1", "s3", "a1", "unbalance") if options.data else ():
        X = datasets.sipu(options.data, name)
        recipes.append((name, lambda _, X=X: X, datasets.SIPU[name], 25))
    for name, make, truth, most in recipes[: 1 if options.quick else None]:
        found = Counter(
            choose_k(make(np.random.default_rng(seed)), range(2, most + 1), random_state=seed).k
            for seed in seeds
        )
        counts = ", ".join(f"{k} ({count} of {len(seeds)})" for k, count in found.most_common())
        table.add(name, f"2 to {most}", truth, counts)
