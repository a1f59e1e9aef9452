"""Getting at a file's contents: unpacking, the size limit, and damage."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.wording import listing

PACKING_ERRORS = zipfile.BadZipFile, lzma.LZMAError, zlib.error, RuntimeError, OSError, EOFError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class TooLargeError(ValueError):
    """The table would not fit in memory."""


def check_size(path: Path, size: float, reading: ReadOptions) -> None:
    if size > reading.max_gigabytes * 1e9:
        raise TooLargeError(
            f"{path}: the table is larger than {reading.max_gigabytes:g} GB, and needs about five "
            "times its size in memory. If that is there, raise --max-gigabytes. With kmeans or "
            "spherical, `gpukmeans cluster` streams CSV and Parquet of any size."
        )


@contextmanager
def opened_as(kind: str, path: Path, *errors: type[Exception]) -> Iterator[None]:
    errors += (OSError, EOFError)
    try:
        yield
    except errors as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{path}: damaged, or not {kind} ({error}).") from None


def is_packed(name: str) -> bool:
    return PurePath(name).suffix.lower() in (*_CODECS, ".xz", ".zip")


def unpacked(file: IO[bytes], name: str) -> Any:
    """A stream of the contents of a file that its name may show to be packed."""
    if (suffix := PurePath(name).suffix.lower()) in _CODECS:
        return pa.input_stream(file, _CODECS[suffix])
    if suffix != ".zip":
        return lzma.LZMAFile(file) if suffix == ".xz" else file
    with zipfile.ZipFile(file) as archive:
        inside = [it for it in archive.namelist() if not re.search("^__MACOSX|/$", it)]
        if len(inside) != 1:
            raise ValueError(f"{name}: expected one file inside, found {listing(inside)}.")
        return archive.open(inside[0])


def read_bytes(path: Path, reading: ReadOptions) -> bytes:
    check_size(path, path.stat().st_size, reading)
    if not is_packed(path.name):
        return path.read_bytes()
    contents = io.BytesIO()
    with (
        opened_as(f"a {path.suffix} file", path, *PACKING_ERRORS),
        path.open("rb") as file,
        unpacked(file, str(path)) as stream,
    ):
        while piece := stream.read(1 << 24):
            contents.write(piece)
            check_size(path, contents.tell(), reading)
    return contents.getvalue()
