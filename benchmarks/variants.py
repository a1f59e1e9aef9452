"""Default fits of the estimators that scikit-learn also has, on dense and sparse rows."""

import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.cluster
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer

import gpukmeans
from benchmarks import datasets, peers
from benchmarks.harness import Table, best_time, milliseconds, verdict

SEEDS = 3
COLUMNS = "data", "gpukmeans", "scikit-learn", "ratio", "inertia against scikit-learn's"
CLASSES = ("KMeans", "MiniBatchKMeans", "BisectingKMeans")


def run(options) -> None:
    _compare("mini-batch", "MiniBatchKMeans", _dense(options), 3, options)
    _compare("bisecting", "BisectingKMeans", _dense(options), 3, options)
    for name in CLASSES:
        _compare(f"sparse {name}", name, _sparse(options), 2, options)


def _compare(title: str, name: str, cases: Iterator[Any], target: float, options) -> None:
    """Mean time and inertia over a few seeds, since both depend on luck."""
    table, ratios = None, []
    for label, make, k in cases:
        if options.only not in f"{title} {label}":
            continue
        X, table = make(), table or Table(f"{title}, default settings, ms", *COLUMNS)
        (ours, our_inertia), (theirs, their_inertia) = (
            _measure(getattr(library, name), X, k) for library in (gpukmeans, sklearn.cluster)
        )
        ratios.append(theirs / ours)
        table.add(
            f"{label} {X.shape[0]:,} x {X.shape[1]:,}, k={k}",
            *map(milliseconds, (ours, theirs)),
            f"{ratios[-1]:.1f}x",
            f"{our_inertia / their_inertia - 1:+.2%}",
        )
    if ratios:
        verdict("Lowest ratio", min(ratios), target)
        verdict("Geometric mean", geometric_mean(ratios), target)


def _measure(cls: type, X: Any, k: int) -> tuple[float, float]:
    if cls.__module__.startswith("gpukmeans"):
        cls(k, random_state=0).fit(X)  # compiles
    times, inertias = [], []
    for seed in range(SEEDS):
        seconds, model = best_time(partial(cls(k, random_state=seed).fit, X), budget=0.3)
        times.append(seconds)
        inertias.append(_inertia(X, model.cluster_centers_))
    return mean(times), mean(inertias)


def _inertia(X: Any, centres: np.ndarray) -> float:
    """With each row at its nearest centre, which is better than scikit-learn's bisecting labels."""
    if not scipy.sparse.issparse(X):
        return peers.true_inertia(X, centres)
    scores = np.sum(centres.astype(np.float64) ** 2, axis=1) - 2 * (X @ centres.T)
    return float(X.power(2).sum(dtype=np.float64) + scores.min(axis=1).sum())


def _dense(options) -> Iterator[tuple[str, Callable[[], np.ndarray], int]]:
    shapes = [(10_000, 8, 10), (100_000, 32, 64), (1_000_000, 16, 16), (50_000, 256, 128)]
    for shape in [(3000, 5, 8)] if options.quick else shapes:
        yield "overlapping", partial(datasets.overlapping, *shape), shape[2]
    if options.quick:
        return
    yield "noise", partial(datasets.noise, 100_000, 32), 32
    if options.data:
        yield "pixels", lambda: datasets.pixels(options.data).astype(np.float32), 64
        yield "mnist", lambda: datasets.mnist(options.data).astype(np.float32), 10
        yield "birch1", partial(datasets.sipu, options.data, "birch1"), 100


def _sparse(options) -> Iterator[tuple[str, Callable[[], Any], int]]:
    if options.quick:
        yield "topics", partial(_topics, 500, 2000, 4, 30), 4
        return
    yield "topics", partial(_topics, 20_000, 30_000, 20, 150), 20
    yield "short topics", partial(_topics, 100_000, 10_000, 50, 20), 50
    yield "source code", _source_code, 20


def _topics(n: int, d: int, k: int, words: int) -> Any:
    """TF-IDF of documents that mix common words with their topic's, both by Zipf's law."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(3, d + 3)
    ranks = rng.choice(d, (n, words), p=odds / odds.sum())
    vocabularies = np.stack([rng.permutation(d) for _ in range(2 * k + 1)])
    speakers = np.where(rng.random((n, words)) < 0.3, rng.integers(2 * k, size=(n, 1)), 2 * k)
    places = np.repeat(np.arange(n), words), vocabularies[speakers, ranks].ravel()
    counts = scipy.sparse.csr_matrix((np.ones(n * words), places), shape=(n, d))
    return TfidfTransformer().fit_transform(counts)


def _source_code() -> Any:
    """Real text that every machine has: Python's standard library, 20 lines to a document."""
    documents = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        lines = path.read_text(errors="replace").splitlines()
        documents += [" ".join(lines[at : at + 20]) for at in range(0, len(lines), 20)]
    return TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(documents)
