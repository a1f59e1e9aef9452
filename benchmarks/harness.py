"""Timing and reporting, shared by the suites."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpukmeans.backends.describe import describe_cpu

ROOT = Path(__file__).parent.parent
SETTLE_SECONDS = 0.3


def best_time(job: Callable[[], Any], repeats: int = 3, budget: float = 3.0) -> tuple[float, Any]:
    """The least seconds of up to `repeats` calls, and the last result. Stops after `budget`."""
    _settle()
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def warm_time(job: Callable[[], Any], repeats: int = 3, budget: float = 3.0) -> tuple[float, Any]:
    """`best_time` for our own jobs, whose first call may spend the whole budget on compiling."""
    job()
    return best_time(job, repeats, budget)


def _settle() -> None:
    """The peers' OpenMP and BLAS threads spin for a while after a job, and would slow the next."""
    deadline = time.perf_counter() + SETTLE_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(0.04)
        if time.process_time() - used < 0.004:
            break


def describe_machine() -> str:
    """With the commit. Changed docs do not count against it, since a run may write them."""
    commit = _git("rev-parse", "--short", "HEAD") or "unknown"
    changed = " with changes" if _git("status", "--short", "gpukmeans", "benchmarks") else ""
    return f"{describe_cpu()}, commit {commit}{changed}"


def _git(*words: str) -> str:
    return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True).stdout.strip()


class Table:
    """A Markdown table, printed a row at a time."""

    def __init__(self, title: str, *columns: str) -> None:
        print(f"\n{title}\n")
        self.lines: list[str] = []
        self.add(*columns)
        self.add(*["---"] * len(columns))

    def add(self, *cells: object) -> None:
        self.lines.append("| " + " | ".join(map(str, cells)) + " |")
        print(self.lines[-1], flush=True)

    def __str__(self) -> str:
        return "\n".join(self.lines)


def format_ratio(ratio: float) -> str:
    """A loss is never rounded up to 1."""
    if ratio < 1:
        return f"{min(ratio, 0.99):.2g}x"
    return f"{ratio:.1f}x" if ratio < 9.95 else f"{ratio:.0f}x"


def milliseconds(seconds: float) -> str:
    value = 1000 * seconds
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(what: str, reached: float, target: float) -> None:
    print(
        f"\n{what}: {reached:.2f} (target {target:g}: {'met' if reached >= target else 'MISSED'})"
    )
