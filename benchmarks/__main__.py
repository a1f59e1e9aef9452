"""Run benchmark suites. Each is a module here with a `run(options)` that prints tables."""

import argparse
import os
from importlib import import_module
from pathlib import Path

SUITES = (
    "lloyd",
    "default_fit",
    "optima",
    "scaling",
    "sweep",
    "evaluation",
    "color",
    "color_gpu",
    "gpu",
    "variants",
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

    # These pin OpenBLAS to an older processor, which would slow the peers. NumPy reads them once.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    print(import_module("benchmarks.harness").describe_machine())
    import_module(f"benchmarks.{options.suite}").run(options)


if __name__ == "__main__":
    main()
