"""Writing a suite's figures into the manual, between `<!-- NAME -->` and `<!-- /NAME -->`."""

import re
import shutil
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks.chart import draw
from benchmarks.figures import Speeds

PAGE = "docs/performance.md"
LIBRARIES = (
    "scikit-learn",
    "scikit-learn-intelex",
    "faiss-cpu",
    "superkmeans",
    "dask-ml",
    "pandas",
    "imagequant",
    "torch",
    "ckwrap",
)
PROGRAMS = {"pngquant": "--version", "ffmpeg": "-version"}


def check_writable(root: Path, suite: str) -> None:
    """Before a run. Without one of the peers, a ratio would not be to the fastest."""
    if not _block(suite).search((root / PAGE).read_text("utf-8")):
        raise SystemExit(f"{PAGE} has no block for the suite '{suite}'.")
    peer_versions()


def peer_versions() -> str:
    try:
        found = [f"{name} {version(name)}" for name in LIBRARIES]
    except PackageNotFoundError as error:
        raise SystemExit(f"--write needs every peer, but {error.name} is missing.") from None
    for name, option in PROGRAMS.items():
        if not shutil.which(name):
            raise SystemExit(f"--write needs every peer, but {name} is missing.")
        printed = subprocess.check_output([name, option], text=True)
        found.append(name + " " + re.search(r"\d[\d.]+|$", printed)[0])
    return ", ".join(found)


def write(root: Path, suite: str, parts: list, stamp: str) -> None:
    """Replace the suite's block and chart, and the headlines that the README quotes."""
    speeds = [part for part in parts if isinstance(part, Speeds)]
    block = list(map(str, parts))
    if drawn := [group for group in speeds if group.drawn()]:
        draw(drawn, root / "docs" / "images" / f"{suite}.svg")
        block.insert(0, f"![Speed-ups](images/{suite}.svg)")
    text = "\n\n".join(["", *block, f"<sub>`{suite}`: {stamp}</sub>", ""])
    _replace(root / PAGE, {suite: text, "peers": peer_versions()})
    _replace(root / "README.md", {group.key: group.headline() for group in speeds})


def _block(name: str) -> re.Pattern:
    return re.compile(rf"(<!-- {name} -->).*?(<!-- /{name} -->)", re.DOTALL)


def _replace(path: Path, blocks: dict[str, str]) -> None:
    text = path.read_text("utf-8")
    for name, block in blocks.items():
        text = _block(name).sub(lambda found, block=block: found[1] + block + found[2], text)
    path.write_text(text, "utf-8", newline="\n")
