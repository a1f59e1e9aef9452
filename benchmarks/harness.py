"""Timing and reporting, shared by the suites."""

import platform
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gpukmeans
from gpukmeans.backends.describe import describe_cpu

SETTLE_SECONDS = 0.25
"""The peers' OpenMP and BLAS threads spin for a while after a job, and would slow the next one."""


def best_time(job: Callable[[], Any], repeats: int = 3, budget: float = 3.0) -> tuple[float, Any]:
    """The least seconds of up to `repeats` calls, and the last result. Stops after `budget`."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def describe_machine() -> str:
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=Path(__file__).parent, capture_output=True, text=True)
    return (
        f"gpukmeans {gpukmeans.__version__} ({commit.stdout.strip() or 'no commit'}), Python "
        f"{platform.python_version()}, {describe_cpu()}"
    )


class Table:
    """A Markdown table, printed a row at a time."""

    def __init__(self, title: str, *columns: str) -> None:
        print(f"\n{title}\n")
        self.add(*columns)
        self.add(*["---"] * len(columns))

    def add(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def milliseconds(seconds: float) -> str:
    value = 1000 * seconds
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(what: str, reached: float, target: float) -> None:
    print(
        f"\n{what}: {reached:.2f} (target {target:g}: {'met' if reached >= target else 'MISSED'})"
    )
