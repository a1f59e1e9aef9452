"""Rows set against a fitted model, in that variant's own measure of distance.

A row's *cost* is what the variant minimises: the squared distance for the Euclidean variants and in
a kernel's feature space, and otherwise the Manhattan or cosine distance itself.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms.kernel import kernel_distances
from gpukmeans.algorithms.medians import ManhattanSource
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.spherical import directions, inverse_lengths
from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.scaling import scaled_slabs


def open_rows(algorithm: str, backend: Backend, X: Array, weights: Any = None) -> MemorySource:
    if algorithm in ("kmedians", "kernel") and is_sparse(X):
        raise TypeError(f"Sparse data was passed, but the {algorithm} algorithm needs dense rows.")
    return (ManhattanSource if algorithm == "kmedians" else MemorySource)(backend, X, weights)


class _Slab(NamedTuple):
    """What can be asked about some consecutive rows."""

    rows: slice
    labels: Callable[[], Array]
    costs: Callable[[Array], Array]
    table: Callable[[Any], Array]


class Measured:
    """Results are on the backend of the source, which `open_rows` made."""

    def __init__(self, model: Model, source: MemorySource) -> None:
        self._model, self.source = model, source
        self._xp = source.backend.xp

    def labels(self) -> Array:
        return self._join([slab.labels() for slab in self._slabs()])

    def labels_and_costs(self) -> tuple[Array, Array]:
        parts = [(labels := slab.labels(), slab.costs(labels)) for slab in self._slabs()]
        return self._join([part[0] for part in parts]), self._join([part[1] for part in parts])

    def labels_and_distances(self) -> tuple[Array, Array]:
        labels, costs = self.labels_and_costs()
        is_squared = self._model.algorithm not in ("kmedians", "spherical")
        return labels, self._xp.sqrt(costs) if is_squared else costs

    def labels_and_inertia(self) -> tuple[Array, float]:
        labels, costs = self.labels_and_costs()
        if self.source.weights is not None:
            costs *= self.source.weights
        return labels, float(self.source.backend.to_host(self._xp.sum(costs)))

    def table(self) -> Array:
        """(n, k) distances."""
        source, result = self.source, None
        for slab in self._slabs():
            part = slab.table(source.dtype)
            if part.shape[0] == source.n_rows:
                return part
            if result is None:
                shape = source.n_rows, part.shape[1]
                result = self._xp.empty(shape, dtype=source.dtype, device=source.backend.device)
            result[slab.rows, :] = part
        return result

    def _join(self, parts: list[Array]) -> Array:
        return parts[0] if len(parts) == 1 else self._xp.concat(parts)

    def _slabs(self) -> Iterator[_Slab]:
        model, source, backend = self._model, self.source, self.source.backend
        if model.kernel_centres:
            for rows, squares in kernel_distances(source, model.kernel_centres):
                yield _tabulated(self._xp, rows, squares)
            return
        centres = backend.asarray(model.centres, self._xp.float64)
        if model.algorithm == "spherical":
            factors = inverse_lengths(source)
            centres = backend.asarray(directions(backend.to_host(centres)))
            for rows, x in scaled_slabs(source, factors, 0):
                slab = _direct(MemorySource(backend, x), centres, rows)
                yield _as_cosine(self._xp, slab, factors[rows] == 0)
        elif model.feature_weights is not None:
            factors = backend.asarray(np.sqrt(model.feature_weights))
            for rows, x in scaled_slabs(source, factors, 1):
                yield _direct(MemorySource(backend, x), centres * factors, rows)
        else:
            yield _direct(source, centres, slice(0, source.n_rows))


def _direct(part: MemorySource, centres: Array, rows: slice) -> _Slab:
    return _Slab(
        rows,
        lambda: part.block.assign(centres),
        lambda labels: part.block.distances(centres, labels, slice(0, part.n_rows)),
        lambda dtype: part.block.pairwise(centres, dtype),
    )


def _as_cosine(xp: Any, unit: _Slab, is_zero: Array) -> _Slab:
    """A row of zeros is at distance 1 from every centre, so the first wins."""
    return _Slab(
        unit.rows,
        lambda: xp.where(is_zero, 0, unit.labels()),
        lambda labels: xp.where(is_zero, 1.0, unit.costs(labels) / 2),
        lambda dtype: xp.where(is_zero[:, None], 1.0, unit.table(dtype) ** 2 / 2),
    )


def _tabulated(xp: Any, rows: slice, squares: Array) -> _Slab:
    return _Slab(
        rows,
        lambda: xp.astype(xp.argmin(squares, axis=1), xp.int32),
        lambda _: xp.min(squares, axis=1),
        lambda dtype: xp.astype(xp.sqrt(squares), dtype),
    )
