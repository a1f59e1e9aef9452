"""The examples in the manual run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import fsspec
import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from tests import truth
from tests.batch import servers

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
ECOSYSTEM = "faiss", "mlflow", "skl2onnx", "skops", "torch"
"""Examples that need these run under `make test-ecosystem`."""
SCHEDULER = "tcp://scheduler:8786"


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", page.read_text(), re.DOTALL)


def programs(page):
    return blocks(page, "python")


def commands(page):
    text = "".join(blocks(page, "sh|console")).replace("\\\n", " ")
    return re.findall(r"^(?:\$ )?(gpukmeans .*)", text, re.MULTILINE)


def pages_with(examples):
    found = list(filter(examples, PAGES))
    return pytest.mark.parametrize("page", found, ids=[page.name for page in found])


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = Image.fromarray(load_sample_image("flower.jpg")).reduce(8)
    pngs = "photo", "a", "b", "in", "logo", "assets/a", "frames/a"
    for name in "photo.jpg", *(f"{it}.png" for it in pngs):
        Path(name).parent.mkdir(exist_ok=True)
        photo.save(name)
    Path("brand.css").write_text(":root { --ink: #123; --paper: white; }")
    people = pd.DataFrame(truth.blobs(200, 3, 5, spread=5) + 40, columns=["Age", "Income", "Score"])
    for name in "customers.csv", "new.csv":
        people.to_csv(name, index=False)
    np.save("embeddings.npy", truth.blobs(3000, 4, 9, dtype=np.float32))


@pytest.fixture
def local(users_files):
    """Starts the servers that an example names, on loopback, and gives the example for them."""
    with ExitStack() as stack:

        @cache
        def fill_bucket():
            stack.enter_context(servers.s3_server())
            rows = np.load("embeddings.npy")
            pd.DataFrame({"id": range(len(rows)), "vector": [*rows]}).to_parquet("new.parquet")
            s3 = fsspec.filesystem("s3")
            s3.mkdir("bucket")
            s3.put("new.parquet", "bucket/shards/0.parquet")
            stack.callback(s3.rm, "bucket", recursive=True)

        @cache
        def scheduler():
            options = {"n_workers": 1, "processes": False, "protocol": "tcp"}
            return stack.enter_context(servers.dask_cluster(**options)).scheduler_address

        def adapt(example):
            if "s3://" in example:
                fill_bucket()
            if SCHEDULER in example:  # its workers have no GPU
                return example.replace(SCHEDULER, scheduler()).replace("--backend cuda", "")
            return example

        yield adapt


@pages_with(programs)
def test_python_examples(page, local, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    matplotlib.use("agg")
    names = {"X": truth.blobs(600, 3, 5, spread=5)}
    for program in programs(page):
        try:
            exec(compile(local(program), page.name, "exec"), names)
        except ModuleNotFoundError as error:
            if error.name not in (*ECOSYSTEM, "cupy"):
                raise


@pages_with(commands)
def test_commands(page, local):
    script = [
        f'gpukmeans() {{ {shlex.quote(sys.executable)} -m gpukmeans "$@"; }}',
        *map(local, commands(page)),
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(["sh", "-ec", "\n".join(script)], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]
