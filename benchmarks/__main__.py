"""Run a benchmark suite. Each is a module here with a `run(options)` that prints tables."""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks.blas import describe_blas, use_best_blas

SUITES = (
    "lloyd",
    "default_fit",
    "many_clusters",
    "batched",
    "optima",
    "families",
    "scaling",
    "startup",
    "sweep",
    "evaluation",
    "color",
    "file_sizes",
    "color_gpu",
    "gpu",
    "variants",
    "embeddings",
    "tables",
    "batch",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", default="lloyd", choices=SUITES)
    parser.add_argument("--data", type=Path, help="folder of real data; see benchmarks/datasets.py")
    parser.add_argument("--only", default="", help="run only cases whose name contains this")
    parser.add_argument("--quick", action="store_true", help="tiny inputs: checks the suite runs")
    parser.add_argument(
        "--write",
        action="store_true",
        help="put the figures into docs/performance.md and README.md; needs --data and every peer",
    )
    options = parser.parse_args()
    if options.write and (options.quick or options.only or not options.data):
        parser.error("--write takes a whole run: with --data, and without --quick or --only")

    use_best_blas()
    from benchmarks import harness, page  # they load NumPy

    if options.write:
        page.check_writable(harness.ROOT, options.suite)
    print(machine := harness.describe_machine())
    try:
        parts = import_module(f"benchmarks.{options.suite}").run(options)
    finally:
        print(f"\n{describe_blas()}")
    if options.write:
        page.write(harness.ROOT, options.suite, parts, machine)


if __name__ == "__main__":
    main()
