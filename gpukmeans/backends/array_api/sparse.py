"""SciPy sparse rows, made dense a slab at a time."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.array_api.block import ArrayApiBlock
from gpukmeans.backends.exact import ValueRange, coarsen
from gpukmeans.backends.protocol import MOVE_MARGIN


def as_floats(X: Any, has_repeats: bool) -> Any:
    """A CSR matrix of float32 or float64 values, each in a cell of its own. X is never changed."""
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if has_repeats or X.dtype != dtype:
        arrays = X.data.astype(dtype), X.indices, X.indptr
        X = type(X)(arrays, shape=X.shape, copy=has_repeats)
    if has_repeats:
        X.sum_duplicates()
    return X


def move_gain(weight: float, own: float, other: float, old_mass: float, new_mass: float) -> float:
    """The inertia saved if a row moves and both means follow; 0 unless clearly positive."""
    left, joined = old_mass - weight, new_mass + weight
    leaving, joining = own * old_mass * joined, other * new_mass * left
    if joining < (1 - MOVE_MARGIN) * leaving and left > MOVE_MARGIN * old_mass:
        return weight * ((leaving - joining) / (left * joined))
    return 0.0


class ArrayApiSparseBlock(ArrayApiBlock):
    def __init__(self, backend: Any, X: Any, weights: ndarray | None) -> None:
        super().__init__(backend, self._checked(X.tocsr()), weights)

    def _checked(self, X: Any) -> Any:
        if X.nnz and not 0 <= X.indices[: X.nnz].min() <= X.indices[: X.nnz].max() < X.shape[1]:
            raise ValueError(f"The sparse matrix has indices outside its shape {X.shape}.")
        return as_floats(X, not X.has_canonical_format)

    def read(self, rows: slice) -> ndarray:
        return self.X[rows].toarray().astype(np.float64, copy=False)

    def take(self, indices: ndarray) -> ndarray:
        return self.X[indices].toarray()

    def value_range(self) -> ValueRange:
        values = self.X.data[: self.X.nnz, None]
        return self.backend.open(values, None).value_range() if len(values) else ValueRange(0, 1.0)

    def scaled(self, factors: ndarray, axis: int, is_float32: bool) -> Any:
        X = self.X
        each = factors[X.indices] if axis else np.repeat(factors, np.diff(X.indptr))
        each *= X.data
        values = each.astype(np.float32) if is_float32 else each
        return type(X)((values, X.indices, X.indptr), shape=X.shape)

    def labels_and_distances(self, centres: ndarray) -> tuple[ndarray, ndarray]:
        labels = self.assign(centres)
        return labels, self.distances(centres, labels, slice(0, self.n_rows))

    def add_to(self, centres: ndarray, labels: ndarray, factors: ndarray) -> None:
        cells = self.X.tocoo()
        np.add.at(centres, (labels[cells.row], cells.col), factors[cells.row] * cells.data)

    def hartigan(
        self, rows: ndarray, start: ndarray, max_iter: int, tol: float
    ) -> tuple[ndarray, ndarray, ndarray]:
        weights = self.weigh(np.ones(len(rows)), rows)
        scale, k, labels = weights.max(), len(start), np.full(len(rows), -1)
        weights, unit = weights / scale, np.mean(weights / scale)
        sums, masses = unit * start, np.full(k, unit)
        for number in range(max_iter + 1):
            saved, errors = 0.0, np.zeros(k)
            for at, (weight, old) in enumerate(zip(weights, labels, strict=True)):
                x = self.take(rows[at : at + 1])[0].astype(np.float64)
                distances = np.sum((x - sums / masses[:, None]) ** 2, axis=1)
                costs = np.where(
                    np.arange(k) == old, np.inf, distances * masses / (masses + weight)
                )
                new = int(np.argmin(coarsen(np.minimum(costs, 1e290))))
                if old >= 0:
                    gain = move_gain(
                        weight, distances[old], distances[new], masses[old], masses[new]
                    )
                    saved, new = saved + gain, new if gain else old
                for cluster, sign in ((old, -1), (new, 1))[int(old < 0) :] if new != old else ():
                    sums[cluster] += sign * weight * x
                    masses[cluster] += sign * weight
                labels[at] = new
                errors[new] += weight * distances[new]
            if number and saved <= tol * errors.sum():
                break
        masses = np.bincount(labels, weights, k)[:, None]
        means = (sums - unit * start) / np.maximum(masses, MOVE_MARGIN * unit)
        return np.where(masses > MOVE_MARGIN * unit, means, start), labels, errors * scale
