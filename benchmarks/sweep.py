"""Every public call, on inputs of many sizes and kinds, beside the best peer."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Table, best_time, milliseconds, verdict
from benchmarks.sweep_jobs import SIZES, blobs, jobs, photo

LONG_SECONDS = 0.05
"""Jobs that take the peer longer than this have a target of 2x, and the others of 1x."""


def run(options) -> None:
    table = Table(
        "The sweep, ms",
        *("call", "input", "first call", "warm", "peak MB", "best peer", "its ms", "ratio"),
    )
    ratios, long_ratios = [], []
    for job in jobs(options):
        if options.only not in f"{job.call} {job.data}":
            continue
        with warnings.catch_warnings(action="ignore"):
            first, warm, peak = _measure(job.ours)
            theirs = {name: best_time(peer, 20, budget=0.3)[0] for name, peer in job.peers.items()}
        versus = ["none", "-", "-"]
        if theirs:
            best = min(theirs, key=theirs.__getitem__)
            ratios.append(theirs[best] / warm)
            long_ratios += ratios[-1:] * (theirs[best] > LONG_SECONDS)
            versus = [best, milliseconds(theirs[best]), f"{ratios[-1]:.1f}x"]
        table.add(f"`{job.call}`", job.data, *map(milliseconds, (first, warm)), peak, *versus)
    verdict("Lowest ratio", min(ratios, default=np.nan), 1)
    verdict("Lowest ratio on jobs over 50 ms", min(long_ratios, default=np.nan), 2)
    if options.only in "commands" and not options.quick:
        _commands()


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


def _commands() -> None:
    table = Table("Commands, ms. Target: --help within twice NumPy's import", "command", "ms")
    lines = [
        "--help",
        "info",
        "cluster tiny.csv -k 3 -o out --force",
        "predict out tiny.csv -o labelled.csv --force",
        "choose-k tiny.csv",
        "quantize tiny.png --force",
    ]
    fit = "from {} import KMeans; KMeans(2).fit([[0], [1], [5]])"
    scripts = ["import numpy", fit.format("sklearn.cluster"), fit.format("gpukmeans")]
    commands = {f'python -c "{script}"': ["-c", script] for script in scripts}
    commands |= {f"gpukmeans {line}": ["-m", "gpukmeans", *line.split()] for line in lines}
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as folder:
        photo("tiny").save(Path(folder) / "tiny.png")
        rows = pd.DataFrame(blobs(*SIZES["tiny"])).add_prefix("x")
        rows.to_csv(Path(folder) / "tiny.csv", index=False)
        launch = partial(
            subprocess.run, cwd=folder, env=environment, capture_output=True, check=True
        )
        for name, words in commands.items():
            launch([sys.executable, *words])  # compiles
            seconds = best_time(partial(launch, [sys.executable, *words]), 5, budget=5)[0]
            table.add(f"`{name}`", milliseconds(seconds))
