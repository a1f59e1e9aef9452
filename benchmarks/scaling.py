"""Time and memory as the rows grow."""

import tracemalloc
from functools import partial

from benchmarks import datasets
from benchmarks.harness import Table, best_time, milliseconds
from gpukmeans import KMeans


def run(options) -> None:
    table = Table(
        "16 float32 features, k=64. Target: at most 12x the time and 32 bytes a row",
        *("rows", "ms an iteration", "peak MB beyond the input, default fit"),
    )
    for n in (10**3, 10**4) if options.quick else (10**5, 10**6, 10**7):
        X = datasets.overlapping(n, 16, 64)
        seconds, model = best_time(partial(KMeans(64, init=X[:64], tol=0, max_iter=20).fit, X))
        KMeans(64, max_iter=1).fit(X[: 10**5])  # compiles
        tracemalloc.start()
        KMeans(64, random_state=0).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        table.add(f"{n:,}", milliseconds(seconds / model.n_iter_), f"{peak / 1e6:.0f}")
