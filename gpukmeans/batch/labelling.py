"""The last pass of `cluster`, and the only one of `predict`: label the rows, and write them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.variants import VARIANTS
from gpukmeans.batch.chunk import TableChunk, scan
from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.transformer import Transformer
from gpukmeans.sources.storage import Location
from gpukmeans.tables.cluster_totals import ClusterTotals
from gpukmeans.tables.missing import MissingCounts
from gpukmeans.tables.model import Labelled, nearest
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.table import Table
from gpukmeans.tables.typed import possible_types
from gpukmeans.tables.vectors import is_vector
from gpukmeans.tables.writing import RowWriter


@dataclass(frozen=True)
class Tally:
    """What is known of some labelled rows. Those of the chunks add up to that of all rows."""

    sizes: np.ndarray
    inertia: float
    missing: MissingCounts
    notes: list[str]
    totals: ClusterTotals | None

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(
            self.sizes + later.sizes,
            self.inertia + later.inertia,
            self.missing + later.missing,
            [*dict.fromkeys([*self.notes, *later.notes])],
            self.totals + later.totals if self.totals and later.totals else None,
        )


class Labeller(NamedTuple):
    model: Model
    transformer: Transformer
    backend: str
    n_rows: int
    """Of the whole input, so that every chunk gets the same backend."""
    describes: bool
    """Whether to add up what the clusters' profiles need."""

    def label(self, features: Features) -> tuple[Labelled, Tally]:
        k, labels, distances = len(self.model.centres), np.empty(0, np.int32), np.empty(0)
        if len(features.X):
            labels, distances = nearest(self.model, features.X, self.backend, self.n_rows)
        costs = distances**2 if VARIANTS[self.model.algorithm].objective.is_squared else distances
        inertia = float(np.sum(costs if features.weights is None else costs * features.weights))
        totals = ClusterTotals.of(features, labels, k) if self.describes else None
        sizes = totals.rows if totals else np.bincount(labels, minlength=k)
        labelled = Labelled.of(features, labels, distances)
        counted = features.missing.notes(features.preprocessor.missing)
        notes = [note for note in labelled.notes if note not in counted]
        return labelled, Tally(sizes, inertia, features.missing, notes, totals)

    def label_table(self, table: Table) -> tuple[Labelled, Tally]:
        features = self.transformer(table)
        self.transformer.refuse_totals(table, features.values)
        return self.label(features)


class Output(NamedTuple):
    """A file of labelled rows, which one worker writes."""

    place: Location
    suffix: str
    keeps_vectors: bool
    overwrite: bool = True


def shard_names(count: int) -> list[str]:
    """In the order of the alphabet, as most readers take a folder, they keep the rows' order."""
    return [f"part-{at:0{max(len(str(count - 1)), 5)}}.parquet" for at in range(count)]


def label_dataset(
    data: Dataset, labeller: Labeller, outputs: Sequence[Output], array: Output | None
) -> Tally:
    """`outputs` are none, one for all rows, or one for each of `data.groups()`.

    `array` gets bare labels.
    """
    most_rows = data.chunk_rows(labeller.model.centres.shape[1])
    if not outputs:
        task = partial(_label, labeller, None)
        found = data.scan(task, data.chunks(most_rows), labeller.transformer.columns)
    else:
        groups = data.groups() if len(outputs) > 1 else [data.stretches]
        files = [(it, data.chunks(most_rows, own)) for it, own in zip(outputs, groups, strict=True)]
        # Small files wait for the store more than they work.
        largest = max(chunks[-1].span.stop for _, chunks in files)
        at_once = max(outputs[0].place.requests_at_once, data.listing.folder.requests_at_once, 2)
        threads = min(at_once, 4 * most_rows // largest, len(files) - 1) or 1
        types = None
        if data.listing.format == "text" and outputs[0].suffix == ".parquet":
            types = reduce(np.logical_and, data.scan(_possible_types, data.chunks(), None))
        found = data.workers.flat_map(partial(_write, labeller, types), files, threads)

    with ExitStack() as stack:
        file = array and stack.enter_context(array.place.write(array.overwrite))
        writer = RowWriter(file, ".npy", data.n_rows) if file else None
        total = None
        for labels, tally in found:
            total = total + tally if total else tally
            if writer:
                writer.add_labels(labels)
        data.check_unchanged()
    assert total
    return total


def _possible_types(_: TableChunk, table: Table) -> np.ndarray:
    return possible_types(table)


def _write(
    labeller: Labeller, types: np.ndarray | None, file: tuple[Output, list[TableChunk]]
) -> Iterator[tuple[np.ndarray, Tally]]:
    output, chunks = file
    with (
        output.place.write(output.overwrite) as stream,
        RowWriter(stream, output.suffix, chunks[-1].span.stop, types) as writer,
    ):
        yield from scan(partial(_label, labeller, (output, writer)), None, chunks)


def _label(
    labeller: Labeller, sink: tuple[Output, RowWriter] | None, _: TableChunk, table: Table
) -> tuple[np.ndarray, Tally]:
    labelled, tally = labeller.label_table(table)
    if sink:
        output, writer = sink
        table = table if output.keeps_vectors else _without_vectors(table, labeller)
        writer.add(table, labelled.labels, labelled.distances)
    return labelled.labels.astype(np.min_scalar_type(-len(tally.sizes))), tally


def _without_vectors(table: Table, labeller: Labeller) -> Table:
    """Those that were clustered, unless they are written as text."""
    if not isinstance(table.data, pa.Table) or table.has_lines:
        return table
    used = {it.name for it in labeller.transformer.preprocessor.columns}
    fields = enumerate(zip(table.names, table.data.schema.types, strict=True))
    kept = [at for at, (name, kind) in fields if not (is_vector(kind) and {name, "array"} & used)]
    return replace(table, data=table.data.select(kept), plain_columns={})
