"""Files and folders, on this machine or behind an fsspec URL.

A local path never imports fsspec, which would add a seventh to the time of a small job.
"""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, TypeAlias

from gpukmeans.arrays import slabs
from gpukmeans.files import atomic_write, remove_drafts

FULL_DISK = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
BYTES_A_REQUEST = 1 << 18
"""Asking a store for one more range takes about as long as receiving this many bytes."""

_REQUEST_BYTES = 1 << 23
"""One connection to an object store is slow, so longer reads are asked for in pieces at once."""
_PASSING_REFUSALS = "ExpiredToken", "RequestExpired", "RequestTimeTooSkewed"
"""S3 reports these as a lack of permission, but a new process may well succeed."""
_WILDCARD = re.compile(r"[*?]")
_QUERY = r"\?[\w.%-]+=[^\s'\"]*"
"""Any other question mark is a wildcard."""


class StorageError(OSError):
    """A store or a cluster failed after its library's own retries. Another run may succeed."""


def redacted(text: str) -> str:
    """The text without the user, password and query of any URL in it."""
    text = re.sub(r"://[^\s?'\"]*?:[^\s'\"]*@|://[^\s/'\"]*@", "://", text)
    text = re.sub(r"(https?://[^\s?'\"]*)\?[^\s'\"]*", r"\1", text)
    return re.sub(rf"(://[^\s'\"]*?){_QUERY}", r"\1", text)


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

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "Local":
        return Local(self.path.parent if self.name else self.path.absolute().parent)

    def identity(self) -> object:
        """The same for every name and link that leads to this file or folder."""
        status = self.path.stat()
        return (status.st_dev, status.st_ino) if status.st_ino else self.path.resolve()

    def is_pattern(self) -> bool:
        return bool(_WILDCARD.search(str(self))) and not os.path.lexists(self.path)

    def is_file(self) -> bool:
        return self.path.is_file()

    def name_of(self, other: "Location") -> str | None:
        """The other's name below this folder, if it is there."""
        with suppress(ValueError):
            if isinstance(other, Local):
                return other.path.resolve().relative_to(self.path.resolve()).as_posix()
        return None

    def children(self) -> list[tuple[str, bool]]:
        """Each name in this folder, and whether it is a folder too."""
        with os.scandir(self.path) as entries:
            return [(entry.name, entry.is_dir()) for entry in entries]

    def stamp(self) -> tuple[int, object]:
        """The size, and something that changes when the contents do."""
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    @contextmanager
    def open(self, size: int) -> Iterator[BinaryIO]:
        with self.path.open("rb") as file:
            yield file

    def read(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes of each (start, stop) range."""
        found = []
        with self.path.open("rb") as file:
            for start, stop in ranges:
                file.seek(start)
                found.append(file.read(stop - start))
        return found

    def read_all(self) -> bytes:
        return self.path.read_bytes()

    @contextmanager
    def write(self, overwrite: bool = True, durable: bool = True) -> Iterator[BinaryIO]:
        """A file that gets this name only when whole: if `durable`, even if the power fails."""
        if not self.path.parent.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with atomic_write(self.path, overwrite=overwrite) as file:
                yield file
                file.flush()
                if durable and (self.path.is_file() or not self.path.exists()):
                    os.fsync(file.fileno())
        except OSError as error:
            if error.errno in FULL_DISK:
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
    shown: str
    requests_at_once: ClassVar = 16

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling `fs` would send along any keys in this process's fsspec settings."""
        return _reopened, (self.url, self.path, self.shown)

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, path=f"{self.path}/{name}", shown=f"{self.shown}/{name}")

    @property
    def name(self) -> str:
        return self.shown.rpartition("/")[2]

    @property
    def parent(self) -> "Remote":
        """A bucket is its own parent."""
        if "/" not in self.shown.rpartition("://")[2]:
            return self
        return replace(self, path=self.path.rpartition("/")[0], shown=self.shown.rpartition("/")[0])

    def identity(self) -> object:
        return self.fs.protocol, self.path

    def is_pattern(self) -> bool:
        return bool(_WILDCARD.search(self.shown))

    def is_file(self) -> bool:
        """Not `fs.isfile`, which takes an outage for a missing file."""
        try:
            with self._reported():
                info = self.fs.info(self.path)
        except FileNotFoundError:
            return False
        # Some tools mark a folder with an empty object of its name.
        return info["type"] == "file" and (info["size"] != 0 or "." in self.name)

    def name_of(self, other: "Location") -> str | None:
        if isinstance(other, Remote) and other.fs.protocol == self.fs.protocol:
            before, found, name = other.path.partition(f"{self.path}/")
            return name if found and not before else None
        return None

    def children(self) -> list[tuple[str, bool]]:
        with self._reported():
            entries = self.fs.ls(self.path, detail=True)
        below = [it for it in entries if it["name"].rstrip("/") != self.path]
        return [
            (it["name"].rstrip("/").rpartition("/")[2], it["type"] == "directory") for it in below
        ]

    def stamp(self) -> tuple[int, object]:
        with self._reported():
            info = self.fs.info(self.path)
        marks = ("ETag", "etag", "generation", "mtime", "created")
        return info["size"], [info.get(mark) for mark in marks]

    @contextmanager
    def open(self, size: int) -> Iterator[BinaryIO]:
        """Knowing the size saves a request."""
        from fsspec.spec import AbstractBufferedFile

        with AbstractBufferedFile(self.fs, self.path, cache_type="none", size=size) as file:
            file.cache.fetcher = lambda start, stop: self.read([(start, min(stop, size))])[0]
            yield file

    def read(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        pieces = [list(slabs(stop - start, _REQUEST_BYTES)) for start, stop in ranges]
        requests = [
            (self.path, start + piece.start, start + piece.stop)
            for (start, _), own in zip(ranges, pieces, strict=True)
            for piece in own
        ]
        with self._reported():
            answers = self.fs.cat_ranges(*([it[at] for it in requests] for at in range(3)))
            for answer in answers:
                if isinstance(answer, Exception):
                    raise answer
        in_order = iter(answers)
        return [b"".join([next(in_order) for _ in own]) for own in pieces]

    def read_all(self) -> bytes:
        with self._reported():
            return self.fs.cat_file(self.path)

    @contextmanager
    def write(self, overwrite: bool = True, durable: bool = True) -> Iterator[BinaryIO]:
        with self._reported():
            file = self.fs.open(self.path, "wb", autocommit=False)
            try:
                yield file
                if not overwrite and self.is_file():
                    raise FileExistsError(errno.EEXIST, "File exists", str(self))
                file.close()
                file.commit()
            except BaseException:
                # Azure's library publishes a file whenever it is closed, even as garbage.
                with suppress(AttributeError):
                    file.closed = True
                with suppress(Exception):
                    file.discard()
                raise

    def remove(self) -> None:
        if self.is_file():
            with self._reported():
                self.fs.rm_file(self.path)

    def tidy(self) -> None:
        pass

    @contextmanager
    def _reported(self) -> Iterator[None]:
        """Sorts the errors of each store's library into those that may pass and the rest."""
        try:
            yield
        except (StorageError, ValueError, MemoryError):
            raise
        except Exception as error:
            if getattr(error, "filename", None):  # of an input that was being read meanwhile
                raise
            if isinstance(error, FileNotFoundError):
                raise FileNotFoundError(errno.ENOENT, "No such file or folder", str(self)) from None
            cause = self._with_reason(error) if isinstance(error, PermissionError) else error
            if isinstance(error, PermissionError) and _s3_code(cause) not in _PASSING_REFUSALS:
                raise PermissionError(errno.EACCES, redacted(str(error)), str(self)) from None
            words = redacted(f"{type(cause).__name__}: {cause}")
            raise StorageError(f"{self} cannot be reached ({words}).") from None

    def _with_reason(self, error: Exception) -> Exception:
        """The answer to a HEAD request has no body, so a GET must ask why it was refused."""
        try:
            if _s3_code(error) == "403":
                self.fs.cat_file(self.path, 0, 1)
        except Exception as explained:
            return explained
        return error


Location: TypeAlias = Local | Remote


def locate(name: str | os.PathLike[str]) -> Location:
    """The file or folder at a path or a URL. Wildcards stay in its name."""
    text = os.fspath(name)
    if "://" not in text or text.startswith("file://"):
        return Local(Path(text.removeprefix("file://")))
    shown = redacted(text).rstrip("/")
    # Some stores' libraries would cut a wildcard off as a query.
    head, mark, tail = shown.partition("?")
    below = head.rpartition("/")[2] + mark + tail if mark else ""
    url = text.replace(below, "") if below else text
    fs, path = _open_url(url)
    return Remote(fs, url, f"{path.rstrip('/')}/{below}".rstrip("/"), shown)


def _s3_code(error: Exception) -> str | None:
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")


def _reopened(url: str, path: str, shown: str) -> Remote:
    return Remote(_open_url(url)[0], url, path, shown)


def _open_url(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        hint = "Each store needs its own package. For S3, run: pip install s3fs"
        raise ValueError(f"{redacted(url)} cannot be opened ({error}). {hint}") from None
