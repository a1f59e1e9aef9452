"""K-means with a weight for each feature: plain k-means on columns times their weights' roots."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.algorithms.fit import Clustering
from gpukmeans.algorithms.fitted import Fitted, labelled
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import Objective, Slab
from gpukmeans.arrays import Array, least, slabs, to_host
from gpukmeans.backends.protocol import Shortlists
from gpukmeans.sources.checks import LARGEST_WEIGHT, SMALLEST_WEIGHT_SCALE
from gpukmeans.sources.groups import cluster_means
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.scaling import scaled_rows, scaled_slabs


def check_feature_weights(given: Any, n_features: int) -> np.ndarray:
    weights = np.array(to_host(given), np.float64)
    if weights.shape != (n_features,):
        raise ValueError(f"feature_weights has shape {weights.shape}, not {(n_features,)}.")
    for column in np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))[:1]:
        raise ValueError(f"feature_weights contains {weights[column]} at column {column}.")
    if weights.max() < SMALLEST_WEIGHT_SCALE:
        raise ValueError("feature_weights is all zero.")
    return weights


_DOUBTFUL = 1e-10
"""A distance that scaling may have changed by more than this share is measured again."""
_SLAB_CELLS = 1 << 20


class Weighted(Objective):
    has_exact_view = False

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights
        self._factors = np.sqrt(weights / weights.max())  # at most 1, so no float32 overflows

    def view(self, source: MemorySource) -> MemorySource:
        rows = scaled_rows(source, source.backend.asarray(self._factors), 1)
        return MemorySource(source.backend, rows, source.weights)

    def to_view(self, centres: np.ndarray) -> np.ndarray:
        return centres * self._factors

    def from_view(self, centres: np.ndarray) -> np.ndarray:
        return centres / np.where(self._factors > 0, self._factors, 1.0)

    def measure(self, model: Model, source: MemorySource) -> Iterator[tuple[slice, Slab]]:
        backend, centres = source.backend, to_host(model.centres).astype(np.float64)
        for rows, x in scaled_slabs(source, backend.asarray(np.sqrt(self.weights)), 1):
            yield (
                rows,
                _WeightedSlab(MemorySource(backend, x), centres, self.weights, source, rows.start),
            )

    def finish(self, source: MemorySource, found: Clustering) -> Fitted:
        """Means of the rows themselves: scaled ones are rounded, and lack weightless columns."""
        unscaled = self.from_view(source.backend.to_host(found.centres))
        model = Model("kmeans", cluster_means(source, found.labels, unscaled), self.weights)
        result = labelled(self, model, source, len(found.history))
        history = np.append(found.history[:-1] * self.weights.max(), result.inertia)
        return result._replace(history=history)


class _WeightedSlab(Slab):
    """Scaling rounds, so scaled rows are only a filter. The rows that it leaves in doubt are
    measured by weight * difference^2 on the host."""

    def __init__(
        self,
        scaled: MemorySource,
        centres: np.ndarray,
        weights: np.ndarray,
        whole: MemorySource,
        first_row: int,
    ) -> None:
        points = centres * np.sqrt(weights)
        super().__init__(scaled, scaled.backend.asarray(points))
        self._given, self._whole, self._first_row = (centres, weights), whole, first_row
        self._lengths = scaled.backend.asarray(np.sqrt(np.einsum("kd,kd->k", points, points)))

    def labels(self) -> Array:
        labels, squares = self.nearest(1)
        self._costs = squares[:, 0]
        return labels[:, 0]

    def costs(self, labels: Array) -> Array:
        return self._costs

    def nearest(self, count: int) -> list[Array]:
        xp, n, device = self.xp, self.source.n_rows, self.source.backend.device
        labels, squares = (
            xp.empty((n, count), dtype=it, device=device) for it in (xp.int32, xp.float64)
        )
        for rows in slabs(n, _SLAB_CELLS // 8 // count):
            labels[rows, :], squares[rows, :] = self._nearest_to(rows, count)
        return [labels, squares]

    def _nearest_to(self, rows: slice, count: int) -> tuple[Array, Array]:
        xp, (k, d), indices = self.xp, self.centres.shape, np.arange(rows.start, rows.stop)
        everyone = indices, np.zeros(len(indices), np.int32), np.arange(k, dtype=np.int32)[None]
        lists = Shortlists(*map(self.source.backend.asarray, everyone))
        labels, squares = self.source.block.nearest_centres(self.centres, min(count + 1, k), lists)
        distances = xp.sqrt(squares)
        # Errors grow with a vector's length, which is at most the first centre's plus distances.
        lengths = xp.take(self._lengths, labels[:, 0])
        errors = 2.0**-48 * (lengths + distances[:, -1] * (4 + d))
        is_close = xp.any(distances[:, 1:] - distances[:, :-1] <= errors[:, None], axis=1)
        is_doubtful = is_close | (2.0**-48 * lengths > _DOUBTFUL * distances[:, 0])
        labels, squares = (xp.asarray(it[:, :count], copy=True) for it in (labels, squares))
        if found := [
            least(np, table, count) for table in self._exactly(indices[to_host(is_doubtful)])
        ]:
            for result, parts in zip((labels, squares), zip(*found, strict=True), strict=True):
                result[is_doubtful] = self.source.backend.asarray(np.concatenate(parts))
        return labels, squares

    def table(self, dtype: Any) -> Array:
        xp, table = self.xp, super().table(dtype)
        floors = xp.astype(2.0**-48 / _DOUBTFUL * self._lengths, dtype)
        if xp.min(table) >= xp.max(floors):
            return table
        is_doubtful = xp.any(table < floors, axis=1)
        if found := [
            np.sqrt(squares) for squares in self._exactly(np.flatnonzero(to_host(is_doubtful)))
        ]:
            table[is_doubtful] = self.source.backend.asarray(np.concatenate(found), dtype)
        return table

    def _exactly(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Those rows' squared distances to every centre, a few rows at a time."""
        centres, weights = self._given
        for some in slabs(len(rows), _SLAB_CELLS // max(centres.shape)):
            from scipy.spatial.distance import cdist  # slow to import, and seldom needed

            x = to_host(self._whole.take(rows[some] + self._first_row))
            yield cdist(x, centres, "sqeuclidean", w=weights)
