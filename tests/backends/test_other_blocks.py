"""The contract for sparse and Manhattan blocks, and for lengths, against SciPy and NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gpukmeans.backends.exact import folded_sum
from gpukmeans.backends.select import select_backend
from gpukmeans.sources.memory import ManhattanSource, MemorySource
from tests import truth
from tests.backends.test_contract import make_weights

SHAPES = [(1, 1, 1), (211, 3, 7), (150, 37, 21)]
ON_THE_HOST = pytest.mark.parametrize("name", ["cpu", "array-api"])


def problem(n, d, k, dtype):
    """Quarters, so that ties are exact. Most values are zero."""
    X = np.rint(4 * truth.blobs(n, d, 5)).clip(0, None) / 4
    return X.astype(dtype), X[np.random.default_rng(0).integers(n, size=(3, k))]


def check_distances(source, centres, costs, table):
    block, to_host = source.block, source.backend.to_host
    given, rows = source.backend.asarray(centres), slice(source.n_rows // 3, source.n_rows)
    labels = block.assign(given)
    assert_array_equal(to_host(labels), costs.argmin(axis=1))
    assert_allclose(to_host(block.distances(given, labels[rows], rows)), costs.min(axis=1)[rows])
    assert_allclose(to_host(block.pairwise(given, source.backend.xp.float64)), table)
    nearest = block.nearest_centres(given, count := min(len(centres), 4))
    assert_array_equal(to_host(nearest.labels), np.argsort(costs, kind="stable")[:, :count])
    assert_allclose(to_host(nearest.distances), np.sort(costs)[:, :count])


@ON_THE_HOST
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_a_sparse_block_answers_as_its_dense_rows(name, n, d, k, dtype, weighted):
    (X, path), weights = problem(n, d, k, dtype), make_weights(n, weighted)
    source = MemorySource(select_backend(name, X, 0), csr_array(X), weights)
    squares = truth.squared_distances(X, path[0])
    check_distances(source, path[0], squares, np.sqrt(squares))
    assert source.value_range.largest == X.max()
    assert_array_equal(source.take(np.arange(n)[::-2]), X[::-2])
    assert_array_equal(source.block.squared_lengths(), np.sum(X**2, axis=1))
    assert_array_equal(
        source.block.scaled(np.arange(d) / 2, 1, False).toarray(), X * np.arange(d) / 2
    )

    factors, state = source.host_weights(), source.start_lloyd(path[:1])
    for centres in path:
        sums, labels = state.step(centres[None], np.ones(1, bool)).sums, truth.nearest(X, centres)
        expected = np.eye(k)[labels].T @ (factors[:, None] * np.column_stack([X, np.ones(n)]))
        assert_array_equal(state.labels(0), labels)
        assert_allclose(sums[0].sum(axis=0), expected)
    source.sparse_block.add_to(added := np.zeros((k, d)), labels, factors)
    assert_allclose(added, expected[:, :-1])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_a_manhattan_block_gives_city_block_distances_and_medians(backend, n, d, k, weighted):
    X, path = problem(n, d, k, np.float32)
    counts = (np.arange(n) + 1) % 3 if weighted else np.ones(n, int)
    source = ManhattanSource(backend, X, counts if weighted else None)
    table = cdist(X, path[0], "cityblock")
    check_distances(source, path[0], table, table)

    state = source.start_lloyd(backend.asarray(path[:1]))
    for centres in path:
        step = state.step(backend.asarray(centres[None]), backend.asarray(np.ones(1, bool)))
        labels = cdist(X, centres, "cityblock").argmin(axis=1)
        assert_array_equal(backend.to_host(state.labels(0)), labels)
        assert_array_equal(backend.to_host(step.sums).ravel(), np.bincount(labels, counts, k))
        for cluster in np.unique(labels[counts > 0]):
            rows = X.repeat(counts * (labels == cluster), axis=0)
            assert_array_equal(backend.to_host(step.medians)[0, cluster], np.median(rows, axis=0))


@pytest.mark.parametrize("d", [1, 3, 8, 17, 100, 384])
def test_lengths_have_the_same_bits_everywhere(backend, d):
    X = truth.blobs(50, d, 3)
    found = backend.to_host(backend.open(X, None).squared_lengths())
    assert_array_equal(found, folded_sum(np, X * X))
    assert_allclose(found, np.linalg.norm(X, axis=1) ** 2, rtol=1e-14)
