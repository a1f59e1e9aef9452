"""The examples in the manual run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from tests import truth

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
REMOTE = re.compile(r"(s3|tcp)://")
"""Examples that name a bucket or a scheduler. The batch tests run their like on local servers."""


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", page.read_text(), re.DOTALL)


def programs(page):
    return [block for block in blocks(page, "python") if not REMOTE.search(block)]


def commands(page):
    text = "".join(blocks(page, "sh|console")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?(gpukmeans .*)", text, re.MULTILINE)
    return [line for line in lines if not REMOTE.search(line)]


def pages_with(examples):
    found = list(filter(examples, PAGES))
    return pytest.mark.parametrize("page", found, ids=[page.name for page in found])


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = Image.fromarray(load_sample_image("flower.jpg")).reduce(8)
    for name in "photo.jpg", "a.png", "b.png", "in.png", "logo.png", "assets/a.png", "frames/a.png":
        Path(name).parent.mkdir(exist_ok=True)
        photo.save(name)
    Path("brand.css").write_text(":root { --ink: #123; --paper: white; }")
    people = pd.DataFrame(truth.blobs(200, 3, 5, spread=5) + 40, columns=["Age", "Income", "Score"])
    for name in "customers.csv", "new.csv":
        people.to_csv(name, index=False)
    np.save("embeddings.npy", truth.blobs(3000, 4, 9, dtype=np.float32))


@pages_with(programs)
def test_python_examples(page, users_files):
    matplotlib.use("agg")
    names = {"X": truth.blobs(600, 3, 5, spread=5)}
    for program in programs(page):
        exec(compile(program, page.name, "exec"), names)


@pages_with(commands)
def test_commands(page, users_files):
    script = [
        f'gpukmeans() {{ {shlex.quote(sys.executable)} -m gpukmeans "$@"; }}',
        *commands(page),
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(["sh", "-ec", "\n".join(script)], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
