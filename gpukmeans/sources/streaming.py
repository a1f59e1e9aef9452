"""Partitions that are read one after another, within a budget of memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Protocol

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend
from gpukmeans.parallel import parallel_imap
from gpukmeans.sources.budget import Costs, Keep, plan
from gpukmeans.sources.partition import Answer, Partition
from gpukmeans.sources.partition_state import LabelsState, PartitionState
from gpukmeans.sources.partitioned import add_up, ask_all

_CARD_RESERVE = 1 << 31
"""Keeping more would leave a GPU no room for the next partition."""


class Mapped(Protocol):
    """Rows in a memory map, which take memory only from being touched until they are released."""

    @property
    def file(self) -> object: ...

    def read_ahead(self) -> None:
        """Bring the rows into the page cache, without holding them."""

    def release(self) -> None:
        """Give their pages back. Views of them stay valid."""


class Chunk(Protocol):
    """Consecutive rows where they are stored. Once loaded, they are a partition."""

    @property
    def span(self) -> range: ...

    @property
    def mapping(self) -> Mapped | None:
        """The memory map that `load` gives a view of, or None if it gives a copy."""

    def load(self) -> tuple[Array, Array | None]:
        """The rows and their weights. Pieces are loaded in order, on one thread at a time."""

    def take(self, indices: np.ndarray) -> np.ndarray: ...


class StreamedPartitions:
    """Keeps the partitions that the budget allows, and reads the others while it computes."""

    def __init__(
        self, backend: Backend, chunks: Sequence[Chunk], costs: Costs, budget: int
    ) -> None:
        self.backend, self._chunks = backend, chunks
        self.spans: Sequence[range] = [chunk.span for chunk in chunks]
        self.n_features, self.dtype = costs.n_features, costs.dtype
        files = [chunk.mapping and chunk.mapping.file for chunk in chunks]
        self.keeps = plan(backend, costs, [*map(len, self.spans)], files, budget)
        self._kept: dict[int, Partition] = {}
        self._labelled: dict[int, PartitionState | None] = {}

    def ask(
        self, question: Callable[..., Answer], arguments: Mapping[int, tuple[Any, ...]]
    ) -> Iterator[Answer]:
        for index, partition in self._open(list(arguments)):
            answer = partition.ask(question, *arguments[index])
            if self.keeps[index] is Keep.LABELS:
                self._labelled[index] = partition.state
            elif (
                self.keeps[index] is not Keep.NOTHING and self.backend.free_bytes() > _CARD_RESERVE
            ):
                self._kept[index] = partition
            if mapping := self._paged(index):
                mapping.release()
            del partition  # or it would live on while the next but one is read
            yield answer

    def take(self, indices: Mapping[int, tuple[np.ndarray]]) -> Iterator[np.ndarray]:
        for index, (own,) in indices.items():
            yield (self._chunks[index] if self._is_unread(index) else self._kept[index]).take(own)

    def total(self, question: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        return add_up(ask_all(self, question, *arguments))

    def _paged(self, index: int) -> Mapped | None:
        """The map of a partition whose pages come and go."""
        return None if self.keeps[index] is Keep.ROWS else self._chunks[index].mapping

    def _is_unread(self, index: int) -> bool:
        """A mapped partition is loaded on every pass, which notices if its file has changed."""
        return index not in self._kept or bool(self._chunks[index].mapping)

    def _open(self, indices: list[int]) -> Iterator[tuple[int, Partition]]:
        unread = [index for index in indices if self._is_unread(index)]
        loading = parallel_imap(self._load, unread, workers=1, ahead=1)
        # A lone partition has nothing to be read ahead of, and a thread would slow each pass.
        with closing(loading if len(indices) > 1 else (self._load(it) for it in unread)) as loaded:
            for index, is_unread in [(index, self._is_unread(index)) for index in indices]:
                yield index, next(loaded) if is_unread else self._kept[index]

    def _load(self, index: int) -> Partition:
        loaded = self._chunks[index].load()
        if mapping := self._paged(index):
            mapping.read_ahead()
        partition = self._kept.get(index) or Partition(self.backend, self.spans[index], *loaded)
        if self.keeps[index] is Keep.LABELS:
            partition.state, partition.new_state = self._labelled.pop(index, None), LabelsState
        return partition
