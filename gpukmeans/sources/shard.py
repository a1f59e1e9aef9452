"""What the readers of one file of rows share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpukmeans.sources.storage import Location

if TYPE_CHECKING:
    from gpukmeans.sources.npy import Mapped


class Column(NamedTuple):
    name: str
    width: int | None
    """The length of its vectors, or None for single numbers."""

    def __str__(self) -> str:
        return self.name if self.width is None else f"{self.name}[{self.width}]"


class Layout(NamedTuple):
    """What the rows are made of. Columns have names only in Parquet."""

    n_features: int
    dtype: np.dtype
    columns: tuple[Column, ...] = ()

    def __str__(self) -> str:
        names = f" ({', '.join(map(str, self.columns))})" if self.columns else ""
        return f"{self.n_features} {self.dtype} columns{names}"


class Shard(ABC):
    n_rows: int
    layout: Layout
    is_vector = False
    """Whether the file has one dimension, and is read as a column."""
    left_out: tuple[str, ...] = ()
    """Its columns that are not numbers, if the features were not named."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._stamp = location.stamp()
        self.size = self._stamp[0]

    @abstractmethod
    def read(self, rows: slice) -> np.ndarray: ...

    def take(self, rows: slice, indices: np.ndarray) -> np.ndarray:
        return self.read(rows)[indices]

    def mapping(self, rows: slice) -> "Mapped | None":
        """Those rows in a memory map, if the file is local and holds them as they are used."""
        return None

    def check_unchanged(self) -> None:
        if self.location.stamp() != self._stamp:
            raise ValueError(f"{self.location} changed while it was being read.")

    @contextmanager
    def damage(self, kind: str, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            # Arrow reports damage as a bare OSError. Any other is the disk's or the network's.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            self.check_unchanged()
            message = f"{self.location} is truncated, damaged or not {kind} ({error})."
            raise ValueError(message) from None
