"""Run benchmark suites. Each is a module here with a `run(options)` that prints tables."""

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
    parser.add_argument(
        "--data", type=Path, help="folder of real data sets; see docs/performance.md"
    )
    parser.add_argument("--only", default="", help="run only cases whose name contains this")
    parser.add_argument("--quick", action="store_true", help="tiny inputs: checks the suite runs")
    options = parser.parse_args()

    use_best_blas()
    harness = import_module("benchmarks.harness")
    print(harness.describe_machine())
    try:
        import_module(f"benchmarks.{options.suite}").run(options)
    finally:
        print(f"\n{describe_blas()}")


if __name__ == "__main__":
    main()
