"""What every backend promises at the seam, against float64 brute force and exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.exact import folded_sum
from gpukmeans.backends.protocol import MassRule, Step, UpdateRule
from gpukmeans.sources.memory import MemorySource
from tests import truth

# None is a multiple of a tile; together they reach each kind of kernel.
SHAPES = [(1, 1, 1), (517, 1, 3), (1031, 3, 19), (700, 13, 5), (403, 37, 70), (261, 150, 131)]
DTYPES = [np.uint8, np.float32, np.float64]


@pytest.fixture(autouse=True)
def filter_small_inputs(monkeypatch):
    """The CPU would skip its filter on inputs as small as these, unless they have a row or two."""
    monkeypatch.setattr("gpukmeans.backends.cpu.block._LITTLE_WORK", 0)


def make_rows(n, d, dtype, seed=0):
    X = truth.blobs(n, d, 7, seed)
    return np.clip(X * 30 + 128, 0, 255).astype(dtype) if dtype == np.uint8 else X.astype(dtype)


def make_centres(X, k, seed=0):
    rng = np.random.default_rng(seed)
    return (X[rng.integers(len(X), size=k)] * 0.5) + (X[rng.integers(len(X), size=k)] * 0.5)


def make_weights(n, weighted):
    weights = np.random.default_rng(1).exponential(size=n)
    weights[1::5] = 0
    return weights if weighted else None


def on_device(backend, centres):
    return backend.asarray(np.asarray(centres, dtype=np.float64))


def assign(backend, X, centres):
    return backend.to_host(MemorySource(backend, X).block.assign(on_device(backend, centres)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_labels_and_distances_match_brute_force(backend, n, d, k, dtype):
    X = make_rows(n, d, dtype)
    centres = make_centres(X, k)
    expected = truth.squared_distances(X, centres)
    block = MemorySource(backend, X).block
    centres = on_device(backend, centres)
    labels = block.assign(centres)
    assert_array_equal(backend.to_host(labels), expected.argmin(axis=1), strict=False)
    rows = slice(n // 3, n)
    distances = backend.to_host(block.distances(centres, labels[rows], rows))
    assert_allclose(distances, expected.min(axis=1)[rows], rtol=1e-13)
    pairwise = backend.to_host(block.pairwise(centres, backend.xp.float64))
    assert_allclose(pairwise, np.sqrt(expected), rtol=1e-13)


@pytest.mark.parametrize(("d", "k"), [(2, 12), (24, 12), (96, 70)])
def test_ties_go_to_the_lowest_index(backend, d, k):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(400, d)).astype(np.float32)
    centres = np.tile(X[: k // 2], (2, 1)) / 3
    for rows in X, X[:8]:
        assert_array_equal(assign(backend, rows, centres), truth.nearest(rows, centres))


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9, 1e-15])
@pytest.mark.parametrize(("d", "k"), [(3, 9), (20, 9), (130, 66)])
def test_rows_a_hair_from_the_boundary(backend, d, k, gap):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d))
    first, second = centres[rng.integers(k, size=(2, 300))]
    X = (first + second) / 2 + gap * rng.normal(size=(300, 1)) * (first - second)
    assert_array_equal(assign(backend, X, centres), truth.nearest(X, centres))


@pytest.mark.parametrize(("d", "k"), [(3, 9), (70, 66)])
@pytest.mark.parametrize(("rows", "centres"), [(1e-60, 1e-60), (1e60, 1e60), (1, 1e9), (1e9, 1)])
def test_any_scale(backend, d, k, rows, centres):
    rng = np.random.default_rng(0)
    X, centres = rows * rng.normal(size=(200, d)), centres * rng.normal(size=(k, d))
    assert_array_equal(assign(backend, X, centres), truth.nearest(X, centres))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "d", "k"), SHAPES[1:])
def test_steps_follow_creeping_and_jumping_centres(backend, n, d, k, dtype, weighted):
    X, weights = make_rows(n, d, dtype), make_weights(n, weighted)
    factors = np.ones(n) if weights is None else weights
    terms = factors[:, None] * np.column_stack([X, np.ones(n)])
    centres = np.stack([make_centres(X, k, seed) for seed in (0, 1)]).astype(np.float64)
    state = MemorySource(backend, X, weights).start_lloyd(on_device(backend, centres))
    rng = np.random.default_rng(2)
    labels = [None, None]
    for active in ([True, True], [True, False], [True, True], [False, True], [True, True]):
        step = state.step(on_device(backend, centres), backend.asarray(np.array(active)))
        sums, gain = backend.to_host(step.sums).sum(axis=1), backend.to_host(step.gain)
        for run in range(2):
            saved = 0.0
            if active[run]:
                distances = truth.squared_distances(X, centres[run])
                if labels[run] is not None:
                    saved = factors @ (distances[np.arange(n), labels[run]] - distances.min(axis=1))
                labels[run] = distances.argmin(axis=1)
            assert_array_equal(backend.to_host(state.labels(run)), labels[run])
            assert_allclose(sums[run], np.eye(k)[labels[run]].T @ terms, rtol=1e-12, atol=1e-11)
            assert gain[run] == pytest.approx(saved, rel=1e-9)
        centres += 0.01 * X.std() * rng.normal(size=centres.shape)
        centres[:, rng.integers(k)] = X[rng.integers(n)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_are_exact_after_rows_come_and_go(backend, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(300, 2)) * 10.0 ** rng.integers(-20, 20, size=(300, 2))).astype(dtype)
    weights = make_weights(300, True)
    path = [on_device(backend, X[None, start : start + 3]) for start in (0, 3, 6)]
    state = MemorySource(backend, X, weights).start_lloyd(path[0])
    for centres in path:
        step = state.step(centres, backend.asarray(np.array([True])))
    sums, labels = backend.to_host(step.sums)[0], truth.nearest(X, X[6:9])
    terms = weights[:, None] * np.column_stack([X, np.ones(300)])
    for cluster, column in np.ndindex(3, 3):
        expected = sum(map(Fraction, terms[labels == cluster, column]))
        assert sum(map(Fraction, sums[:, cluster, column])) == expected


@pytest.mark.parametrize("is_float32", [False, True])
def test_means_have_the_same_bits_everywhere(backend, is_float32):
    rng = np.random.default_rng(0)
    sums = rng.random((2, 3, 6, 12)) * np.array([1, 1e-9, 1e-18])[:, None, None]
    sums[1, :, 4] = 0
    centres = rng.random((2, 6, 11)).astype(np.float32).astype(np.float64)
    found = backend.means(backend.asarray(sums), backend.asarray(centres), is_float32)
    moved, weights, has_empty, shift, gain = map(backend.to_host, found)
    reference = ArrayApiBackend(np, "cpu").means(sums, centres, is_float32)
    assert_array_equal(moved, reference.centres)
    assert_array_equal(weights, reference.weights)
    assert_allclose(moved[0], sums[0, :, :, :-1].sum(0) / weights[0, :, None], rtol=1e-7)
    assert_array_equal(moved[1, 4], centres[1, 4])
    assert has_empty.tolist() == [False, True]
    assert_allclose(shift, np.sum((moved - centres) ** 2, axis=(1, 2)))
    assert_allclose(gain, reference.gain)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_plusplus_keeps_the_best_of_each_draw(backend, dtype, weighted):
    X, weights = make_rows(333, 11, dtype), make_weights(333, weighted)
    table = truth.squared_distances(X, X) * (1.0 if weights is None else weights)
    uniforms, block = (
        np.random.default_rng(0).random((6, 2, 5)),
        MemorySource(backend, X, weights).block,
    )
    found = backend.to_host(block.plusplus(*map(backend.asarray, (np.arange(2), uniforms))))
    for run in range(2):
        chosen = [run]
        for drawn in uniforms[:, run]:
            current = table[chosen].min(axis=0)
            candidates = current.cumsum().searchsorted(drawn * current.sum())
            chosen.append(candidates[np.minimum(current, table[candidates]).sum(axis=1).argmin()])
        assert found[run].tolist() == chosen


@pytest.mark.parametrize("weighted", [False, True])
def test_moments_leave_out_far_rows(backend, weighted):
    X, weights = make_rows(500, 11, np.float32), make_weights(500, weighted)
    offsets = X - X[0].astype(np.float64)
    distances = np.sum(offsets**2, axis=1)
    factors = (distances <= 40) * (1.0 if weights is None else weights)
    found = MemorySource(backend, X, weights).moments(on_device(backend, X[0]), 40.0)
    expected = [*factors @ offsets, factors @ distances, factors.sum()]
    assert_allclose(backend.to_host(found), expected, rtol=1e-11)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float32, np.float64])
def test_value_range_covers_every_value(backend, dtype):
    if not hasattr(backend.xp, np.dtype(dtype).name):
        pytest.skip("the library lacks this dtype")
    X = make_rows(301, 5, dtype)
    value_range = MemorySource(backend, X).value_range
    assert value_range.largest == np.abs(X).max()
    assert not np.any(X.astype(np.float64) % value_range.quantum)


@pytest.mark.parametrize("d", [1, 33, 300])
@pytest.mark.parametrize("centre", ["mean", "direction", "median"])
def test_updates_follow_their_rule_and_pause_at_an_empty_cluster(backend, centre, d):
    rng, host = np.random.default_rng(0), backend.to_host
    sums, (first, medians) = rng.random((3, 2, 5, d + 1)), rng.random((2, 3, 5, d))
    sums[1, :, 2] = 0
    totals = sums.sum(axis=1)
    vectors, weights = totals[..., :-1], totals[..., -1:]
    lengths = np.sqrt(folded_sum(np, vectors**2))[..., None]
    with np.errstate(invalid="ignore"):
        expected = {"mean": vectors / weights, "direction": vectors / lengths, "median": medians}
    expected = np.where(weights > 0, expected[centre], first)
    given = weights[:, None] if centre == "median" else sums
    step = Step(*(on_device(backend, part) for part in (given, np.arange(1.0, 4), medians)))
    updates = backend.start_updates(on_device(backend, first), UpdateRule(centre, False))

    updates.advance(step, {0, 1}, True)
    report = updates.report()
    assert_array_equal(host(updates.means), expected)
    assert_array_equal(host(updates.centres), first)
    assert_array_equal(host(updates.weights), weights[..., 0])
    assert_allclose(report.shift, np.sum((expected - first) ** 2, axis=(1, 2)))
    assert report.has_empty == [False, True, False]
    assert host(updates.active).tolist() == [True, False, False]

    updates.advance(step, {1}, True)
    assert updates.report().step_gain == [1, 0, 0]
    assert_array_equal(host(updates.centres), [expected[0], *first[1:]])
    assert host(updates.active).tolist() == [False, True, False]


@pytest.mark.parametrize("given", ["distances", "weights", "both"])
def test_masses_hold_each_point_once(backend, given):
    rng, rule = np.random.default_rng(0), MassRule(2.0, 3.0, 31.4, 90.0)
    distances, weights = rng.pareto(0.7, (2, 2100))
    weights[1000:1030] = 0
    needs = distances / 4 + 0.5 if given != "weights" else 1.0
    needs = np.minimum(31.4 * (needs * (weights / 3) if given != "distances" else needs), 256 * 90)
    expected = np.ceil(np.minimum(needs, np.sqrt(needs * 90))).astype(int)
    distances, weights = map(backend.asarray, (distances, weights))
    masses = backend.masses(
        None if given == "weights" else distances, None if given == "distances" else weights, rule
    )
    assert masses.total == expected.sum()
    holders = np.arange(2100).repeat(expected)
    assert_array_equal(masses.locate(np.arange(masses.total)), [holders, expected[holders]])
    assert masses.locate(np.arange(0)).shape == (2, 0)
    host_total = backend.to_host(distances) @ backend.to_host(weights)
    assert backend.total(distances, weights) == pytest.approx(host_total, rel=1e-13)


@pytest.mark.parametrize(("have", "d", "k"), [(1, 1, 1), (9, 150, 9), (70, 2, 1), (45, 33, 20)])
@pytest.mark.parametrize("discrete", [False, True])
def test_merges_have_the_same_bits_everywhere(backend, have, d, k, discrete):
    rng = np.random.default_rng(0)
    centres, weights = rng.normal(size=(3, have, d)), rng.exponential(size=(3, have))
    if discrete:  # ties, twins and empty clusters
        centres, weights = np.rint(centres), np.rint(weights)
    expected = ArrayApiBackend(np, "cpu").ward(centres, weights, k)
    for found, wanted in zip(backend.ward(centres, weights, k), expected, strict=True):
        assert_array_equal(found, wanted)
