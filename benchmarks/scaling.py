"""Time and memory as the rows grow, and what a new process pays before its first result."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks import datasets
from benchmarks.harness import Table, best_time, milliseconds
from gpukmeans import KMeans

FIRST_CALL = """
import time, numpy, sklearn.base
from gpukmeans import KMeans
X = numpy.random.default_rng(0).random((20_000, 8))
start = time.perf_counter()
KMeans(16).fit(X).predict(X)
print(time.perf_counter() - start)
"""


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
    if options.quick:
        return
    table = Table("The first fit and predict in a process", "kernel cache", "seconds", "target")
    with tempfile.TemporaryDirectory() as cache:
        for state, target in ("empty", 15), ("filled", 1):
            printed = subprocess.check_output(
                [sys.executable, "-c", FIRST_CALL],
                cwd=Path(__file__).parent.parent,
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            table.add(state, f"{float(printed):.2f}", target)
