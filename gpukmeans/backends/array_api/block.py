"""Dense rows in any array API library."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukmeans.arrays import Array, slabs
from gpukmeans.backends.array_api import cluster_sums, shortlists
from gpukmeans.backends.exact import LimbSplit, ValueRange, folded_sum, lane_sum
from gpukmeans.backends.protocol import TIE, BlockState, Memberships, Step

if TYPE_CHECKING:
    from gpukmeans.backends.array_api.backend import ArrayApiBackend


class ArrayApiBlock:
    def __init__(self, backend: "ArrayApiBackend", X: Array, weights: Array | None) -> None:
        self.backend = backend
        self.xp = backend.xp
        self.X = X
        self.weights = weights
        self.n_rows, self.n_features = X.shape

    def slabs(self, cells_per_row: int) -> Any:
        return slabs(self.n_rows, self.backend.slab_cells // cells_per_row)

    def read(self, rows: slice) -> Array:
        return self.xp.astype(self.X[rows, :], self.xp.float64)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype=dtype, device=self.backend.device)

    def weigh(self, values: Array, rows: slice | Array) -> Array:
        """`values`, whose last axis runs over `rows`, times those rows' weights."""
        return values if self.weights is None else values * self.weights[rows]

    def value_range(self) -> ValueRange:
        xp = self.xp
        found = []
        for rows in self.slabs(self.n_features):
            sizes = xp.abs(self.read(rows))
            found.append(xp.stack([xp.max(sizes), xp.min(xp.where(sizes > 0, sizes, math.inf))]))
        largest, smallest = self.backend.to_host(xp.stack(found)).T
        if not xp.isdtype(self.X.dtype, "real floating"):
            return ValueRange(float(largest.max()), 1.0)
        eps = float(xp.finfo(self.X.dtype).eps)
        return ValueRange.of_floats(float(largest.max()), float(smallest.min()), eps)

    def assume(self, value_range: ValueRange) -> None:
        pass

    def take(self, indices: Array) -> Array:
        return self.X[indices] if self.xp is np else self.xp.take(self.X, indices, axis=0)

    def moments(self, anchor: Array, reach: float) -> Array:
        xp = self.xp
        total = 0.0
        for rows in self.slabs(self.n_features + 2):
            offsets = (self.read(rows) - anchor).T
            distances = xp.sum(offsets**2, axis=0, keepdims=True)
            terms = xp.concat([offsets, distances, xp.ones_like(distances)])
            total += xp.sum(self.weigh(xp.where(distances <= reach, terms, 0.0), rows), axis=1)
        return total

    def squared_lengths(self) -> Array:
        parts = (self.read(rows) for rows in self.slabs(2 * self.n_features))
        return self.xp.concat([folded_sum(self.xp, x * x) for x in parts])

    def scaled(self, factors: Array, axis: int, is_float32: bool) -> Array | None:
        return None

    def assign(self, centres: Array) -> Array:
        """A matrix product proposes each label; rows inside its error bound are decided again."""
        xp = self.xp
        k = centres.shape[0]
        origin = xp.sort(centres, axis=0)[k // 2, :]
        centred = centres - origin
        norms = xp.sum(centred**2, axis=1)
        # A score is off by less than error * (|row|^2 + |centre|^2), measured from the origin.
        error = 8 * (self.n_features + 4) * 2.0**-53
        labels = self.empty((self.n_rows,), xp.int32)
        for rows in self.slabs(max(k, self.n_features)):
            x = self.read(rows)
            offsets = x - origin
            floors = offsets @ (-2 * centred).T + (1 - error) * norms
            best = xp.argmin(floors, axis=1)
            slack = 2 * error * (xp.sum(offsets**2, axis=1) + xp.take(norms, best)) + 1e-300
            ceiling = xp.min(floors, axis=1) + slack
            unsure = xp.count_nonzero(floors <= ceiling[:, None], axis=1) > 1
            if xp.any(unsure):
                best[unsure] = xp.argmin(self._deciding_distances(x[unsure], centres), axis=1)
            labels[rows] = xp.astype(best, xp.int32)
        return labels

    def _deciding_distances(self, x: Array, centres: Array) -> Array:
        total = 0.0
        for feature in range(self.n_features):
            difference = x[:, feature, None] - centres[:, feature]
            total += difference * difference
        return total

    def distances(self, centres: Array, labels: Array, rows: slice) -> Array:
        xp = self.xp
        result = self.empty(labels.shape, xp.float64)
        for part in slabs(labels.shape[0], self.backend.slab_cells // self.n_features):
            x = self.read(slice(rows.start + part.start, rows.start + part.stop))
            result[part] = lane_sum(xp, (x - xp.take(centres, labels[part], axis=0)) ** 2)
        return result

    def to_points(self, points: Array, rows: slice) -> Array:
        """(points, rows) squared distances."""
        return self.xp.sum((self.read(rows) - points[:, None, :]) ** 2, axis=2)

    def pairwise(self, centres: Array, dtype: Any) -> Array:
        xp = self.xp
        k = centres.shape[0]
        result = self.empty((self.n_rows, k), dtype)
        for some in slabs(k, self.backend.slab_cells // self.n_features):
            for rows in self.slabs((some.stop - some.start) * self.n_features):
                distances = self.to_points(centres[some, :], rows)
                result[rows, some] = xp.astype(xp.sqrt(distances), dtype).T
        return result

    nearest_centres = shortlists.nearest_centres
    descend = shortlists.descend

    def cluster_moments(self, labels: Array, anchors: Array, shifts: Array) -> Array:
        return cluster_sums.cluster_moments(self, labels, anchors, shifts)

    def distance_sums(self, members: Memberships, rows: slice) -> Array:
        def take(indices: np.ndarray) -> Array:
            return self.backend.asarray(self.take(self.backend.asarray(indices)), self.xp.float64)

        def between(some: Array, others: np.ndarray) -> Array:
            return self.between(some, take(others))

        return cluster_sums.distance_sums(
            self.backend, members, rows, self.n_features, take, between
        )

    def between(self, some: Array, others: Array) -> Array:
        """(others, some) distances between float64 rows, not squared."""
        return cluster_sums.euclidean(self.xp, some, others)

    def start_lloyd(self, limb_split: LimbSplit, centres: Array) -> BlockState:
        return ArrayApiBlockState(self, limb_split, centres)

    def plusplus(self, first: Array, uniforms: Array) -> Array:
        xp, potentials, chosen = self.xp, self.potentials(first), [first]
        for step in range(uniforms.shape[0]):
            totals = potentials.try_rows(potentials.draw(uniforms[step, ...]))
            worse = totals > xp.min(totals, axis=1, keepdims=True) * (1 + TIE)
            chosen.append(potentials.choose(xp.argmin(xp.astype(worse, xp.int8), axis=1)))
        return xp.stack(chosen, axis=1)

    def potentials(self, first: Array) -> Any:
        return ArrayApiPotentials(self, first)


class ArrayApiBlockState:
    """Assigns every row at every step, and moves only the rows that changed between the sums."""

    def __init__(self, block: ArrayApiBlock, limb_split: LimbSplit, centres: Array) -> None:
        xp, device = block.xp, block.backend.device
        runs, k, d = centres.shape
        self._block = block
        self._limb_split = limb_split
        self._sums = xp.zeros(
            (runs, len(limb_split.rounders), k, d + 1), dtype=xp.float64, device=device
        )
        self.labels = xp.full((runs, block.n_rows), -1, dtype=xp.int32, device=device)

    def step(self, centres: Array, active: Array) -> Step:
        block = self._block
        gain = block.xp.zeros_like(centres[:, 0, 0])
        for run in np.flatnonzero(block.backend.to_host(active)).tolist():
            labels = block.assign(centres[run, ...])
            for rows in block.slabs(2 * (block.n_features + 1)):
                gain[run] += self._move(run, rows, labels[rows], centres[run, ...])
            self.labels[run, :] = labels
        return Step(self._sums, gain)

    def _move(self, run: int, rows: slice, labels: Array, centres: Array) -> Array:
        """Move the changed rows between the sums, and return the inertia that this saves."""
        block, xp = self._block, self._block.xp
        changed = labels != self.labels[run, rows]
        old, new = self.labels[run, rows][changed], labels[changed]
        if not new.shape[0]:
            return 0.0
        x = xp.astype(block.take(xp.nonzero(changed)[0] + rows.start), xp.float64)
        weights = xp.ones_like(x[:, 0]) if block.weights is None else block.weights[rows][changed]
        self._limb_split.move(xp, self._sums[run, ...], x, weights, old, new)
        before = xp.take(centres, xp.where(old < 0, new, old), axis=0)
        after = xp.take(centres, new, axis=0)
        return xp.sum(weights[:, None] * ((x - before) ** 2 - (x - after) ** 2))


class ArrayApiPotentials:
    """For a batch of k-means++ runs, each row's weight * distance to its nearest chosen row."""

    def __init__(self, block: ArrayApiBlock, first: Array) -> None:
        self._block = block
        self._current = self._to_rows(first[:, None])

    def _to_rows(self, indices: Array) -> Array:
        """(runs, trials, n) weighted distances to the rows at `indices`."""
        block, xp = self._block, self._block.xp
        points = xp.astype(block.take(xp.reshape(indices, (-1,))), xp.float64)
        parts = [
            block.weigh(block.to_points(points, rows), rows)
            for rows in block.slabs(points.shape[0] * block.n_features)
        ]
        return xp.reshape(xp.concat(parts, axis=1), (*indices.shape, -1))

    def draw(self, uniforms: Array) -> Array:
        xp = self._block.xp
        running = xp.cumulative_sum(self._current, axis=2)
        beyond = running > uniforms[..., None] * running[..., -1:]
        return xp.argmax(xp.astype(beyond, xp.int8), axis=2)

    def try_rows(self, candidates: Array) -> Array:
        self._candidates = candidates
        self._tried = self._block.xp.minimum(self._current, self._to_rows(candidates))
        return self._block.xp.sum(self._tried, axis=2)

    def choose(self, trial: Array) -> Array:
        xp = self._block.xp
        self._current = xp.take_along_axis(self._tried, trial[:, None, None], axis=1)
        return xp.take_along_axis(self._candidates, trial[:, None], axis=1)[:, 0]
