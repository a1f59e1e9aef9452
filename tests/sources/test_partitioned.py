"""Rows in partitions give the fit of one array, whatever is kept between passes."""

from typing import NamedTuple

import numpy as np
import pytest

from gpukmeans.algorithms.fit import Settings, fit
from gpukmeans.backends.select import select_backend
from gpukmeans.sources.budget import Costs, Keep, default_budget, plan
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.partitioned import PartitionedSource
from gpukmeans.sources.streaming import StreamedPartitions
from tests import truth

NOTHING, LABELS, EVERYTHING = 0, 1, 10**12


class Slice(NamedTuple):
    span: range
    rows: np.ndarray
    weights: np.ndarray | None
    loads: list
    mapping: None = None

    def load(self):
        self.loads.append(self.span)
        return self.rows.copy(), self.weights

    def take(self, indices):
        return self.rows[indices]


@pytest.fixture(scope="module")
def X():
    """Enough rows for every sample to be drawn, not taken whole."""
    return truth.blobs(40_000, 12, 16, dtype="float32")


@pytest.fixture
def cpu():
    return select_backend("cpu", np.empty((1, 1)), 0)


def partitioned(backend, X, weights=None, budget=NOTHING, loads=None):
    edges = [0, 1, len(X) // 7, len(X) // 2, len(X)]
    loads, chunks = [] if loads is None else loads, []
    for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        own = None if weights is None else weights[start:stop]
        chunks.append(Slice(range(start, stop), X[start:stop], own, loads))
    costs = Costs(X.shape[1], X.dtype, 8, 1)
    partitions = StreamedPartitions(backend, chunks, costs, budget)
    if budget == LABELS:
        partitions.keeps = [Keep.LABELS] * len(chunks)
    return PartitionedSource(partitions)


def assert_same(backend, X, settings, weights=None, budget=NOTHING):
    whole = fit(MemorySource(backend, X, weights), settings)
    found = fit(partitioned(backend, X, weights, budget), settings)
    centres, labels = backend.to_host(found.centres), np.concatenate([*found.labels.by_partition()])
    np.testing.assert_array_equal(centres, backend.to_host(whole.centres))
    np.testing.assert_array_equal(labels, truth.nearest(X, centres))
    np.testing.assert_allclose(found.history, whole.history, rtol=1e-7)
    true_inertia = truth.inertia(X, centres, 1.0 if weights is None else weights)
    assert found.inertia == pytest.approx(true_inertia, rel=1e-12)


@pytest.mark.parametrize("budget", [NOTHING, EVERYTHING])
def test_on_every_backend(backend, budget):
    X = truth.blobs(1500, 3, 8, dtype=np.float32)
    assert_same(backend, X, Settings(4, refine=False, max_iter=5), budget=budget)


@pytest.mark.parametrize("budget", [NOTHING, LABELS, EVERYTHING])
@pytest.mark.parametrize(
    "options",
    [{}, {"refine": False, "n_init": 3}, {"init": "k-means||", "tol": 0}, {"init": "random"}],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_seeding_draws_the_same_rows(cpu, X, options, is_weighted, budget):
    weights = None
    if is_weighted:
        weights = np.random.default_rng(1).exponential(size=len(X))
        weights[: len(X) // 7] = 0  # two whole partitions
    assert_same(cpu, X, Settings(8, seed=3, **options), weights, budget)


@pytest.mark.parametrize("n_rows", [14, 300, 5000])
def test_few_rows_are_seeded_whole(cpu, n_rows):
    weights = np.arange(n_rows) % 3.0
    assert_same(cpu, truth.blobs(n_rows, 2, 5), Settings(5), weights)


@pytest.mark.parametrize("strategy", ["farthest", "random", "split"])
@pytest.mark.parametrize("budget", [NOTHING, LABELS])
def test_empty_clusters_get_the_same_rows(cpu, strategy, budget):
    X = truth.blobs(3000, 2, 4).round(1)  # with ties between partitions
    init = np.concatenate([X[:3], np.full((3, 2), 50.0)])
    settings = Settings(6, lambda: init, refine=False, empty_clusters=strategy)
    assert_same(cpu, X, settings, budget=budget)


@pytest.mark.parametrize(("n_rows", "k"), [(900_000, 5), (20_000, 300)], ids=["threads", "2 bytes"])
def test_kept_labels_move_only_the_rows_that_changed(cpu, n_rows, k, monkeypatch):
    X, summed, start_lloyd = (
        truth.blobs(n_rows, 2, 3, dtype=np.float32),
        [],
        MemorySource.start_lloyd,
    )
    settings = Settings(k, lambda: X[:k].astype(float), refine=False, tol=0, max_iter=15)
    whole = fit(MemorySource(cpu, X), settings)
    monkeypatch.setattr(
        MemorySource, "start_lloyd", lambda *it: summed.append(it[0].n_rows) or start_lloyd(*it)
    )
    found = fit(partitioned(cpu, X, budget=LABELS), settings)
    np.testing.assert_array_equal(found.centres, whole.centres)
    np.testing.assert_array_equal(np.concatenate([*found.labels.by_partition()]), whole.labels)
    assert sum(summed) < len(found.history) * n_rows / 2


def test_the_history_survives_an_offset(cpu):
    assert_same(cpu, truth.blobs(3000, 2, 8) + 1e7, Settings(8, "random", refine=False))


def test_centres_may_leave_the_range_of_a_part(cpu):
    X = truth.blobs(2000, 4, 4)
    X[1000:] *= 1e12
    settings = Settings(4, lambda: X[:4], refine=False, tol=0, max_iter=12)
    whole = fit(MemorySource(cpu, X), settings)
    found = fit(partitioned(cpu, X, budget=EVERYTHING), settings)
    np.testing.assert_array_equal(found.centres, whole.centres)


def test_what_fits_is_read_once(cpu, X):
    for budget, is_once in ((EVERYTHING, True), (NOTHING, False)):
        loads = []
        fit(partitioned(cpu, X, budget=budget, loads=loads), Settings(8, max_iter=3))
        assert (len(loads) == 4) == is_once


@pytest.mark.parametrize(
    ("value", "weight", "message"),
    [(np.nan, 1, "NaN at row 700, column 1"), (0, -1, "negative weight at row 700")],
)
def test_errors_count_rows_from_the_start(cpu, value, weight, message):
    X, weights = np.ones((1000, 2)), np.ones(1000)
    X[700, 1], weights[700] = value, weight
    with pytest.raises(ValueError, match=message):
        partitioned(cpu, X, weights)


@pytest.mark.parametrize("n_rows", [100_000_000, 2_500_000_000])
@pytest.mark.parametrize("mapping", ["a map", None])
def test_what_is_kept_of_short_rows_stays_within_the_budget(cpu, mapping, n_rows):
    costs, budget = Costs(2, np.dtype("float32"), 8, 1), 500_000_000
    size = costs.chunk_rows(budget, bool(mapping))
    count = n_rows // size
    keeps = plan(cpu, costs, [size] * count, [mapping] * count, budget)
    bytes_a_row = {Keep.NOTHING: 0, Keep.LABELS: 1, Keep.BOUNDS: 12, Keep.ROWS: 20}
    held = size * sum(map(bytes_a_row.get, keeps))
    assert budget / 4 < held < budget - 20 * size


@pytest.mark.parametrize(
    ("line", "limited"),
    [("0::/pod/job", "pod/memory.max"), ("7:memory:/pod/job", "memory/memory.limit_in_bytes")],
)
def test_the_default_budget_obeys_the_container(tmp_path, line, limited):
    files = {
        "proc/self/cgroup": line,
        "sys/fs/cgroup/pod/job/memory.max": "max",
        f"sys/fs/cgroup/{limited}": "900000000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert default_budget(tmp_path) == 300_000_000
