"""Nearest centres and serving against faiss, and size limits against k-means-constrained.

With `--data`, the folder's `sentences.npy` and `tokens.npy` (from `benchmarks.embed`) are used too.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks import datasets
from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import BalancedKMeans, KMeans, SphericalKMeans

CALLS = 200


def run(options) -> None:
    for title, suite, peer in [
        ("nearest", _nearest, "faiss"),
        ("serving", _serving, "faiss"),
        ("transform", _transform, "numpy"),
        ("balanced", _balanced, "k_means_constrained"),
    ]:
        if not find_spec(peer):
            print(f"\nSkipping {title}: {peer} is not installed.")
        elif options.only in title:
            suite(options)


def _models(options, cls: type = KMeans) -> Iterator[tuple[str, np.ndarray, KMeans]]:
    shape = (500, 16, 20) if options.quick else (50_000, 128, 1000)
    cases = [("overlapping", datasets.overlapping(*shape), shape[2])]
    for name, k in ("sentences", 1024), ("tokens", 4096):
        if options.data and (path := options.data / f"{name}.npy").exists():
            cases.append((name, np.load(path, mmap_mode="r")[:20_000].copy(), k))
    for name, X, k in cases:
        model = cls(
            k, init="random", n_init=1, refine=False, max_iter=2, random_state=0, backend="cpu"
        ).fit(X)
        yield f"{name} {len(X):,} x {X.shape[1]}, k={k:,}", X, model


def _flat_index(model: KMeans):
    import faiss

    index = faiss.IndexFlatL2(model.n_features_in_)
    index.add(model.cluster_centers_)
    return index


def _compare(table: Table, cells: tuple, ours: Callable, theirs: Callable) -> float:
    ours()  # compiles
    times = [best_time(job)[0] for job in (ours, theirs)]
    table.add(*cells, *map(milliseconds, times), f"{times[1] / times[0]:.1f}x")
    return times[1] / times[0]


def _nearest(options) -> None:
    table = Table("nearest_centers, ms", "data", "n", "gpukmeans", "faiss", "ratio")
    ratios = [
        _compare(
            table,
            (name, n),
            partial(model.nearest_centers, X, n),
            partial(_flat_index(model).search, X, n),
        )
        for name, X, model in _models(options)
        for n in (2, 16)
    ]
    verdict("Lowest ratio", min(ratios), 2)


def _serving(options) -> None:
    def one_by_one(call: Callable, X: np.ndarray) -> None:
        for row in range(CALLS):
            call(X[row : row + 1])

    table = Table(f"predict on one row, {CALLS} times, ms", "data", "gpukmeans", "faiss", "ratio")
    ratios = [
        _compare(
            table,
            (name,),
            partial(one_by_one, model.predict, X),
            partial(one_by_one, partial(_flat_index(model).search, k=1), X),
        )
        for name, X, model in _models(options)
    ]
    verdict("Lowest ratio", min(ratios), 1)


def _transform(options) -> None:
    table = Table("Spherical transform, ms", "data", "gpukmeans", "float32 product", "ratio")
    for name, X, model in _models(options, SphericalKMeans):
        _compare(
            table,
            (name,),
            partial(model.transform, X),
            partial(np.matmul, X, model.cluster_centers_.T),
        )


def _balanced(options) -> None:
    from k_means_constrained import KMeansConstrained

    cases = [("overlapping", datasets.overlapping(300 if options.quick else 4000, 8, 12), 12)]
    if options.data and (path := options.data / "sentences.npy").exists():
        cases.append(("sentences", np.load(path)[:3000], 15))
    columns = "data", "sizes", "gpukmeans", "k-means-constrained", "ratio", "inertia against it"
    table, ratios = Table("BalancedKMeans, default settings, ms", *columns), []
    for name, X, k in cases:
        for least, most in (
            (len(X) // k, -(-len(X) // k)),
            (len(X) * 4 // (5 * k), len(X) * 6 // (5 * k)),
        ):
            limits = {"size_min": least, "size_max": most, "random_state": 0}
            ours, model = best_time(partial(BalancedKMeans(k, backend="cpu", **limits).fit, X))
            theirs, peer = best_time(partial(KMeansConstrained(k, **limits).fit, X), repeats=1)
            ratios.append(theirs / ours)
            table.add(
                f"{name} {len(X):,} x {X.shape[1]}, k={k}",
                f"{least} to {most}",
                *map(milliseconds, (ours, theirs)),
                f"{ratios[-1]:.0f}x",
                f"{model.inertia_ / peer.inertia_ - 1:+.2%}",
            )
    verdict("Lowest ratio", min(ratios), 10)
