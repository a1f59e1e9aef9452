"""Spherical k-means: Lloyd's algorithm on directions.

Between unit vectors the squared distance is twice the cosine distance, so the Euclidean
assignment serves. Only the update differs: a cluster's sum is divided by its length.

Dhillon and Modha, "Concept decompositions for large sparse text data using clustering", 2001.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import Objective, Slab
from gpukmeans.arrays import Array, slabs, to_host
from gpukmeans.backends.protocol import Backend, UpdateRule
from gpukmeans.backends.select import select_backend
from gpukmeans.backends.tasks import for_each
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.protocol import Source
from gpukmeans.sources.scaling import inverse_lengths, scaled_slabs, unit_rows


class NoDirectionError(ValueError):
    """There is nothing to learn from these rows."""


def directions(centres: np.ndarray) -> np.ndarray:
    """Unit vectors. A centre of zeros has no direction, and is given the first axis."""
    largest = np.abs(centres).max(axis=1, keepdims=True)
    result = centres / np.where(largest > 0, largest, 1.0)
    result[largest[:, 0] == 0, 0] = 1.0
    return result / np.sqrt(np.einsum("kd,kd->k", result, result))[:, None]


class Spherical(Objective):
    is_squared = has_means = has_exact_view = False

    def view(self, source: MemorySource) -> MemorySource:
        rows, weights = unit_rows(source)
        if weights is not None and not source.backend.xp.any(weights > 0):
            raise NoDirectionError(
                "Every row of X that has weight is zero, and so has no direction."
            )
        return MemorySource(source.backend, rows, weights)

    def to_view(self, centres: np.ndarray) -> np.ndarray:
        return directions(centres)

    from_view = to_view

    def update_rule(self, source: Source) -> UpdateRule:
        return UpdateRule("direction", source.is_float32)

    def running_centres(self, means: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
        return directions(means), counts * np.sqrt(np.einsum("kd,kd->k", means, means))

    def predict_unchecked(self, backend: Backend, X: Array, model: Model) -> Array | None:
        return backend.clear_labels(X, model.centres, True)

    def measure(self, model: Model, source: MemorySource) -> Iterator[tuple[slice, Slab]]:
        backend, factors = source.backend, inverse_lengths(source)
        centres = backend.asarray(directions(to_host(model.centres).astype(np.float64)))
        for rows, x in scaled_slabs(source, factors, 0):
            yield rows, _CosineSlab(MemorySource(backend, x), centres, factors[rows] == 0)


class _CosineSlab(Slab):
    """Unit rows. A row of zeros is at distance 1 from every centre, so the first wins."""

    def __init__(self, source: MemorySource, centres: Array, is_zero: Array) -> None:
        super().__init__(source, centres)
        self._is_zero = is_zero

    def labels(self) -> Array:
        return self.xp.where(self._is_zero, 0, super().labels())

    def costs(self, labels: Array) -> Array:
        return self.xp.where(self._is_zero, 1.0, super().costs(labels) / 2)

    def nearest(self, count: int) -> list[Array]:
        xp, (labels, squares) = self.xp, super().nearest(count)
        in_order = xp.arange(count, dtype=xp.int32, device=self.source.backend.device)
        is_zero = self._is_zero[:, None]
        return [xp.where(is_zero, in_order, labels), xp.where(is_zero, 1.0, squares / 2)]

    def table(self, dtype: Any) -> Array:
        table = super().table(dtype)

        def convert(rows: slice) -> None:
            part = table[rows, :]
            table[rows, :] = self.xp.where(self._is_zero[rows, None], 1.0, part * part / 2)

        (n, k), backend = table.shape, self.source.backend
        for_each(backend, convert, slabs(n, backend.slab_cells // 16 // k), 2 * n * k)
        return table


SPHERICAL = Spherical()


def unit_chunk(X: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """`Spherical.view` for some rows of many, as plain arrays on the host."""
    source = MemorySource(select_backend("cpu", X, 0), X, None)
    factors = inverse_lengths(source)
    if not factors.all():
        weights = (factors > 0) * (1.0 if weights is None else weights)
    rows = np.empty(X.shape, source.dtype)
    return np.multiply(
        X, factors[:, None], out=rows, dtype=np.float64, casting="same_kind"
    ), weights
