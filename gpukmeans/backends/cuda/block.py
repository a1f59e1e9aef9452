"""A block of rows on a GPU. What has no trusted kernel falls through to the generic code."""

from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from gpukmeans.arrays import Array, padded
from gpukmeans.backends.array_api import ArrayApiBlock
from gpukmeans.backends.cuda import pairs, search, seeding, tensor
from gpukmeans.backends.cuda.frame import Frame, FramedRows, stripe
from gpukmeans.backends.cuda.gpu import THREADS, Kernel, Launch, blocks_for, lanes_for
from gpukmeans.backends.cuda.out_of_memory import retry_on_out_of_memory
from gpukmeans.backends.cuda.search import (
    NARROW_SHAPES,
    Labelling,
    NarrowSearch,
    Search,
    TiledSearch,
)
from gpukmeans.backends.cuda.shortlists import Lists, descend, nearest_centres
from gpukmeans.backends.cuda.state import CudaBlockState
from gpukmeans.backends.cuda.store import RowStore
from gpukmeans.backends.cuda.tensor import HalfRows, TensorSearch
from gpukmeans.backends.exact import LimbSplit, ValueRange
from gpukmeans.backends.protocol import BlockState, Descent, Memberships, Neighbours, Shortlists
from gpukmeans.lazy import cached_property

if TYPE_CHECKING:
    from gpukmeans.backends.cuda.backend import CudaBackend

DISTANCES = Kernel("measure.cu", "distances")
GATHER = Kernel("measure.cu", "gather")
SCALE = Kernel("measure.cu", "scale")
SQUARED_LENGTHS = Kernel("measure.cu", "squared_lengths")
MOMENTS = Kernel("measure.cu", "moments")
ADD_PARTS = Kernel("measure.cu", "add_parts")

_FEWEST_SLAB_ROWS = 256


class CudaBlock(ArrayApiBlock):
    backend: "CudaBackend"

    def __init__(self, backend: "CudaBackend", X: Array, weights: Array | None) -> None:
        self.gpu = gpu = backend.gpu
        self.store = RowStore(gpu, X)
        super().__init__(backend, self.store, None if weights is None else gpu.dense(weights, "f8"))
        self._search: tuple[tuple[int, ...], Search] | None = None
        self._halves: HalfRows | None = None
        self._may_keep_halves = True
        self._slab_rows = min(self.n_rows, tensor.MOST_SLAB_ROWS)
        self.states: WeakSet[CudaBlockState] = WeakSet()
        self.blocks = backend.blocks
        self.blocks.add(self)

    @cached_property
    def frame(self) -> Frame:
        return Frame(self.gpu, self.store)

    def resident_rows(self) -> FramedRows:
        [(_, data)] = self.store.chunks()
        return self.frame.rows(data)

    def shrink(self) -> bool:
        """Give up some device memory, cheapest loss first. False if there is none to give."""
        self._search = None
        for state in self.states:
            state.launches = []
        if self._halves:
            self._halves, self._may_keep_halves = None, False
            return True
        could_halve = self._slab_rows > _FEWEST_SLAB_ROWS
        self._slab_rows = max(self._slab_rows // 2, min(self._slab_rows, _FEWEST_SLAB_ROWS))
        self._may_keep_halves = False
        return self.store.shrink() or could_halve

    @retry_on_out_of_memory
    def value_range(self) -> ValueRange:
        return self.frame.value_range if self.backend.trusts("measure") else super().value_range()

    @retry_on_out_of_memory
    def take(self, indices: Array) -> Array:
        gpu, store = self.gpu, self.store
        if not (store.is_resident and self.backend.trusts("measure")):
            return store.take(indices)
        data, indices = store.spread(), gpu.dense(indices, np.int64)
        taken = gpu.empty((len(indices), self.n_features), data.dtype)
        rows = FramedRows(data, None, len(data), self.n_features, store.kind, 1.0)
        gpu.launch(
            GATHER, (1, blocks_for(taken.size, 4 * THREADS)), rows, indices, len(taken), taken
        )
        return store.as_numbers(taken)

    @retry_on_out_of_memory
    def squared_lengths(self) -> Array:
        if not self.backend.trusts("measure") or self.n_features > search.MOST_FEATURES:
            return super().squared_lengths()
        result = self.gpu.empty(self.n_rows, np.float64)
        for part, data in self.store.chunks():
            grid = 1, blocks_for(len(data), THREADS // 32)
            self.gpu.launch(SQUARED_LENGTHS, grid, self.frame.rows(data), result[part])
        return result

    @retry_on_out_of_memory
    def scaled(self, factors: Array, axis: int, is_float32: bool) -> Array | None:
        gpu, cells = self.gpu, self.n_rows * self.n_features
        is_small = cells <= self.backend.slab_cells or (is_float32 and 8 * cells < gpu.free_bytes())
        if not (is_small and self.store.is_resident and self.backend.trusts("measure")):
            return None
        result = gpu.empty(self.store.shape, np.float32 if is_float32 else np.float64)
        args = self.resident_rows(), gpu.dense(factors, np.float64), axis, result
        gpu.launch(SCALE, (1, blocks_for(cells, 4 * THREADS)), *args, is_float32)
        return result

    @retry_on_out_of_memory
    def moments(self, anchor: Array, reach: float) -> Array:
        if not self.backend.trusts("measure"):
            return super().moments(anchor, reach)
        gpu, anchor, total = self.gpu, self.gpu.dense(anchor, np.float64), None
        for part, data in self.store.chunks():
            distances = gpu.empty(len(data), np.float64)
            self._measure(data, anchor, None, distances, False)
            stripes, grid = stripe(gpu, *data.shape)
            sums = gpu.empty((stripes, self.n_features + 2), np.float64)
            weights = None if self.weights is None else self.weights[part]
            rows = self.frame.rows(data)
            gpu.launch(MOMENTS, grid, rows, weights, anchor, distances, float(reach), stripes, sums)
            total = self.add_parts(sums) if total is None else total + self.add_parts(sums)
        return total

    def add_parts(self, parts: Array) -> Array:
        """The sum over the first axis."""
        if len(parts) == 1:
            return parts[0]
        total = self.gpu.empty(parts.shape[1:], np.float64)
        lanes = 32 if len(parts) > total.size else 1
        grid = 1, blocks_for(total.size * lanes, THREADS)
        self.gpu.launch(ADD_PARTS, grid, parts, len(parts), total.size, total, lanes)
        return total

    @retry_on_out_of_memory
    def distances(self, centres: Array, labels: Array, rows: slice) -> Array:
        if not self.backend.trusts("measure"):
            return super().distances(centres, labels, rows)
        return self.measure(centres, labels, rows, False)

    def measure(self, centres: Array, labels: Array, rows: slice, manhattan: bool) -> Array:
        centres, labels = self.gpu.dense(centres, np.float64), self.gpu.dense(labels, np.int32)
        result = self.gpu.empty(labels.shape, np.float64)
        for part, data in self.store.within(rows):
            first = part.start - rows.start
            self._measure(data, centres, labels[first:], result[first:], manhattan)
        return result

    def _measure(
        self, data: Array, centres: Array, labels: Array | None, out: Array, manhattan: bool
    ) -> None:
        lanes = lanes_for(self.n_features)
        grid = 1, blocks_for(len(data) * lanes, THREADS)
        self.gpu.launch(
            DISTANCES, grid, self.frame.rows(data), centres, labels, out, lanes, manhattan
        )

    @retry_on_out_of_memory
    def pairwise(self, centres: Array, dtype: Any) -> Array:
        if not self.backend.trusts("pairs") or dtype not in (np.float32, np.float64):
            return super().pairwise(centres, dtype)
        return pairs.pairwise(self, centres, dtype, False)

    @retry_on_out_of_memory
    def distance_sums(self, members: Memberships, rows: slice) -> Array:
        if not (self.store.is_resident and self.backend.trusts("pairs")):
            return super().distance_sums(members, rows)
        return pairs.distance_sums(self, members, rows, False)

    @retry_on_out_of_memory
    def assign(self, centres: Array) -> Array:
        if not self.method(1, centres.shape[0]):
            return super().assign(centres)
        labels = self.gpu.empty(self.n_rows, np.int32)
        self.relabel(centres[None, ...], None, Labelling(labels, self.n_rows))
        return labels

    @retry_on_out_of_memory
    def start_lloyd(self, limb_split: LimbSplit, centres: Array) -> BlockState:
        if self.method(*centres.shape[:2]) and self.backend.trusts("update"):
            return CudaBlockState(self, limb_split, centres)
        return super().start_lloyd(limb_split, centres)

    @retry_on_out_of_memory
    def plusplus(self, first: Array, uniforms: Array) -> Array:
        if not (self.store.is_resident and self.backend.trusts("seeding")):
            return super().plusplus(first, uniforms)
        return seeding.plusplus(self, first, uniforms, False)

    @retry_on_out_of_memory
    def nearest_centres(
        self, centres: Array, count: int, shortlists: Shortlists | None = None
    ) -> Neighbours:
        if not self._filters("neighbours", shortlists):
            return super().nearest_centres(centres, count, shortlists)
        gpu, centres = self.gpu, self.gpu.dense(centres, np.float64)
        shape = len(shortlists.rows) if shortlists else self.n_rows, count
        found = Neighbours(gpu.empty(shape, np.int32), gpu.empty(shape, np.float64))
        for part, data in self.store.chunks():
            if shortlists:
                lists, out = Lists.of(gpu, shortlists), found
            else:
                lists = Lists(None, None, None, len(data), len(centres))
                out = Neighbours(found.labels[part], found.distances[part])
            nearest_centres(gpu, self.frame, self.frame.rows(data), centres, lists, out)
        return found

    @retry_on_out_of_memory
    def descend(
        self,
        limb_split: LimbSplit,
        centres: Array,
        shortlists: Shortlists,
        steps: int,
        hartigan: bool,
    ) -> Descent:
        if not self._filters("descent", shortlists):
            return super().descend(limb_split, centres, shortlists, steps, hartigan)
        centres, lists = self.gpu.dense(centres, np.float64), Lists.of(self.gpu, shortlists)
        return descend(self, limb_split, centres, lists, steps, hartigan)

    def _filters(self, family: str, shortlists: Shortlists | None) -> bool:
        fits = self.n_features <= search.MOST_FEATURES and (
            self.store.is_resident or not shortlists
        )
        return fits and self.backend.trusts(family)

    @retry_on_out_of_memory
    def relabel(self, centres: Array, active: Array | None, labelling: Labelling) -> list[Launch]:
        """Give every row its nearest of (runs, k, d) centres. Repeating it changes nothing.

        If the rows are resident, the result does the same again with what the arrays hold then.
        """
        search, done = self.search(centres.shape), []
        centres = self.gpu.dense(centres, np.float64)
        for launch in search.launches(self.store.chunks(), centres, active, labelling):
            launch()
            if self.store.is_resident:
                done.append(launch)
        return done

    def method(self, runs: int, k: int) -> str | None:
        """The name of the fastest trusted search for this shape, if there is one."""
        backend, gpu, d = self.backend, self.gpu, self.n_features
        names = [f"narrow{shape.features}" for shape in NARROW_SHAPES if d <= shape.features][:1]
        # A job too small to fill the card takes as long as one that just does.
        work = max(runs * self.n_rows, 128 * gpu.processors) * padded(k, 64) * d
        fits = gpu.capability >= tensor.OLDEST_CAPABILITY and d <= tensor.MOST_FEATURES
        if fits and work >= backend.tensor_work:
            # With many centres, padding 9 features to 32 still beats the float32 units.
            names.insert(0 if d > 8 and k >= 128 else 1, "tensor")
        if d <= search.MOST_FEATURES:
            names.append("tiled")
        return next(filter(backend.trusts, names), None)

    def search(self, shape: tuple[int, ...]) -> Search:
        """The search for centres of that shape. The last one is kept, for its scratch memory."""
        if self._search is None or self._search[0] != shape:
            self._search = None
            self._search = shape, self._new_search(shape)
        return self._search[1]

    def _new_search(self, shape: tuple[int, ...]) -> Search:
        gpu, (runs, k, d) = self.gpu, shape
        method = self.method(runs, k)
        if method == "tiled":
            return TiledSearch(gpu, self.backend.reducer, self.frame, shape)
        if method != "tensor":
            narrow = next(narrow for narrow in NARROW_SHAPES if d <= narrow.features)
            return NarrowSearch(gpu, self.frame, runs, k, narrow)
        self._keep_halves()
        slab_rows = self._slab_rows
        if not self._halves:
            slab_rows = min(
                slab_rows, blocks_for(4 * self.store.piece_bytes, HalfRows.row_bytes(d))
            )
        return TensorSearch(gpu, self.backend.reducer, self.frame, shape, slab_rows, self._halves)

    def _keep_halves(self) -> None:
        if self._halves or not (self._may_keep_halves and self.store.is_resident):
            return
        size = self.n_rows * HalfRows.row_bytes(self.n_features)
        if size <= self.store.piece_bytes or size <= 0.8 * self.gpu.free_bytes():
            halves = HalfRows.allocate(self.gpu, self.n_rows, self.n_features)
            halves.bind_rounding(self.gpu, self.resident_rows())()
            self._halves = halves
