"""Parts that are read one after another, within a budget of memory."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, Protocol

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend
from gpukmeans.sources.budget import Costs, Keep, plan
from gpukmeans.sources.npy import Mapped
from gpukmeans.sources.part import Answer, Part
from gpukmeans.sources.parted import add_up, ask_all
from gpukmeans.sources.steps import LabelledSteps, Steps


class Piece(Protocol):
    """How to get the rows of a part."""

    @property
    def span(self) -> range: ...

    @property
    def mapping(self) -> Mapped | None:
        """The memory map that `load` gives a view of, or None if it gives a copy."""

    def load(self) -> tuple[Array, Array | None]:
        """The rows and their weights. Pieces are loaded in order, on one thread at a time."""

    def take(self, indices: np.ndarray) -> np.ndarray: ...


class StreamedParts:
    """Keeps the parts that the budget allows, and reads the others while it computes."""

    def __init__(
        self, backend: Backend, pieces: Sequence[Piece], costs: Costs, budget: int
    ) -> None:
        self._backend, self._pieces = backend, pieces
        self.spans: Sequence[range] = [piece.span for piece in pieces]
        self.n_features, self.dtype = costs.n_features, costs.dtype
        files = [piece.mapping and piece.mapping.file for piece in pieces]
        self.keeps = plan(backend, costs, [*map(len, self.spans)], files, budget)
        self._kept: dict[int, Part] = {}
        self._labelled: dict[int, Steps | None] = {}

    def ask(
        self, question: Callable[..., Answer], arguments: Mapping[int, tuple[Any, ...]]
    ) -> Iterator[Answer]:
        for index, part in self._open(list(arguments)):
            answer = part.ask(question, *arguments[index])
            if self.keeps[index] is Keep.LABELS:
                self._labelled[index] = part.steps
            elif self.keeps[index] is not Keep.NOTHING:
                self._kept[index] = part
            if mapping := self._paged(index):
                mapping.release()
            del part  # or it would live on while the next but one is read
            yield answer

    def take(self, indices: Mapping[int, tuple[np.ndarray]]) -> Iterator[np.ndarray]:
        for index, (own,) in indices.items():
            yield (self._pieces[index] if self._is_unread(index) else self._kept[index]).take(own)

    def total(self, question: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        return add_up(ask_all(self, question, *arguments))

    def _paged(self, index: int) -> Mapped | None:
        """The map of a part whose pages come and go."""
        return None if self.keeps[index] is Keep.ROWS else self._pieces[index].mapping

    def _is_unread(self, index: int) -> bool:
        """A mapped part is loaded on every pass, which notices if its file has changed."""
        return index not in self._kept or bool(self._pieces[index].mapping)

    def _open(self, indices: list[int]) -> Iterator[tuple[int, Part]]:
        unread = [index for index in indices if self._is_unread(index)]
        with ThreadPoolExecutor(1, thread_name_prefix="gpukmeans-reader") as reader:
            loads = (reader.submit(self._load, index) for index in unread)
            ahead = deque(islice(loads, 1))
            for index in indices:
                if self._is_unread(index):
                    ahead.extend(islice(loads, 1))
                    yield index, ahead.popleft().result()
                else:
                    yield index, self._kept[index]

    def _load(self, index: int) -> Part:
        loaded = self._pieces[index].load()
        if mapping := self._paged(index):
            mapping.read_ahead()
        part = self._kept.get(index) or Part(self._backend, self.spans[index], *loaded)
        if self.keeps[index] is Keep.LABELS:
            part.steps, part.new_steps = self._labelled.pop(index, None), LabelledSteps
        return part
