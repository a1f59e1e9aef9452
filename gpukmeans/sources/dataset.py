"""Shards that agree on their columns, as pieces to read."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.arrays import slabs
from gpukmeans.parallel import parallel_imap
from gpukmeans.sources.checks import RowError
from gpukmeans.sources.listing import Listing, list_shards
from gpukmeans.sources.npy import NpyShard
from gpukmeans.sources.shard import Layout, Shard
from gpukmeans.sources.storage import Location

_SMALL_BYTES = 1 << 21
"""Smaller shards are joined: a part's fixed costs would outweigh the work on its rows."""


class Stretch(NamedTuple):
    """Consecutive rows of one shard."""

    shard: Shard
    rows: slice


class FilePiece:
    """Some rows of one shard, or all rows of several small ones."""

    def __init__(self, span: range, stretches: list[Stretch], dtype: np.dtype) -> None:
        self.span, self._stretches, self._dtype = span, stretches, dtype
        shard, rows = stretches[0]
        self._is_plain = len(stretches) == 1 and shard.layout.dtype == dtype
        self.mapping = shard.mapping(rows) if self._is_plain else None

    def load(self) -> tuple[np.ndarray, None]:
        shard, rows = self._stretches[0]
        if self._is_plain:
            return (self.mapping.view() if self.mapping else shard.read(rows)), None
        found = _each(shard.location, lambda it: it.shard.read(it.rows), self._stretches)
        return np.concatenate(found, dtype=self._dtype), None

    def take(self, indices: np.ndarray) -> np.ndarray:
        shard, rows = self._stretches[0]
        if self.mapping:
            return self.mapping.take(indices)
        return shard.take(rows, indices) if self._is_plain else self.load()[0][indices]

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process reads the rows into its own memory."""
        return vars(self) | {"mapping": None}


class Dataset:
    """The rows of its shards, one after another. `columns` and `exclude` are for Parquet."""

    def __init__(
        self, location: Location, columns: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> None:
        self.location, self.files = location, list_shards(location)
        shards = _each(location, _reader(location, self.files, columns, exclude), self.files.shards)
        self.shards: list[Shard] = [shard for shard in shards if shard.n_rows]
        if not self.shards:
            raise ValueError(f"{location}: there are no rows.")
        self.layout = _common_layout(self.shards)
        for shard in self.shards:
            shard.layout = shard.layout._replace(columns=self.layout.columns)
        self.n_rows = sum(shard.n_rows for shard in self.shards)

    def pieces(self, most_rows: Callable[[bool], int]) -> list[FilePiece]:
        """`most_rows` gives the size of a piece, from whether all pieces are mapped."""
        pieces = self._pieces(most_rows(False))
        return self._pieces(most_rows(True)) if all(it.mapping for it in pieces) else pieces

    def _pieces(self, most_rows: int) -> list[FilePiece]:
        small = _SMALL_BYTES // (self.layout.n_features * self.layout.dtype.itemsize)
        groups: list[list[Stretch]] = []
        room = 0
        for shard in self.shards:
            n_rows = shard.n_rows
            if n_rows <= min(small, room):
                groups[-1].append(Stretch(shard, slice(0, n_rows)))
                room -= n_rows
                continue
            count = -(-n_rows // most_rows)
            groups += [[Stretch(shard, rows)] for rows in slabs(n_rows, -(-n_rows // count))]
            room = most_rows - n_rows if n_rows <= small else 0
        pieces, span = [], range(0)
        for group in groups:
            span = range(span.stop, span.stop + sum(it.rows.stop - it.rows.start for it in group))
            pieces.append(FilePiece(span, group, self.layout.dtype))
        return pieces

    def holds(self, place: Location) -> bool:
        """Whether a file written there would replace a shard, or pass for one."""
        if self.location.holds(place):
            return True
        return place.is_file() and any(file.holds(place) for file in self.files.shards)

    def check_unchanged(self) -> None:
        _each(self.location, Shard.check_unchanged, self.shards)

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Errors about a row come to name its file, its row in there, and its column."""
        try:
            yield
        except RowError as error:
            before, row, after = error.args
            starts = np.cumsum([0, *(shard.n_rows for shard in self.shards)])
            at = int(np.searchsorted(starts, row, side="right")) - 1
            if names := [it.name for it in self.layout.columns for _ in range(it.width or 1)]:
                after = re.sub(r"\d+", lambda index: repr(names[int(index[0])]), after)
            where = f"{self.shards[at].location}: {before}"
            raise RowError(where, row - int(starts[at]), after) from None


def _each(location: Location, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    if location.requests_at_once == 1:
        return [*map(task, items)]
    return [*parallel_imap(task, items, location.requests_at_once)]


def _common_layout(shards: list[Shard]) -> Layout:
    """The first shard's columns, in the dtype that `np.concatenate` would give."""
    first = shards[0].layout
    for shard in shards:
        layout = shard.layout
        if (layout.n_features, {*layout.columns}) != (first.n_features, {*first.columns}):
            raise ValueError(
                f"{shard.location} has {layout}, but {shards[0].location} has {first}."
            )
        if shard.is_vector and len(shards) > 1:
            raise ValueError(
                f"{shard.location} has one dimension, so it could be a row or a column. "
                f"Save it with the shape (1, {shard.n_rows}) or ({shard.n_rows}, 1)."
            )
    dtypes = {shard.layout.dtype for shard in shards}
    return first._replace(dtype=np.result_type(*dtypes)) if len(dtypes) > 1 else first


def _reader(
    location: Location, files: Listing, columns: Sequence[str], exclude: Sequence[str]
) -> Callable[[Location], Shard]:
    if files.format != "npy":
        from gpukmeans.sources.parquet import ParquetShard

        return partial(ParquetShard, wanted=columns, unwanted=exclude, bookmarks={})
    if columns or exclude:
        raise ValueError(f"{location}: a .npy file has no named columns.")
    return NpyShard
