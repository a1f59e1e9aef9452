"""The shards of a job as one table, which is read in chunks."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from gpukmeans.arrays import slabs
from gpukmeans.batch.chunk import Layout, Stretch, TableChunk, map_stretches, scan
from gpukmeans.batch.listing import Listing, folder_values
from gpukmeans.batch.npy import NpyShard
from gpukmeans.batch.shard import Columns, Shard, TableShard
from gpukmeans.batch.workers import Workers
from gpukmeans.sources.importance import deal
from gpukmeans.sources.storage import Location
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Dialect, Table

_Result = TypeVar("_Result")

_CHUNK_BYTES, _CHUNK_ROWS = 1 << 24, 1 << 18
_SMALL_BYTES = 1 << 21
"""A smaller array is read with its neighbours: mapping it alone would cost more than its rows."""


class Dataset:
    """The rows of its shards, one after another. Empty shards are left out."""

    def __init__(self, listing: Listing, reading: ReadOptions, workers: Workers) -> None:
        self.listing, self.workers = listing, workers
        opening = partial(_open, listing.format, reading, workers.budget // 8)
        # Text is parsed as it is opened, which is work for a cluster and takes memory.
        at_once = listing.folder.requests_at_once
        if listing.format == "text":
            shards = workers.flat_map(opening, listing.shards, min(at_once, 4))
        else:
            shards = Workers(0).flat_map(opening, listing.shards, at_once)
        names = [""] if listing.is_one_file else listing.names
        self.stretches = []
        for shard, name, values in zip(shards, names, folder_values(names), strict=True):
            if shard.n_rows:
                stored = shard.schema.names if values and isinstance(shard, TableShard) else values
                added = {column: it for column, it in values.items() if column not in stored}
                self.stretches.append(Stretch(shard, name, slice(0, shard.n_rows), added))
        self.shards = [stretch.shard for stretch in self.stretches]
        if not self.shards:
            raise ValueError(f"{listing.location}: there are no rows.")
        self._starts = [*accumulate((shard.n_rows for shard in self.shards), initial=0)]
        self.n_rows = self._starts[-1]
        self.row_bytes = max(shard.row_bytes for shard in self.shards)
        self.layout = self._common_layout()
        self.budget = workers.budget
        """What is left of the workers' once the shards have theirs."""

    def hold_if_small(self) -> None:
        """For a job of several passes. Rows that are mapped need no copy."""
        size = sum(shard.n_rows * shard.row_bytes for shard in self.shards)
        if all(map(_is_mapped, self.shards)):
            return
        if self.workers.is_local and 3 * size <= self.budget:
            map_stretches(lambda stretch: stretch.shard.hold(), self.stretches)
            self.budget -= size
        elif self.listing.format != "npy":
            self.budget -= self.budget // 4  # for decoding

    def chunks(
        self, most_rows: int | None = None, shards: list[Stretch] | None = None
    ) -> list[TableChunk]:
        """Of these shards, or all. By default their size is fixed, whatever the budget."""
        most_rows, chunks, span = most_rows or self.chunk_rows(), [], range(0)
        for group in _joined(shards or self.stretches, most_rows):
            n_rows = sum(it.shard.n_rows for it in group)
            for rows in slabs(n_rows, -(-n_rows // -(-n_rows // most_rows))):
                span = range(span.stop, span.stop + rows.stop - rows.start)
                own = group if len(group) > 1 else [group[0]._replace(rows=rows)]
                chunks.append(TableChunk(self.layout, span, own))
        return chunks

    def groups(self) -> list[list[Stretch]]:
        """The shards by their file of labels. Small ones share, as a file costs milliseconds."""
        return _joined(self.stretches, self.chunk_rows())

    def chunk_rows(self, n_features: int = 1) -> int:
        """Enough to hide a chunk's fixed costs. One-hot features can be far wider than a row."""
        row_bytes = max(self.row_bytes, 4 * n_features)
        return min(max(_CHUNK_BYTES // row_bytes, 256), _CHUNK_ROWS)

    def scan(
        self,
        task: Callable[[TableChunk, Table], _Result],
        chunks: Sequence[TableChunk],
        columns: Columns,
    ) -> Iterator[_Result]:
        """A pass over the rows: the task's result for each chunk, in order."""
        return self.workers.flat_map(partial(scan, task, columns), self._runs(chunks))

    def take(self, indices: np.ndarray) -> Table:
        """The rows at these ascending indices, with all their columns."""
        chunks = self.chunks()
        dealt = zip(chunks, deal(indices, np.array([len(it.span) for it in chunks])), strict=True)
        runs = self._runs([it for it in dealt if len(it[1])], lambda it: it[0].entry)
        parts = [*self.workers.flat_map(_take, runs)]
        table = self.layout.table(parts, lambda row: self.locate(int(indices[row])), None)
        if isinstance(table.data, pa.Table):
            table.data = table.data.combine_chunks()
        table.notes += self.shards[0].notes
        return table

    def locate(self, row: int) -> str:
        at = bisect_right(self._starts, row) - 1
        return self.stretches[at].locate(row - self._starts[at])

    def require(self, places: Sequence[int]) -> Columns:
        """The stored names of these columns, which no shard may lack."""
        names = self.stored_names(places)
        for stretch in self.stretches if names else []:
            if lacking := set(names or []).difference(_schema(stretch).names):
                raise ValueError(f"{stretch.shard.location} has no column {min(lacking)!r}.")
        return names

    def stored_names(self, places: Sequence[int]) -> Columns:
        if isinstance(self.layout.types, np.dtype):
            return None
        names = self.layout.types.names
        return [names[place] for place in sorted(set(places))]

    def check_unchanged(self) -> None:
        map_stretches(lambda stretch: stretch.shard.check_unchanged(), self.stretches)

    def _runs(
        self, items: Sequence[Any], entry: Callable[[Any], object] = lambda chunk: chunk.entry
    ) -> list[list[Any]]:
        return [[*items]] if self.workers.is_local else [[*it] for _, it in groupby(items, entry)]

    def _common_layout(self) -> Layout:
        source, first = str(self.listing.location), self.shards[0]
        if not isinstance(first, TableShard):
            return Layout(source, _common_dtype(self.shards), ".npy", Dialect())
        schema = _schema(self.stretches[0])
        for stretch in self.stretches:
            try:
                if not schema.equals(own := _schema(stretch)):
                    schema = pa.unify_schemas([schema, own], promote_options="permissive")
            except pa.ArrowException as error:
                message = f"{stretch.shard.location} does not match the shards before it ({error})."
                raise ValueError(message) from None
        text = ".tsv" if ".tsv" in first.location.name.lower() else ".csv"
        suffix = text if self.listing.format == "text" else ".parquet"
        added = frozenset(name for it in self.stretches for name in it.folder_values)
        return Layout(source, schema, suffix, first.dialect, added)


def _joined(shards: list[Stretch], most_rows: int) -> list[list[Stretch]]:
    """Runs of whole shards with at most that many rows. A larger or a mapped one is alone."""
    groups: list[list[Stretch]] = []
    room = 0
    for whole in shards:
        if (may_join := not _is_mapped(whole.shard)) and whole.shard.n_rows <= room:
            groups[-1].append(whole)
        else:
            groups.append([whole])
            room = most_rows * may_join
        room -= whole.shard.n_rows
    return groups


def _take(run: list[tuple[TableChunk, np.ndarray]]) -> Iterator[Any]:
    for chunk, indices in run:
        yield from chunk.take(indices)


def _open(format: str, reading: ReadOptions, window: int, location: Location) -> Iterator[Shard]:
    if format == "text":
        from gpukmeans.batch.text import TextShard

        yield TextShard(location, reading)
        return
    from gpukmeans.batch.parquet import ParquetShard

    shard = NpyShard(location) if format == "npy" else ParquetShard(location, window)
    shard.n_rows = max(shard.n_rows - (reading.skip_footer or 0), 0)
    yield shard


def _is_mapped(shard: Shard) -> bool:
    return isinstance(shard, NpyShard) and shard.is_mappable and shard.size > _SMALL_BYTES


def _schema(stretch: Stretch) -> pa.Schema:
    assert isinstance(stretch.shard, TableShard)
    added = [(name, value.type) for name, value in stretch.folder_values.items()]
    schema = stretch.shard.schema
    return pa.schema([*schema, *added], schema.metadata) if added else schema


def _common_dtype(shards: list[Any]) -> np.dtype:
    """The one that `np.concatenate` would give."""
    for shard in shards:
        if shard.row_cells != shards[0].row_cells:
            raise ValueError(
                f"{shard.location} has {shard.row_cells} columns, but {shards[0].location} has "
                f"{shards[0].row_cells}."
            )
        if shard.ndim == 1 and len(shards) > 1:
            raise ValueError(
                f"{shard.location} has one dimension, so it could be a row or a column. "
                f"Save it with the shape (1, {shard.n_rows}) or ({shard.n_rows}, 1)."
            )
    dtypes = {shard.dtype for shard in shards}
    return np.result_type(*dtypes) if len(dtypes) > 1 else dtypes.pop()
