"""The seam: what a backend computes on one block of rows.

Arrays that cross the seam are in the backend's namespace and on its device. Centres are always
float64. Distances are squared, and come from float64 direct differences.

The *deciding distance* adds the squared differences in feature order, rounding every operation
(no fused multiply-add). Labels are its argmin, the lowest index winning a tie, on every backend.
Other distances may add in any order, provided that it is the same order on every run.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.color.protocol import ColorKernels
from gpukmeans.backends.exact import LimbSplit, ValueRange

MEAN_NOISE = 2.0**-50
"""A mean this close, relatively, to the old centre is the old centre: copies of one row then keep
a centre that equals them, whatever the division rounds to."""
TIE = 1e-10
"""Totals this close, relatively, are equal: backends add in different orders, and must agree."""
MOVE_MARGIN = 1e-6
"""Leaving must save this much more than joining costs, which rounding could not explain."""


class Step(NamedTuple):
    """One assignment of every row. Both fields add up across blocks."""

    sums: Array
    """(runs, limbs, k, d + 1): each cluster's exact sum of weight * (row, 1), as limbs."""
    gain: Array
    """(runs,): the inertia that rows saved by changing label; 0 on the first step."""
    medians: Array | None = None
    """(runs, k, d), from a Manhattan block alone. Its `sums` have no column but the weight."""


class Means(NamedTuple):
    """Where the centres go next."""

    centres: Array
    """(runs, k, d): the cluster means; an empty cluster keeps its centre."""
    weights: Array
    """(runs, k)"""
    has_empty: Array
    """(runs,) bool"""
    shift: Array
    """(runs,): the sum of squared centre moves."""
    gain: Array
    """(runs,): the inertia that the move saves, with labels unchanged."""


class Shortlists(NamedTuple):
    """Rows in groups, each group with the few centres that its rows may have.

    Groups that share no centre are independent problems. A row may be listed more than once.
    Listing a group's rows together is quickest.
    """

    rows: Array
    """(n,) int64 indices into the block."""
    groups: Array
    """(n,) int32: the group of each."""
    centres: Array
    """(groups, m) int32, each line ascending."""


class Neighbours(NamedTuple):
    """Centres for each row, the nearest first, in the order of the deciding distance."""

    labels: Array
    """(n, count) int32"""
    distances: Array
    """(n, count)"""


class Descent(NamedTuple):
    """Listed rows in clusters."""

    labels: Array
    """(n,) int32"""
    distances: Array
    """(n,): from each row to its centre below."""
    centres: Array
    """(k, d): the clusters' means, as `Backend.means` gives them in float64."""
    weights: Array
    """(k,)"""


class Memberships(NamedTuple):
    """Rows sorted by cluster under one or more labellings, in NumPy arrays."""

    order: Array
    """(n,) indices into the block. The other arrays follow this order."""
    clusters: Array
    """(n, labellings) int32. The clusters of all labellings are numbered in one sequence."""
    weights: Array
    """(n,) float64"""
    n_clusters: int


class UpdateRule(NamedTuple):
    """How centres follow from a step."""

    centre: Literal["mean", "direction", "median"]
    """A direction is a cluster's sum over its length, whose squares add as in `folded_sum`."""
    is_float32: bool
    adjust: Callable[[Array, Means], Means] | None = None
    """Changes the result, given the centres that the step used."""


class Report(NamedTuple):
    """One update of each run, as a number for each. All are 0 for an inactive run."""

    has_empty: list[float]
    shift: list[float]
    move_gain: list[float]
    step_gain: list[float]


class Updates(Protocol):
    """The centres of a batch of Lloyd runs. Queuing work on them never waits for the device."""

    centres: Array
    """(runs, k, d), as each run's last step used them."""
    means: Array
    """Where they go next: the first argument of the next step. The caller may write to it."""
    weights: Array
    """(runs, k)"""
    active: Array
    """The second argument of the next step. It starts all true."""

    def advance(self, step: Step, going: set[int], pause: bool) -> None:
        """Update the active runs. Then those in `going` are active, except, with `pause`, those in
        which this update found an empty cluster."""

    def report(self) -> Report:
        """Waits for the last `advance`, and not for work that was queued after it."""


class MassRule(NamedTuple):
    """A row's whole-number mass in a sample. `array_api/masses.py` has the formula."""

    typical_distance: float
    mean_weight: float
    per_need: float
    """The mass of a row of typical distance and weight."""
    enough: float
    """Beyond this, masses grow with the square root, up to 16 times as much."""


class Masses(Protocol):
    """Of consecutive rows."""

    n_rows: int
    total: int

    def locate(self, points: np.ndarray) -> np.ndarray:
        """(2, points): the row that holds each sorted point below the total, and its mass."""


class BlockState(Protocol):
    """The labels of a block through a batch of Lloyd runs, and private state to update them."""

    labels: Array
    """(runs, n) int32, as of each run's last step."""

    def step(self, centres: Array, active: Array) -> Step:
        """Assign and accumulate the runs where `active` is set; the others keep their sums.

        Centres (runs, k, d) may jump anywhere within the range of the rows and first centres.
        The result is valid until the next step. Neither argument is changed or kept.
        """


class Block(Protocol):
    """Rows of any real dtype and layout, never written to and never copied whole to float64."""

    weights: Array | None
    """(n,) float64"""

    def value_range(self) -> ValueRange: ...

    def assume(self, value_range: ValueRange) -> None:
        """The rows are some of many with this range of values, anywhere in which centres may go."""

    def take(self, indices: Array) -> Array:
        """Those rows, in a dtype that holds them exactly."""

    def moments(self, anchor: Array, reach: float) -> Array:
        """(d + 2,): over the rows within squared distance `reach` of `anchor`, the weighted sums
        of (row - anchor), of that squared distance, and of 1."""

    def squared_lengths(self) -> Array:
        """(n,) sums of squares. Dense rows have the bits of `exact.folded_sum` on every backend."""

    def scaled(self, factors: Array, axis: int, is_float32: bool) -> Array | None:
        """The rows times float64 factors along an axis, rounded to float32 if asked, for this
        backend to open. None if that would take a large dense copy."""

    def assign(self, centres: Array) -> Array:
        """(n,) int32 labels for (k, d) centres."""

    def distances(self, centres: Array, labels: Array, rows: slice) -> Array:
        """The distance of each of `rows` to its centre. `labels` covers just those rows."""

    def pairwise(self, centres: Array, dtype: Any) -> Array:
        """(n, k) Euclidean distances, not squared, rounded to `dtype`."""

    def nearest_centres(
        self, centres: Array, count: int, shortlists: Shortlists | None = None
    ) -> Neighbours:
        """The `count` nearest centres of every row, or of each listed row among its shortlist."""

    def descend(
        self,
        limb_split: LimbSplit,
        centres: Array,
        shortlists: Shortlists,
        steps: int,
        hartigan: bool,
    ) -> Descent:
        """At most `steps` steps. In each, all rows choose from their lists, then the means follow.

        In step 0 a row takes its nearest centre, and so it does in every step without `hartigan`.
        Otherwise a row of weight w leaves a cluster of weight W, saving distance * W / (W - w), for
        the cheapest to join: at distance * W / (W + w), or at the distance if that is empty. That
        is never less than half the distance, or far heavy rows would all join one light cluster at
        once. So that rows do not swap for ever, a move to a centre that is no nearer goes up in
        index on odd steps and down on even ones. `array_api/shortlists.py` has margins and ties.
        """

    def cluster_moments(self, labels: Array, anchors: Array, shifts: Array) -> Array:
        """(k, d + 2): each cluster's weighted sums of u = row - anchor - shift, |u| and |u|^2.

        All arrays are NumPy's: (n,) int32 labels, and (k, d) anchors and shifts.
        """

    def distance_sums(self, members: Memberships, rows: slice) -> Array:
        """(n_clusters, rows): from each of those sorted rows, the weighted sum of the distances,
        not squared, to each cluster's rows. No distance loses more than 18 bits to cancelling."""

    def start_lloyd(self, limb_split: LimbSplit, centres: Array) -> BlockState:
        """The state for runs that start from (runs, k, d) centres."""

    def plusplus(self, first: Array, uniforms: Array) -> Array:
        """Greedy k-means++ on a sample: (runs, k) int64 rows, the first of each run being given.

        A row's potential is its weight * distance to the nearest chosen row. Each of the
        (k - 1, runs, trials) uniforms draws the first row whose running potential exceeds uniform *
        total, or row 0. A step keeps the first trial that leaves the least total, within `TIE`.
        """


class SparseBlock(Block, Protocol):
    """SciPy rows. `take` makes them dense, and is meant for a few."""

    X: Any
    """The rows as CSR, with no cell stored twice."""

    def labels_and_distances(self, centres: Array) -> tuple[Array, Array]:
        """`assign` and `distances`, from one reading of the centres."""

    def add_to(self, centres: Array, labels: Array, factors: Array) -> None:
        """Add factor * row to each row's centre, in row order."""

    def hartigan(
        self, rows: Array, start: Array, max_iter: int, tol: float
    ) -> tuple[Array, Array, Array]:
        """Centres, labels and each cluster's inertia, for some rows of positive weight.

        Rows join the cheapest cluster one at a time, each of the (k, d) `start` counting as one
        more row. Passes of single moves follow, until one saves at most `tol` of the inertia.
        """


class Backend(Protocol):
    name: str
    xp: Any
    device: Any
    looks_ahead: bool
    """Whether a step should be queued before the host has the report of the one before."""
    batch_rows: int
    """Restarts run together while runs * rows stays below this."""
    slab_cells: int
    """The most elements in a temporary array."""

    @property
    def color(self) -> ColorKernels:
        """The kernels of colour quantization."""

    def activate(self) -> AbstractContextManager[Any]:
        """The context in which the backend's arrays may be computed on."""

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        """An array of any library on this backend's device."""

    def to_host(self, array: Array) -> Array:
        """A NumPy array. This waits for the device."""

    def free_bytes(self) -> float:
        """The memory left on a device that has its own. Otherwise infinite."""

    def open(self, X: Array, weights: Array | None) -> Block:
        """A block over X, of any library, and float64 weights on this backend's device."""

    def open_sparse(self, X: Any, weights: Array | None) -> SparseBlock:
        """Only for a backend that computes with NumPy."""

    def open_manhattan(self, X: Array, weights: Array | None) -> Block:
        """A block whose distances are sums of absolute differences, and whose steps give medians.

        Its labels are decided in feature order too.
        """

    def balance(
        self, candidates: Array, costs: Array, others: Array, prices: Array, least: int, most: int
    ) -> Array:
        """The labels of least total cost that leave `least` to `most` rows in every cluster.

        All arrays are on the host. Each row chooses among its (n, m) int32 `candidates`, whose
        first column must meet the limits, and wins ties. `others` counts each cluster's other rows.
        The (k,) `prices` of a similar problem speed it up, and are replaced by its own.
        """

    def clear_labels(self, X: Array, centres: Array, by_cosine: bool) -> Array | None:
        """A shortcut for unchecked rows, and centres of any library and dtype.

        It gives the labels only if all values are ordinary and no rounding could change a label.
        A backend may always answer None.
        """

    def means(self, sums: Array, centres: Array, is_float32: bool) -> Means:
        """Limbs added first to last, divided by the weight, and rounded to float32 if `is_float32`.

        Every backend gives the same bits for the centres and weights.
        """

    def total(self, values: Array, weights: Array | None = None) -> float:
        """The weighted sum of (n,) float64 values."""

    def masses(self, distances: Array | None, weights: Array | None, rule: MassRule) -> Masses:
        """For at most 2**20 rows. At least one of the arrays is given."""

    def ward(self, centres: Array, weights: Array, k: int) -> tuple[Array, Array, Array]:
        """Merge the cheapest pair, the first among equals, until k of a few hundred are left.

        All arrays are on the host, with an axis of problems: (B, more, d) centres and (B, more)
        weights give those of k clusters, and the (B,) inertia that one more merge would add.
        """

    def best_cuts(self, running: Array, lows: Array, highs: Array) -> Array:
        """The k + 1 places that cut sorted values into the k runs of the least inertia.

        All arrays are on the host. `running` is (3, places): the sums of weight * (1, value,
        value^2) up to each. Cut j lies from `lows[j]` to `highs[j]`, both of which rise with j.
        """

    def start_updates(self, centres: Array, rule: UpdateRule) -> Updates:
        """For runs that start from (runs, k, d) centres, which are not written to."""
