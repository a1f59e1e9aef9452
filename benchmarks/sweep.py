"""Every public call, on inputs of many sizes and kinds, beside the best peer."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.figures import Comparison, Speeds, inertia_quality
from benchmarks.harness import Table, best_time, format_ratio, milliseconds, verdict
from benchmarks.sweep_jobs import jobs
from gpukmeans import KMeans

LONG_SECONDS = 0.05
"""Jobs that take the peer longer than this have a target of 2x, and the others of 1x."""


def run(options) -> list:
    with warnings.catch_warnings(action="ignore"):
        return _run(options)


def _run(options) -> list:
    columns = "call", "input", "first call", "warm", "peak MB", "best peer", "its ms", "ratio"
    table, comparisons = Table("The sweep, ms", *columns, "result"), []
    KMeans(1, backend="cpu").fit([[0]])  # the startup suite times what comes before the kernels
    for job in jobs(options):
        if options.only not in f"{job.call} {job.data}":
            continue
        first, warm, peak, result = _measure(job.ours)
        cells = f"`{job.call}`", job.data, milliseconds(first)
        if not job.peers:
            table.add(*cells, milliseconds(warm), peak, "none", "-", "-", "")
            continue
        timed = {name: best_time(peer, 20, budget=0.3) for name, peer in job.peers.items()}
        fastest = min(timed, key=lambda name: timed[name][0])
        seconds, theirs = timed[fastest]
        if seconds < LONG_SECONDS:  # one slow moment of the machine could cover all of its runs
            warm = min(warm, best_time(job.ours, 20, budget=0.3)[0])
            seconds = min(seconds, best_time(job.peers[fastest], 20, budget=0.3)[0])
        is_alike = type(result).__name__ == type(theirs).__name__ or job.call == "KMeans.fit"
        has_inertia = is_alike and hasattr(result, "inertia_")
        quality = inertia_quality(result.inertia_, theirs.inertia_) if has_inertia else ()
        found = Comparison(f"`{job.call}`, {job.data}", warm, fastest, seconds, *quality)
        versus = fastest, milliseconds(seconds), format_ratio(found.ratio), found.quality
        table.add(*cells, milliseconds(warm), peak, *versus)
        comparisons.append(found)
    speeds = Speeds("sweep", f"{len(comparisons)} calls", comparisons, slowest=12)
    long_ratios = [it.ratio for it in comparisons if it.peer_seconds > LONG_SECONDS]
    verdict("Lowest ratio", min(speeds.ratios, default=np.nan), 1)
    verdict("Lowest ratio on jobs over 50 ms", min(long_ratios, default=np.nan), 2)
    return [speeds]


def _measure(job: Callable[[], Any]) -> tuple[float, float, str, Any]:
    start = time.perf_counter()
    job()
    first = time.perf_counter() - start
    warm, result = best_time(job, 20, budget=0.3)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return first, warm, f"{peak / 1e6:.1f}", result
