"""Every public call, on inputs of many sizes and kinds, beside the best peer."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.figures import Speeds, against_fastest
from benchmarks.harness import Table, best_time, milliseconds, verdict
from benchmarks.sweep_jobs import jobs

LONG_SECONDS = 0.05
"""Jobs that take the peer longer than this have a target of 2x, and the others of 1x."""


def run(options) -> list:
    table = Table(
        "The sweep, ms",
        *("call", "input", "first call", "warm", "peak MB", "best peer", "its ms", "ratio"),
    )
    comparisons = []
    for job in jobs(options):
        if options.only not in f"{job.call} {job.data}":
            continue
        with warnings.catch_warnings(action="ignore"):
            first, warm, peak = _measure(job.ours)
            theirs = {name: best_time(peer, 20, budget=0.3)[0] for name, peer in job.peers.items()}
        versus = ["none", "-", "-"]
        if theirs:
            comparisons.append(best := against_fastest(f"`{job.call}`, {job.data}", warm, theirs))
            versus = [best.peer, milliseconds(best.peer_seconds), f"{best.ratio:.1f}x"]
        table.add(f"`{job.call}`", job.data, *map(milliseconds, (first, warm)), peak, *versus)
    speeds = Speeds("sweep", f"{len(comparisons)} calls", comparisons, slowest=12)
    long_ratios = [it.ratio for it in comparisons if it.peer_seconds > LONG_SECONDS]
    verdict("Lowest ratio", min(speeds.ratios, default=np.nan), 1)
    verdict("Lowest ratio on jobs over 50 ms", min(long_ratios, default=np.nan), 2)
    return [speeds]


def _measure(job: Callable[[], Any]) -> tuple[float, float, str]:
    start = time.perf_counter()
    job()
    first = time.perf_counter() - start
    warm = best_time(job, 20, budget=0.3)[0]
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return first, warm, f"{peak / 1e6:.1f}"
