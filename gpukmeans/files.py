"""Output files that appear whole or not at all, and replace nothing unasked."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT = ".gpukmeans-{}.part"


def check_writable(path: Path, overwrite: bool) -> None:
    """Raise what `atomic_write` would for a taken name, before any work is spent."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "Is a folder", str(path))
    if not overwrite and (path.is_file() or (path.is_symlink() and not path.exists())):
        raise FileExistsError(errno.EEXIST, "File exists", str(path))


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, overwrite: bool) -> Iterator[BinaryIO]:
    """A binary file that takes the name `path` only if the block ends without an error."""
    path = Path(path)
    check_writable(path, overwrite)
    if path.exists() and not path.is_file():
        # A device or a pipe, such as /dev/null, is written to and never replaced.
        with path.open("wb") as stream:
            yield stream
        return

    target = path.resolve()
    draft = target.with_name(_DRAFT.format(secrets.token_hex(8)))
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        if not overwrite:
            target.touch(exist_ok=False)  # claims the name, even against another process
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # it is gone or never was, and the first error is the one to report
            draft.unlink()


def remove_drafts(folder: Path) -> None:
    """Remove the unfinished files of processes that were killed while writing."""
    for draft in folder.glob(_DRAFT.format("*")):
        draft.unlink(missing_ok=True)
