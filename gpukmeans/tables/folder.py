"""What an output folder holds already."""

import errno
from pathlib import Path

from gpukmeans.files import check_not_input, check_writable
from gpukmeans.tables import writing


def check_folder(folder: Path, source: Path | None, report: bool, overwrite: bool) -> None:
    """Refuse a folder that holds an earlier run, before any work is spent."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "Not a folder", str(folder))
    for name in ["summary.json", "model.npz", *["report.html"] * report]:
        check_not_input(folder / name, source)
        check_writable(folder / name, overwrite)


def leftovers(written: list[Path]) -> list[Path]:
    """Files beside these that look like part of the run, but are an earlier one's."""
    names = ["report.html", *(f"labels{suffix}" for suffix in writing.SUFFIXES)]
    paths = [written[0].with_name(name) for name in names]
    return [path for path in paths if path not in written and path.exists()]
