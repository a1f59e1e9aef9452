"""What a variant minimises: a distance, and the centre update that goes with it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.algorithms.model import Model
from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend, UpdateRule
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source


class Slab:
    """Some consecutive rows, set against float64 centres. Results are on the rows' backend.

    A row's *cost* is its term in the inertia, before weights.
    """

    def __init__(self, source: MemorySource, centres: Array) -> None:
        self.source, self.centres, self.xp = source, centres, source.backend.xp

    def labels(self) -> Array:
        return self.source.block.assign(self.centres)

    def costs(self, labels: Array) -> Array:
        return self.source.block.distances(self.centres, labels, slice(0, self.source.n_rows))

    def nearest(self, count: int) -> list[Array]:
        """(rows, count) labels and costs, the nearest first."""
        return [*self.source.block.nearest_centres(self.centres, count)]

    def table(self, dtype: Any) -> Array:
        """(rows, k) distances."""
        return self.source.block.pairwise(self.centres, dtype)


class Objective:
    """That of k-means: squared Euclidean distances, and means. A variant overrides what differs.

    The loop runs on a *view* of the caller's rows, whose own distances are the objective's.
    """

    takes_sparse = True
    labels_are_nearest = True
    is_squared = True
    """Whether a row's cost is the square of its distance, and not the distance itself."""
    has_means = True
    """Whether centres are plain means of the view's rows."""
    has_exact_view = True
    """Whether the loop's labels and inertia hold for the caller's rows, with no further pass."""

    def view(self, source: MemorySource) -> MemorySource:
        return source

    def to_view(self, centres: np.ndarray) -> np.ndarray:
        """The caller's (k, d) centres as the loop takes them."""
        return centres

    def from_view(self, centres: np.ndarray) -> np.ndarray:
        """The loop's (k, d) centres as a model keeps them."""
        return centres

    def update_rule(self, source: Source) -> UpdateRule:
        """Where centres go after a step over all rows, in memory or not."""
        return UpdateRule("mean", source.is_float32)

    def running_centres(self, means: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
        """A stream's centres, and counts by which they give the same sums as its running means."""
        return means, counts

    def predict_unchecked(self, backend: Backend, X: Array, model: Model) -> Array | None:
        """The labels of unchecked rows, if the backend can be sure of them without the checks."""
        return backend.clear_labels(X, model.centres, False) if type(self) is Objective else None

    def measure(self, model: Model, source: MemorySource) -> Iterator[tuple[slice, Slab]]:
        """The caller's rows, set against a fitted model."""
        centres = source.backend.asarray(model.centres, source.backend.xp.float64)
        yield slice(0, source.n_rows), Slab(self.view(source), centres)


KMEANS = Objective()
