"""Which files of a folder, or of a pattern with stars, are shards, and in what order."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from gpukmeans.sources.storage import Location

_SUFFIXES = (".npy", ".parquet", ".pq")
_BOOKKEEPING = re.compile(r"(^|/)[._]")
"""As in Spark and Arrow."""
_TABLE_LOG = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)")
"""Of Delta Lake, Hudi or Iceberg."""


class Files(NamedTuple):
    shards: list[Location]
    others: list[Location]
    """Files that are neither shards nor bookkeeping."""

    @property
    def are_arrays(self) -> bool:
        return _suffix(self.shards[0]) == ".npy"


def find_files(location: Location) -> Files:
    if location.is_file():
        if _suffix(location) not in _SUFFIXES:
            raise ValueError(f"{location}: a batch job reads .npy and .parquet files only.")
        return Files([location], [])
    folder, names = _matches(location) if "*" in str(location) else (location, location.names())
    _refuse_logs(folder, names)
    files = Files([], [])
    for name in sorted(names, key=_in_natural_order):
        if not _BOOKKEEPING.search(name):
            (files.shards if _suffix(name) in _SUFFIXES else files.others).append(folder / name)
    if not files.shards:
        raise ValueError(f"{location} holds no .npy or .parquet files.")
    for file in files.shards:
        if (_suffix(file) == ".npy") != files.are_arrays:
            raise ValueError(f"{location} holds both Parquet and .npy files, such as {file}.")
    if not files.are_arrays:
        for root in _possible_tables(folder, files.shards[0]):
            for log in "_delta_log", ".hoodie", "metadata":
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    _refuse_logs(root, [f"{log}/{name}" for name in (root / log).names(1)])
    return files


def _refuse_logs(folder: Location, names: list[str]) -> None:
    for name in filter(_TABLE_LOG.search, names):
        raise ValueError(
            f"{folder / name} is the log of a Delta Lake, Hudi or Iceberg table, whose folder also "
            "holds deleted and outdated rows. Export the table to plain Parquet first."
        )


def _possible_tables(folder: Location, shard: Location) -> Iterator[Location]:
    """The folders around a shard whose log a pattern, or a partition's folder, would not show."""
    parts = PurePosixPath(str(shard).rpartition("://")[2]).parts
    for levels, name in enumerate(reversed(parts[:-1]), 1):
        yield (root := shard.up(levels))
        is_below = root != folder and folder.holds(root)
        if not (is_below or "=" in name or name == "data"):
            return
    if "://" not in str(shard):
        yield shard.up(len(parts))


def _matches(pattern: Location) -> tuple[Location, list[str]]:
    """The folder before the first star, and the names below it that match."""
    head, star, tail = str(pattern).partition("*")
    below = head.rpartition("/")[2] + star + tail
    depth = below.count("/") + 1
    regex = re.escape(below).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*")
    folder = pattern.up(depth)
    names = folder.names(None if "**" in below else depth)
    return folder, [*filter(re.compile(regex.replace(r"\*", "[^/]*")).fullmatch, names)]


def _suffix(name: object) -> str:
    return PurePosixPath(str(name)).suffix.lower()


def _in_natural_order(name: str) -> tuple[list[str | int], str]:
    """part-2 comes before part-10."""
    words = re.split(r"([0-9]+)", name)
    return [int(word) if at % 2 else word for at, word in enumerate(words)], name
