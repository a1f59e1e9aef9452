"""`gpukmeans cluster` against a pandas and scikit-learn script, as whole commands.

`--only shapes` times the other commands and formats instead.
"""

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import gpukmeans
from benchmarks.figures import Speeds, against_fastest, inertia_quality
from benchmarks.harness import Table, best_time, verdict

# The script is told what gpukmeans must work out: the dialect, and which columns are features.
PEER = """
import json, sys
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

source, output, k, engine, writer, dialect, features = json.loads(sys.argv[1])
table = pd.read_csv(source, engine=engine, **dialect)
X = np.empty((len(table), len(features)))  # the only copy, in the order that KMeans wants
np.stack([table[name].to_numpy() for name in features], axis=1, out=X)
if np.isnan(X).any():
    X = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
X = StandardScaler(copy=False).fit_transform(X)
model = KMeans(k, random_state=0, copy_x=False)
table["distance"] = model.fit_transform(X).min(axis=1)
table["cluster"] = model.labels_
if writer == "pyarrow":
    import pyarrow, pyarrow.csv
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), output)
else:
    table.to_csv(output, index=False, **dialect)
print(model.inertia_)
"""
# A child's peak memory starts at its parent's, so a small process stands in between.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PEERS = {
    "pandas": ("c", "pandas"),
    "with PyArrow": ("pyarrow", "pyarrow"),
}


class Case(NamedTuple):
    name: str
    rows: int
    features: int
    k: int
    is_messy: bool = False
    """Semicolons, decimal commas, missing values, and columns of text and dates."""
    target: float | None = None


CASES = [
    Case("200 x 5", 200, 4, 5, target=1),
    Case("20k x 12, messy", 20_000, 9, 6, is_messy=True),
    Case("500 x 5,000", 500, 4999, 6),
    Case("300k x 20, messy", 300_000, 17, 12, is_messy=True),
    Case("1M x 20", 1_000_000, 19, 8, target=3),
]


SHAPES = [
    ("200 x 5", "cluster @small.csv -k auto -o @model"),
    ("200 x 5", "predict @model @small.csv -o @out.csv"),
    ("200 x 5", "cluster @small.csv -k 5 -o @model --report"),
    ("1M x 20", "cluster @long.csv -k auto -o @model --report"),
    ("1M x 20", "predict @model @long.csv -o @out.csv"),
    ("1M x 20", "cluster @long.parquet -k 8 -o @parquet"),
    ("50k x 12", "cluster @sheet.xlsx -k 8 -o @sheet"),
    ("200k x 8, 300 categories", "cluster @kinds.csv -k 8 -o @kinds --one-hot kind"),
    ("200k x 10, free text", "cluster @text.csv -k 8 -o @text"),
]
"""An @ marks a name in the scratch folder."""


def write_case(case: Case, path: Path) -> tuple[dict[str, str], list[str]]:
    """Overlapping groups on columns of unlike scales. Returns the dialect and the features."""
    rng, n, d = np.random.default_rng(0), case.rows, case.features
    X = 2 * rng.normal(size=(case.k, d))[rng.integers(case.k, size=n)] + rng.normal(size=(n, d))
    X = (X * rng.uniform(1, 100, d)).round(2)
    features = [f"x{index}" for index in range(d)]
    if case.is_messy:
        X[rng.random(X.shape) < 0.002] = np.nan
    table = pd.DataFrame(X, columns=features)
    table.insert(0, "id", np.arange(n))
    if not case.is_messy:
        import pyarrow.csv

        pyarrow.csv.write_csv(pyarrow.table(table), path)
        return {}, features
    table["city"] = rng.choice(["Köln", "Saint-Étienne", "New York; NY"], n)
    table["joined"] = np.datetime64("2020-01-01") + rng.integers(1500, size=n)
    table.to_csv(path, index=False, sep=";", decimal=",")
    return {"sep": ";", "decimal": ","}, features


def check_first_row(source: Path, output: Path, dialect: dict[str, str], is_plain: bool) -> None:
    """Scaling in place can reach the table, and the longer numbers take twice as long to write."""
    given = pd.read_csv(source, nrows=1, **dialect)
    written = pd.read_csv(output, nrows=1, **({} if is_plain else dialect))
    assert written["x0"].equals(given["x0"])


def measure(*arguments: object) -> tuple[float, float, list[str]]:
    """The seconds, peak megabytes and printed words of a Python command."""
    command = [sys.executable, "-S", "-c", MEASURED, sys.executable, *map(str, arguments)]
    seconds, printed = best_time(lambda: subprocess.check_output(command, text=True), 3, 2.5)
    *words, peak = printed.split()
    return seconds, int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024), words


def write_shapes(folder: Path, n: int) -> None:
    """Tables of up to n rows, in other formats and with other kinds of columns."""
    write_case(CASES[0], folder / "small.csv")
    write_case(CASES[-1]._replace(rows=n), folder / "long.csv")
    table = pd.read_csv(folder / "long.csv", engine="pyarrow")
    table.to_parquet(folder / "long.parquet")
    table.iloc[: n // 20, :12].to_excel(folder / "sheet.xlsx", index=False)

    rng, table = np.random.default_rng(0), table.iloc[: n // 5, :7].copy()
    words = ["good", "café,", "late\n", '"cheap"', "-", "would", "buy", "again"]
    reviews = np.array([" ".join(rng.choice(words, 20)) for _ in range(1000)], object)
    table["kind"] = [f"c{code}" for code in rng.integers(300, size=len(table))]
    table.to_csv(folder / "kinds.csv", index=False)
    table["review"] = rng.choice(reviews, len(table))
    table["price"] = [f"${value:,.2f}" for value in rng.uniform(0, 5000, len(table))]
    table.to_csv(folder / "text.csv", index=False)


def time_shapes(options: argparse.Namespace) -> None:
    table = Table("Other commands and tables", "table", "command", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as name:
        write_shapes(Path(name), 2000 if options.quick else 1_000_000)
        for shape, words in SHAPES:
            arguments = [word.replace("@", f"{name}/") for word in words.split()]
            command = "-m", "gpukmeans", *arguments, "--force"
            # The first run ever compiles kernels.
            subprocess.run([sys.executable, *command, "--quiet"], check=True)
            seconds, peak, _ = measure(*command)
            table.add(shape, words.replace("@", ""), f"{seconds:.2f}", f"{peak:.0f}")


def run(options: argparse.Namespace) -> list:
    compileall.compile_dir(Path(gpukmeans.__file__).parent, quiet=1)  # as installing does
    if options.only == "shapes":
        time_shapes(options)
        return []
    speeds = Speeds("tables", "Against the faster script", [])
    cases = [case for case in CASES if options.only in case.name]
    if options.quick:
        cases = [CASES[1]._replace(rows=300)]
    columns = "table", "command", "seconds", "peak MB", "time / ours", "inertia / ours"
    table, verdicts = Table("From CSV to labelled CSV", *columns), []
    for case in cases:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            source = folder / "input.csv"
            dialect, features = write_case(case, source)
            command = "-m", "gpukmeans", "cluster", source, "-k", case.k, "-o", folder, "--force"
            measure(*command)  # compiles the kernels, the first time ever
            ours, our_peak, _ = measure(*command)
            inertia = json.loads((folder / "summary.json").read_text())["scores"]["inertia"]
            table.add(case.name, "gpukmeans cluster", f"{ours:.2f}", f"{our_peak:.0f}", "", "")
            times, peaks, inertias = {}, [], []
            for peer, tools in PEERS.items():
                job = [str(source), str(folder / "peer.csv"), case.k, *tools, dialect, features]
                seconds, peak, words = measure("-c", PEER, json.dumps(job))
                ratios = f"{seconds / ours:.1f}", f"{float(words[0]) / inertia:.3f}"
                table.add("", peer, f"{seconds:.2f}", f"{peak:.0f}", *ratios)
                check_first_row(source, folder / "peer.csv", dialect, tools[1] == "pyarrow")
                times[peer] = seconds
                peaks.append(peak)
                inertias.append(float(words[0]))
        quality, is_worse = inertia_quality(inertia, min(inertias))
        quality += f", memory {our_peak / min(peaks) - 1:+.0%}"
        speeds.comparisons.append(against_fastest(case.name, ours, times, quality, is_worse))
        if case.target:
            verdicts.append((f"{case.name}, best peer time / ours", speeds.ratios[-1], case.target))
            verdicts.append((f"{case.name}, least peer memory / ours", min(peaks) / our_peak, 1))
    for result in verdicts:
        verdict(*result)
    return [speeds]
