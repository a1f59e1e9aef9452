"""Running the commands, and checking what they leave."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from click.testing import CliRunner

import gpukmeans
from gpukmeans import KMeans
from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.listing import list_shards
from gpukmeans.batch.workers import Workers
from gpukmeans.cli import main
from gpukmeans.model_file import read_model
from gpukmeans.sources.storage import locate
from gpukmeans.tables.options import ReadOptions
from tests import truth

K = 8
SMALL = 3_000_000 + (os.cpu_count() or 1) * 300_000
"""A budget that holds little of the 40,000 rows. Each thread needs some scratch memory."""
MEMORY = f"--memory={SMALL // 1000}kB"
RESULTS = ["labels.npy", "model.npz", "summary.json"]
ROOT = Path(gpukmeans.__file__).parents[1]


def in_memory(X, **options):
    return KMeans(K, random_state=0, **options).fit(X)


def write_shards(X, folder):
    """Uneven, one empty, one of a single row, and in an order that is not that of the letters."""
    folder.mkdir()
    for number, rows in zip((1, 2, 3, 10, 11), np.split(X, [9000, 9000, 9001, 31000]), strict=True):
        np.save(folder / f"part-{number}.npy", rows)
    (folder / "_SUCCESS").touch()
    return folder


def vectors(X):
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])


def open_dataset(source, budget=10**9, **reading):
    return Dataset(list_shards(locate(source)), ReadOptions(**reading), Workers(budget))


def command(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cluster(source, out, *options, status=0):
    return command("cluster", source, "-k", K, "-o", out, *options, status=status)


def events(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def start(*words, **options):
    """The command in a process of its own, which prints its events."""
    words = [sys.executable, "-m", "gpukmeans", *map(str, words), "--progress=json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, cwd=ROOT, **pipes, **options)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def assert_same_fit(out, X, expected):
    assert [name for name in contents(out) if not name.endswith(".parquet")] == RESULTS
    labels, centres = np.load(out / "labels.npy"), read_model(out / "model.npz").model.centres
    np.testing.assert_array_equal(centres, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(labels, expected.labels_, strict=True)
    np.testing.assert_array_equal(labels, truth.nearest(X, centres))
    summary = json.loads((out / "summary.json").read_text())
    np.testing.assert_allclose(summary["scores"]["inertia"], truth.inertia(X, centres), rtol=1e-10)
    assert summary["scores"]["iterations"] == expected.n_iter_
    assert [it["rows"] for it in summary["clusters"]] == np.bincount(labels).tolist()


class Interrupt:
    """A `report` that calls `action` after an iteration."""

    def __init__(self, iteration, action):
        self.iteration, self.action = iteration, action

    def __call__(self, event, **facts):
        if event == "iteration" and facts["iteration"] == self.iteration:
            self.action()


def leave():
    raise KeyboardInterrupt
