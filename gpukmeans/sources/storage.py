"""Files and folders, on this machine or behind an fsspec URL."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, TypeAlias

from gpukmeans.arrays import slabs
from gpukmeans.files import atomic_write, remove_drafts

_REQUEST_BYTES = 1 << 23
"""One connection to an object store is slow, so longer reads are asked for in pieces at once."""


class StorageError(OSError):
    """A store failed after its library's own retries. Trying again later may work."""


def redacted(text: str) -> str:
    """Without the user, password and query of any URL in it."""
    text = re.sub(r"://[^\s?'\"]*?:[^\s'\"]*@|://[^\s/'\"]*@", "://", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", text)


@dataclass(frozen=True)
class Local:
    path: Path
    requests_at_once: ClassVar = 1

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process may have another working directory."""
        return Local, (self.path.absolute(),)

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "Local":
        return Local(self.path / name)

    def up(self, levels: int) -> "Local":
        return Local(self.path.parents[levels - 1])

    def is_file(self) -> bool:
        return self.path.is_file()

    def holds(self, other: "Location") -> bool:
        return isinstance(other, Local) and other.path.resolve().is_relative_to(self.path.resolve())

    def names(self, depth: int | None = None) -> list[str]:
        """Of the files below this folder, to that depth."""

        def fail(error: OSError) -> None:
            raise error

        found: list[str] = []
        seen: dict[Path, str] = {}
        for folder, folders, names in os.walk(self.path, onerror=fail, followlinks=True):
            if (first := seen.setdefault(Path(folder).resolve(), folder)) != folder:
                raise ValueError(f"{folder} and {first} are one folder, whose rows would repeat.")
            below = Path(folder).relative_to(self.path).parts
            found += ["/".join([*below, name]) for name in names]
            if len(below) + 1 == depth:
                folders.clear()
        return found

    def stamp(self) -> tuple[int, object]:
        """The size, and something that changes when the contents do."""
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.path.open("rb") as file:
            yield file

    def read(self, ranges: Sequence[tuple[int, int]]) -> bytes:
        """Those (start, stop) ranges of bytes, joined."""
        with self.open() as file:
            return b"".join(os.pread(file.fileno(), stop - start, start) for start, stop in ranges)

    def read_all(self) -> bytes:
        return self.path.read_bytes()

    @contextmanager
    def write(self) -> Iterator[BinaryIO]:
        """A file that replaces this one only when it is whole, even if the power fails."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with atomic_write(self.path, overwrite=True) as file:
                yield file
                file.flush()
                if self.path.is_file() or not self.path.exists():
                    os.fsync(file.fileno())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.filename = str(self.path)
            raise

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Remove what a killed writer left in this folder."""
        remove_drafts(self.path)


@dataclass(frozen=True, repr=False)
class Remote:
    """Credentials are the library's business: it finds them in the environment or the URL."""

    fs: Any
    url: str
    """From which `fs` was made. It may hold a password."""
    path: str
    name: str
    requests_at_once: ClassVar = 16

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling `fs` would send along any keys in this process's fsspec settings."""
        return _reopened, (self.url, self.path, self.name)

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, path=f"{self.path}/{name}", name=f"{self.name}/{name}")

    def up(self, levels: int) -> "Remote":
        path, name = (text.rsplit("/", levels)[0] for text in (self.path, self.name))
        return replace(self, path=path, name=name)

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except (StorageError, ValueError, MemoryError):
            raise
        except Exception as error:  # each store's library has its own classes
            if getattr(error, "filename", None):  # of an input that was being read meanwhile
                raise
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(errno.ENOENT, "No such file or folder", self.name) from None
            if isinstance(error, PermissionError):
                raise PermissionError(errno.EACCES, redacted(str(error)), self.name) from None
            cause = redacted(f"{type(error).__name__}: {error}")
            raise StorageError(f"{self.name} cannot be reached ({cause}).") from None

    def is_file(self) -> bool:
        # Not fs.isfile, which takes an outage for a missing file.
        try:
            with self._reported():
                return self.fs.info(self.path)["type"] == "file"
        except FileNotFoundError:
            return False

    def holds(self, other: "Location") -> bool:
        is_beside = isinstance(other, Remote) and other.fs == self.fs
        return is_beside and f"{other.path}/".startswith(f"{self.path}/")

    def names(self, depth: int | None = None) -> list[str]:
        with self._reported():
            self.fs.info(self.path)
            paths = self.fs.find(self.path, maxdepth=depth)
        # Some tools mark a folder with an empty object whose name ends in a slash.
        return [path.removeprefix(f"{self.path}/") for path in paths if not path.endswith("/")]

    def stamp(self) -> tuple[int, object]:
        with self._reported():
            info = self.fs.info(self.path)
        marks = ("ETag", "etag", "generation", "mtime", "created")
        return info["size"], [info.get(mark) for mark in marks]

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self._reported(), self.fs.open(self.path, "rb", cache_type="none") as file:
            yield file

    def read(self, ranges: Sequence[tuple[int, int]]) -> bytes:
        requests = [
            (self.path, start + part.start, start + part.stop)
            for start, stop in ranges
            for part in slabs(stop - start, _REQUEST_BYTES)
        ]
        with self._reported():
            answers = self.fs.cat_ranges(*map(list, zip(*requests, strict=True)))
            for answer in answers:
                if isinstance(answer, Exception):
                    raise answer
        return b"".join(answers)

    def read_all(self) -> bytes:
        with self._reported():
            return self.fs.cat_file(self.path)

    @contextmanager
    def write(self) -> Iterator[BinaryIO]:
        with self._reported(), self.fs.transaction, self.fs.open(self.path, "wb") as file:
            yield file

    def remove(self) -> None:
        if self.is_file():
            with self._reported():
                self.fs.rm_file(self.path)

    def tidy(self) -> None:
        pass


Location: TypeAlias = Local | Remote


def locate(name: str | os.PathLike[str]) -> Location:
    if "://" not in str(name):
        return Local(Path(name))
    if str(name).startswith("file://"):
        return Local(Path(str(name).removeprefix("file://")))
    fs, path = _open_url(str(name))
    return Remote(fs, str(name), path.rstrip("/"), redacted(str(name)).rstrip("/"))


def _reopened(url: str, path: str, name: str) -> Remote:
    return Remote(_open_url(url)[0], url, path, name)


def _open_url(url: str) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs

        return url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        hint = "URLs need fsspec and the store's package. For S3, run: pip install fsspec s3fs"
        raise ValueError(f"{redacted(url)} cannot be opened ({error}). {hint}") from None
