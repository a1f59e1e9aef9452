"""What the algorithms ask of a source. No answer but the labels grows with the number of rows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.exact import LimbSplit, ValueRange
from gpukmeans.backends.protocol import Backend, Step

if TYPE_CHECKING:
    from gpukmeans.sources.memory import MemorySource


class Picked(NamedTuple):
    """A few rows and what is known of them, on the host."""

    rows: np.ndarray
    weights: np.ndarray
    labels: np.ndarray


Score: TypeAlias = Callable[[Backend, int, Array, Array], Array]
"""A non-negative number for each row of a slab, from the index of the first row, the distances to
their centres and their labels. It may be pickled, and called for the slabs in any order."""


class Whole(NamedTuple):
    """What some rows must know of all, for their sums and masses to be those of one array."""

    n_rows: int
    value_range: ValueRange
    limb_split: LimbSplit
    mean_weight: float


class LloydState(Protocol):
    """A batch of Lloyd runs over all rows. Centres are those of the run's last step."""

    def step(self, centres: Array, active: Array) -> Step: ...

    def labels(self, run: int) -> Array: ...

    def inertia(self, run: int, centres: Array) -> float: ...

    def errors(self, run: int, centres: Array) -> np.ndarray:
        """Each cluster's share of the inertia, rounded alike on every backend."""

    def top_rows(self, run: int, centres: Array, count: int, score: Score) -> Picked:
        """At most `count` rows of positive weight and score: best first, then earliest first."""


class Source(Protocol):
    backend: Backend
    n_rows: int
    n_features: int
    is_float32: bool
    """Whether the rows are floats of at most 32 bits, so that centres must be float32."""
    row_cells: int
    value_range: ValueRange

    def in_memory(self) -> "MemorySource":
        """All rows as one array. Meant for when they are few."""

    def take(self, indices: np.ndarray) -> Array:
        """Those rows as float64, on the backend's device."""

    def subset(self, indices: np.ndarray, weights: np.ndarray) -> "MemorySource":
        """Those rows, in memory, with weights in the given proportions."""

    def draw(
        self, size: int, rng: np.random.Generator, rough_fit: "RoughFit | None" = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """About `size` distinct row indices, and weights that let them stand for all rows."""

    def moments(self, anchor: Array, reach: float) -> Array: ...

    def start_lloyd(self, centres: Array) -> LloydState: ...


class RoughFit(NamedTuple):
    """A rough clustering, by which a sample favours the rows that it fits badly."""

    centres: Array
    mean_distance: float
