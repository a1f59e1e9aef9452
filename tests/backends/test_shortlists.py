"""`nearest_centres` and `descend` on every backend, against float64 brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.protocol import Shortlists
from gpukmeans.sources.memory import MemorySource
from tests import truth

KINDS = {
    "blobs": lambda n, d: truth.blobs(n, d, 7, dtype=np.float32),
    "discrete": lambda n, d: np.random.default_rng(0).integers(3, size=(n, d), dtype=np.uint8),
    "far": lambda n, d: np.random.default_rng(0).pareto(0.5, (n, d)) + 1.7e9,
}
SHAPES = [(1, 1, 1, 1), (300, 2, 21, 6), (203, 13, 9, 9), (261, 70, 45, 22)]


@pytest.fixture(autouse=True, params=["filtered", "direct"])
def cpu_kernel(request, backend, monkeypatch):
    """The CPU has a second kernel for inputs as small as these."""
    if request.param == "filtered":
        monkeypatch.setattr("gpukmeans.backends.cpu.block.is_small", lambda *_: False)
    elif backend.name != "cpu":
        pytest.skip("one kernel")


def problem(kind, n, d, k, m):
    """Rows, centres on and between them, and lists that repeat and leave out some rows."""
    rng, X = np.random.default_rng(1), KINDS[kind](n, d)
    centres = X[rng.integers(n, size=(2, k))].astype(np.float64).mean(axis=0)
    lists = np.sort(np.argsort(rng.random((11, k)))[:, :m]).astype(np.int32)
    groups = np.sort(rng.integers(11, size=n + 9)).astype(np.int32)
    return X, centres, Shortlists(rng.integers(n, size=n + 9), groups, lists)


def listed_distances(X, centres, lists):
    candidates = lists.centres[lists.groups]
    table = truth.squared_distances(X[lists.rows], centres)
    return candidates, np.take_along_axis(table, candidates, axis=1)


def descend(backend, X, weights, centres, lists, steps, hartigan):
    source, lists = MemorySource(backend, X, weights), Shortlists(*map(backend.asarray, lists))
    found = source.block.descend(
        source.limb_split, backend.asarray(centres), lists, steps, hartigan
    )
    return type(found)(*map(backend.to_host, found))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "k", "m"), SHAPES)
def test_nearest_centres_match_brute_force(backend, kind, n, d, k, m):
    X, centres, lists = problem(kind, n, d, k, m)
    block, table = MemorySource(backend, X).block, truth.squared_distances(X, centres)
    everyone = np.broadcast_to(np.arange(k), table.shape), table
    for count, given in (k, None), (min(k, 2), None), (1, lists), (min(m, 5), lists):
        candidates, distances = listed_distances(X, centres, lists) if given else everyone
        best = np.argsort(distances, kind="stable")[:, :count]
        given = given and Shortlists(*map(backend.asarray, given))
        labels, found = map(
            backend.to_host, block.nearest_centres(backend.asarray(centres), count, given)
        )
        assert_array_equal(labels, np.take_along_axis(candidates, best, axis=1))
        assert_allclose(found, np.take_along_axis(distances, best, axis=1), rtol=1e-13)


@pytest.mark.parametrize(("n", "d", "k", "m"), SHAPES)
def test_plain_steps_are_lloyds_among_the_lists(backend, n, d, k, m):
    X, centres, lists = problem("blobs", n, d, k, m)
    weights = np.random.default_rng(2).exponential(size=n)
    found = descend(backend, X, weights, centres, lists, 3, False)
    x, weights, centres = X[lists.rows].astype(np.float64), weights[lists.rows], centres.copy()
    for _ in range(3):
        candidates, distances = listed_distances(X, centres, lists)
        labels = candidates[np.arange(len(x)), distances.argmin(axis=1)]
        for cluster in np.unique(labels):
            centres[cluster] = np.average(x[labels == cluster], 0, weights[labels == cluster])
    assert_array_equal(found.labels, labels)
    assert_allclose(found.centres, centres, atol=1e-12)
    assert_allclose(found.weights, np.bincount(labels, weights, k))
    assert_allclose(found.distances, np.sum((x - centres[labels]) ** 2, axis=1), atol=1e-12)


@pytest.mark.parametrize(("n", "d", "k", "m"), SHAPES[1:3])
def test_hartigans_steps_end_where_no_single_move_pays(backend, n, d, k, m):
    X, centres, lists = problem("blobs", n, d, k, m)
    found = descend(backend, X, None, centres, lists, 200, True)
    candidates, distances = listed_distances(X, found.centres, lists)
    masses, own = found.weights[candidates], found.weights[found.labels]
    joining = distances * np.where(masses > 0, masses / (masses + 1), 1)
    joining[candidates == found.labels[:, None]] = np.inf
    assert np.all(found.distances * own <= joining.min(axis=1) * (own - 1) * 1.00001 + 1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "k", "m"), SHAPES[1:])
@pytest.mark.parametrize("spread", [0, 30])
def test_descents_have_the_same_bits_on_every_backend(backend, kind, n, d, k, m, spread):
    X, centres, lists = problem(kind, n, d, k, m)
    weights = 10.0 ** np.random.default_rng(2).uniform(-spread, spread, n) * (np.arange(n) % 9 > 0)
    found = descend(backend, X, weights, centres, lists, 7, True)
    expected = descend(ArrayApiBackend(np, "cpu"), X, weights, centres, lists, 7, True)
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.centres, expected.centres)
    assert_array_equal(found.weights, expected.weights)
