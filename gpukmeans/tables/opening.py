"""Getting at a file's contents: unpacking, the size limit, and damage."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.wording import listing


def check_size(path: Path, size: float, reading: ReadOptions) -> None:
    if size > reading.max_gigabytes * 1e9:
        raise ValueError(
            f"{path}: the table is larger than {reading.max_gigabytes:g} GB, and needs about four "
            "times its size in memory. If that is there, raise --max-gigabytes. Parquet can "
            "also be streamed: pass --memory."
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


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise ValueError(f"{path}: expected one file inside, found {listing(names)}.")
        return archive.open(names[0])


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": lambda path: pa.input_stream(path, "gzip"),
    ".bz2": lambda path: pa.input_stream(path, "bz2"),
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".xz": lzma.open,
    ".zip": _open_zip,
}


def read_bytes(path: Path, reading: ReadOptions) -> bytes:
    check_size(path, path.stat().st_size, reading)
    if (unpack := _UNPACKERS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    unpacked = io.BytesIO()
    faults = zipfile.BadZipFile, lzma.LZMAError, zlib.error, RuntimeError
    with opened_as(f"a {path.suffix} file", path, *faults), unpack(path) as stream:
        while piece := stream.read(1 << 24):
            unpacked.write(piece)
            check_size(path, unpacked.tell(), reading)
    return unpacked.getvalue()
