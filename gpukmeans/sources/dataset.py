"""A file, or a folder of shards, as pieces to read."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import slabs
from gpukmeans.sources.npy import NpyShard
from gpukmeans.sources.part import Span
from gpukmeans.sources.shard import Shard
from gpukmeans.sources.storage import Location

_SUFFIXES = (".npy", ".parquet", ".pq")
_OPENED_AT_ONCE = 16


class FilePiece(NamedTuple):
    span: Span
    shard: Shard

    @property
    def mapping(self) -> NpyShard | None:
        return self.shard if isinstance(self.shard, NpyShard) and self.shard.is_mapped else None

    def load(self) -> tuple[np.ndarray, None]:
        return self.shard.read(self.span.in_file), None

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.shard.take(self.span.in_file, indices)


class Dataset:
    """The rows of its shards, one after another. `columns` and `exclude` are for Parquet."""

    def __init__(
        self, location: Location, columns: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> None:
        self.location = location
        files = _find_shards(location)
        with ThreadPoolExecutor(_OPENED_AT_ONCE) as pool:
            shards = pool.map(_reader(location, files, columns, exclude), files)
            self.shards = [shard for shard in shards if shard.n_rows]
        if not self.shards:
            raise ValueError(f"{location}: there are no rows.")
        first = self.shards[0]
        for shard in self.shards:
            if shard.layout != first.layout:
                raise ValueError(
                    f"{shard.location} has {shard.layout}, but {first.location} has {first.layout}."
                )
        self.layout = first.layout
        self.n_rows = sum(shard.n_rows for shard in self.shards)
        self.is_mapped = all(shard.is_mapped for shard in self.shards)

    def pieces(self, most_rows: int) -> list[FilePiece]:
        pieces, first_row = [], 0
        for shard in self.shards:
            count = -(-shard.n_rows // most_rows)
            for rows in slabs(shard.n_rows, -(-shard.n_rows // count)):
                size = rows.stop - rows.start
                span = Span(first_row, size, str(shard.location), rows.start)
                pieces.append(FilePiece(span, shard))
                first_row += size
        return pieces

    def check_unchanged(self) -> None:
        with ThreadPoolExecutor(_OPENED_AT_ONCE) as pool:
            list(pool.map(Shard.check_unchanged, self.shards))


def holds_arrays(location: Location) -> bool:
    return _suffix(_find_shards(location)[0]) == ".npy"


def _suffix(name: object) -> str:
    return PurePosixPath(str(name)).suffix.lower()


def _find_shards(location: Location) -> list[Location]:
    if location.is_file():
        if _suffix(location) not in _SUFFIXES:
            raise ValueError(f"{location}: a batch job reads .npy and .parquet files only.")
        return [location]
    # As in Spark and Arrow, a name that starts with a dot or an underscore is bookkeeping.
    names = [name for name in location.names() if not re.search(r"(^|/)[._]", name)]
    if not (names := [name for name in names if _suffix(name) in _SUFFIXES]):
        raise ValueError(f"{location} holds no .npy or .parquet files.")
    return [location / name for name in sorted(names, key=_in_natural_order)]


def _in_natural_order(name: str) -> tuple[list[str | int], str]:
    """part-2 comes before part-10."""
    words = re.split(r"([0-9]+)", name)
    return [int(word) if at % 2 else word for at, word in enumerate(words)], name


def _reader(
    location: Location, files: list[Location], columns: Sequence[str], exclude: Sequence[str]
) -> Callable[[Location], Shard]:
    arrays = [file for file in files if _suffix(file) == ".npy"]
    if not arrays:
        from gpukmeans.sources.parquet import ParquetShard

        return partial(ParquetShard, wanted=columns, unwanted=exclude, bookmarks={})
    if len(arrays) < len(files):
        raise ValueError(f"{location} holds both Parquet and .npy files, such as {arrays[0]}.")
    if columns or exclude:
        raise ValueError(f"{location}: a .npy file has no named columns.")
    return NpyShard
