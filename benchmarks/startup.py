"""Whole processes: the first on a machine, with no kernels compiled, and later ones."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
from PIL import Image
from sklearn.datasets import load_iris, load_sample_image

from benchmarks.harness import Table, best_time, verdict

FIT = (
    "import numpy; from {} import KMeans; X = numpy.random.default_rng(0).random(({}, 4));"
    "KMeans({}, random_state=0).fit(X).predict(X)"
)
CLUSTER = "-m gpukmeans cluster table.csv -o out --force -k"
JOBS = {
    "a script that fits 300 x 4, k=5": (["-c", FIT.format("gpukmeans", 300, 5)], 2),
    "`cluster`, a small table, `-k 3`": (f"{CLUSTER} 3".split(), 2),
    "`cluster`, a small table, `-k auto`": (f"{CLUSTER} auto".split(), 2),
    "`quantize`, one photo": (["-m", "gpukmeans", "quantize", "photo.png", "--force"], 4),
    "a script that fits 1,000,000 x 4, k=64": (["-c", FIT.format("gpukmeans", 10**6, 64)], None),
}
"""Each with the most times scikit-learn's small script that its first run should take."""


def run(options) -> list:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _make_inputs(folder, options.data)
        launch = partial(_launch, folder)
        peer, small = ["-c", FIT.format("sklearn.cluster", 300, 5)], next(iter(JOBS.values()))[0]
        repeats = 1 if options.quick else 7
        if not options.quick:
            launch(small, None, GPUKMEANS_BACKEND="cpu")
        # These two differ by less than the machine drifts, so they take turns.
        turns = [[_seconds(launch, it, None) for it in (peer, small)] for _ in range(repeats)]
        base, ours = map(median, zip(*turns, strict=True))
        table = Table("Whole processes, seconds", "job", "first run", "with kernels")
        table.add("that small script with scikit-learn", f"{base:.2f}", f"{base:.2f}")
        margins = []
        for number, (job, (words, most)) in enumerate(JOBS.items()):
            if options.only not in job or (options.quick and number):
                continue
            first, later = _seconds(launch, words, f"cache{number}"), ours
            margins += [most * base / first] if most else []
            if number:
                # Numba's usual cache, which outlasts this run.
                launch(words, None, GPUKMEANS_BACKEND="cpu")
                later = best_time(partial(launch, words, None))[0]
            table.add(job, f"{first:.2f}", "-" if options.quick else f"{later:.2f}")
    verdict("Lowest ratio of the allowance to a first run", min(margins, default=float("nan")), 1)
    verdict("scikit-learn's small script over ours, with kernels", base / ours, 1)
    return [table]


def _seconds(launch, *arguments) -> float:
    return best_time(partial(launch, *arguments), 1)[0]


def _make_inputs(folder: Path, data: Path | None) -> None:
    table = pd.read_csv(data / "tables/penguins.csv") if data else load_iris(as_frame=True).data
    table.to_csv(folder / "table.csv", index=False)
    china = Image.fromarray(load_sample_image("china.jpg"))
    (Image.open(data / "kodak/kodim23.png") if data else china).save(folder / "photo.png")


def _launch(folder: Path, words: list[str], cache: str | None, **settings: str) -> None:
    environment = os.environ | settings | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    environment |= {"NUMBA_CACHE_DIR": str(folder / cache)} if cache else {}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command = [sys.executable, *words]
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
