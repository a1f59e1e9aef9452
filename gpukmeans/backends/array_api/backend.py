"""The generic backend's side of the seam."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np

from gpukmeans import arrays
from gpukmeans.arrays import Array
from gpukmeans.backends.array_api.block import ArrayApiBlock
from gpukmeans.backends.array_api.color import ArrayApiColorKernels
from gpukmeans.backends.array_api.cuts import best_cuts
from gpukmeans.backends.array_api.manhattan import ArrayApiManhattanBlock
from gpukmeans.backends.array_api.masses import ArrayApiMasses
from gpukmeans.backends.array_api.sparse import ArrayApiSparseBlock
from gpukmeans.backends.array_api.updates import ArrayApiUpdates
from gpukmeans.backends.array_api.ward import ward
from gpukmeans.backends.color.protocol import ColorKernels
from gpukmeans.backends.protocol import (
    MEAN_NOISE,
    Block,
    Masses,
    MassRule,
    Means,
    SparseBlock,
    UpdateRule,
    Updates,
)
from gpukmeans.backends.transport import balance


class ArrayApiBackend:
    name = "array-api"
    looks_ahead = False
    batch_rows = 1 << 20
    slab_cells = 1 << 19

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device

    def __deepcopy__(self, memo: Any) -> Self:
        """Clones of an estimator share its backend."""
        return self

    @property
    def color(self) -> ColorKernels:
        return ArrayApiColorKernels(self)

    def activate(self) -> AbstractContextManager[Any]:
        # A CuPy device is a context that makes itself current.
        return self.device if hasattr(self.device, "use") else nullcontext()

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        array = arrays.like(array, self.xp.empty(0, device=self.device))
        return array if dtype is None else self.xp.astype(array, dtype, copy=False)

    def to_host(self, array: Array) -> np.ndarray:
        return arrays.to_host(array)

    def free_bytes(self) -> float:
        return np.inf

    def open(self, X: Array, weights: Array | None) -> Block:
        return ArrayApiBlock(self, self.asarray(X), weights)

    def open_sparse(self, X: Any, weights: Array | None) -> SparseBlock:
        return ArrayApiSparseBlock(self, X, weights)

    def open_manhattan(self, X: Array, weights: Array | None) -> Block:
        return ArrayApiManhattanBlock(self, self.open(X, weights), X.shape)

    def balance(
        self, candidates: Array, costs: Array, others: Array, prices: Array, least: int, most: int
    ) -> Array:
        return balance(candidates, costs, others, prices, least, most)

    def clear_labels(self, X: Array, centres: Array, by_cosine: bool) -> Array | None:
        return None

    def total(self, values: Array, weights: Array | None = None) -> float:
        return float(self.to_host(self.xp.sum(values if weights is None else values * weights)))

    def masses(self, distances: Array | None, weights: Array | None, rule: MassRule) -> Masses:
        return ArrayApiMasses(self, distances, weights, rule)

    ward = staticmethod(ward)
    best_cuts = staticmethod(best_cuts)

    def start_updates(self, centres: Array, rule: UpdateRule) -> Updates:
        return ArrayApiUpdates(self, centres, rule)

    def means(self, sums: Array, centres: Array, is_float32: bool) -> Means:
        xp = self.xp
        totals = sums[:, 0, ...]
        for limb in range(1, sums.shape[1]):
            totals = totals + sums[:, limb, ...]
        weights = totals[..., -1:]
        empty = weights == 0
        means = xp.where(empty, centres, totals[..., :-1] / xp.where(empty, 1.0, weights))
        means = xp.where(xp.abs(means - centres) <= MEAN_NOISE * xp.abs(centres), centres, means)
        moved = xp.astype(xp.astype(means, xp.float32), xp.float64) if is_float32 else means
        return Means(
            centres=moved,
            weights=weights[..., 0],
            has_empty=xp.any(empty, axis=(1, 2)),
            shift=xp.sum((moved - centres) ** 2, axis=(1, 2)),
            gain=xp.sum(weights * ((centres - means) ** 2 - (moved - means) ** 2), axis=(1, 2)),
        )
