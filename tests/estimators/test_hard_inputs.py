"""Numbers that other k-means libraries get wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpukmeans import KMeans, kmeans_plusplus
from tests import truth

SQUARE = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])


def around(centres, dtype=np.float32):
    rows = np.repeat(centres, 500, axis=0)
    return (rows + np.random.default_rng(0).normal(0, 0.05, rows.shape)).astype(dtype)


def with_far_row(array, value):
    return np.vstack([array, np.full((1, array.shape[1]), value, array.dtype)])


AWKWARD = {
    "offset": (around(SQUARE) + 1e4, SQUARE + 1e4),
    "map coordinates": (
        (around(SQUARE) * 0.01 + (48.85, 2.35)).astype(np.float32),
        SQUARE * 0.01 + (48.85, 2.35),
    ),
    "timestamps": (around(SQUARE, np.float64) + 1.7e9, SQUARE + 1.7e9),
    "32 features": (around(np.eye(4, 32) + 1e3), np.eye(4, 32) + 1e3),
    "far row": (with_far_row(around(SQUARE), 1e8), with_far_row(SQUARE, 1e8)),
    "fill value": (with_far_row(around(SQUARE), 3e38), with_far_row(SQUARE, 3e38)),
    "huge": (around(SQUARE) * 1e20, SQUARE * 1e20),
    "tiny": (around(SQUARE) * 1e-30, SQUARE * 1e-30),
}


@pytest.mark.parametrize("seeded", [False, True])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_scales(backend, case, seeded):
    X, centres = AWKWARD[case]
    model = KMeans(
        len(centres), init="k-means++" if seeded else centres, random_state=0, backend=backend
    ).fit(X)
    assert_array_equal(model.labels_, truth.nearest(X, model.cluster_centers_))
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx(truth.inertia(X, model.cluster_centers_), rel=1e-12)
    groups = np.arange(len(X)) // 500
    assert len(set(zip(groups, model.labels_, strict=True))) == len(set(model.labels_))
    assert len(set(model.labels_)) == len(centres)
    means = [X[model.labels_ == label].mean(axis=0, dtype=float) for label in range(len(centres))]
    assert_allclose(model.cluster_centers_, means, rtol=100 * np.finfo(X.dtype).eps)


def test_long_runs_of_one_value_give_exact_centres():
    X = np.repeat(np.float32([255, 20]), [10_000_000, 2_000_000])[:, None]
    assert KMeans(2, init=[[200], [50]]).fit(X).cluster_centers_.tolist() == [[255], [20]]


def test_inertia_keeps_counting_past_float32():
    X = np.tile(np.float32([1, -1]), 10_000_000)[:, None]
    assert KMeans(1).fit(X).inertia_ == 2e7


def test_a_weightless_row_holds_no_cluster(backend):
    X = np.array([[0.0], [1], [10], [11], [1000]])
    model = KMeans(2, init=[[5], [500]], backend=backend).fit(X, sample_weight=[1, 1, 1, 1, 0])
    assert sorted(model.cluster_centers_.ravel()) == [0.5, 10.5]


@pytest.mark.parametrize("far", [30.0, 1e6, 1e90])
@pytest.mark.parametrize("weightless", [False, True])
def test_a_far_row_does_not_end_the_run_early(backend, weightless, far):
    X = np.random.default_rng(0).random((1000, 2))
    alone = KMeans(6, init=X[:6], backend=backend).fit(X)
    init = X[:6] if weightless else with_far_row(X[:6], far)
    weights = np.append(np.ones(1000), 0 if weightless else 1)
    model = KMeans(len(init), init=init, backend=backend).fit(
        with_far_row(X, far), sample_weight=weights
    )
    assert model.n_iter_ == alone.n_iter_ > 5
    assert_array_equal(model.cluster_centers_[:6], alone.cluster_centers_)


def test_weights_scale_the_inertia(backend):
    X = around(SQUARE)
    plain = KMeans(4, init=SQUARE, backend=backend).fit(X)
    heavy = KMeans(4, init=SQUARE, backend=backend).fit(X, sample_weight=np.full(len(X), 5))
    assert heavy.inertia_ == pytest.approx(5 * plain.inertia_, rel=1e-12)


@pytest.mark.parametrize("settings", [{}, {"refine": False, "init": "random", "n_init": 1}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_as_many_distinct_rows_as_clusters(dtype, settings):
    X = np.repeat(np.random.default_rng(0).normal(size=(10, 3)), 20, axis=0).astype(dtype)
    for seed in range(20):
        # A centre that did not start on its rows may miss them by the rounding of a division.
        assert KMeans(10, random_state=seed, **settings).fit(X).inertia_ <= 1e-28 * bool(settings)


@pytest.mark.parametrize("copies", [20, 2000])
def test_fewer_distinct_rows_than_clusters(backend, copies):
    X = np.repeat(np.random.default_rng(0).normal(size=(3, 2)), copies, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(5, random_state=0, backend=backend).fit(X)
    assert model.inertia_ == 0
    assert model.n_iter_ == 1


@pytest.mark.parametrize("refine", [True, False])
def test_a_few_far_rows_among_millions_get_a_centre(refine):
    X = truth.blobs(2_000_000, 2, 7, spread=30, dtype=np.float32)
    X[1_234_567:1_234_597] += 3000
    for seed in range(3):
        labels = KMeans(8, random_state=seed, refine=refine, max_iter=3).fit(X).labels_
        assert np.count_nonzero(labels == labels[1_234_567]) == 30


def test_seeding_alone_samples_without_losing_far_rows():
    X = truth.blobs(300_000, 2, 7, spread=30)
    X[123_456:123_486] += 1e4
    centres, indices = kmeans_plusplus(X, 8, random_state=0)
    assert_array_equal(centres, X[indices])
    assert np.count_nonzero((indices >= 123_456) & (indices < 123_486)) == 1


@pytest.mark.parametrize("dtypes", [(np.float32, np.float64), (np.float64, np.float32)])
def test_predict_in_another_precision(backend, dtypes):
    model = KMeans(4, init=SQUARE, backend=backend).fit(around(SQUARE, dtypes[0]))
    X = np.random.default_rng(1).random((300, 2)).astype(dtypes[1])
    assert_array_equal(model.predict(X), truth.nearest(X, model.cluster_centers_))


def test_the_callers_arrays_are_unchanged(backend):
    given = around(SQUARE) + 1e4, SQUARE + 1e4, np.linspace(0, 3, 2000)
    X, init, weights = (array.copy() for array in given)
    KMeans(4, init=init, copy_x=False, backend=backend).fit(X, sample_weight=weights).score(
        X, None, weights
    )
    for after, before in zip((X, init, weights), given, strict=True):
        assert_array_equal(after, before)


def read_only(X, folder):
    X = X.copy()
    X.flags.writeable = False
    return X


def memory_mapped(X, folder):
    np.save(folder / "rows.npy", X)
    return np.load(folder / "rows.npy", mmap_mode="r")


CONTAINERS = {
    "read-only": read_only,
    "memory-mapped": memory_mapped,
    "strided": lambda X, _: np.repeat(np.repeat(X[::-1], 2, axis=0), 3, axis=1)[::-2, ::3],
    "Fortran": lambda X, _: np.asfortranarray(X),
    "int64": lambda X, _: X.astype(np.int64),
    "int8": lambda X, _: X.astype(np.int8),
    "float16": lambda X, _: X.astype(np.float16),
    "big-endian": lambda X, _: X.astype(">f8"),
    "list": lambda X, _: X.tolist(),
    "DataFrame": lambda X, _: pd.DataFrame(X),
}


@pytest.mark.parametrize("name", ["cpu", "array-api"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_the_same_labels(container, name, tmp_path):
    X = np.rint(truth.blobs(3000, 11, 6) * 10)
    model = KMeans(6, random_state=0, backend=name)
    expected = model.fit(X).labels_
    assert_array_equal(model.fit(CONTAINERS[container](X, tmp_path)).labels_, expected)


@pytest.mark.huge
def test_more_than_two_billion_elements():
    X = np.zeros((2**21 + 100, 1024), np.uint8)
    X[-50:] = 9
    model = KMeans(2, init=np.full((2, 1024), [[1.0], [7.0]])).fit(X)
    assert_array_equal(np.flatnonzero(model.labels_), np.arange(len(X) - 50, len(X)))
    assert model.inertia_ == 0


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


ROWS, ONES = np.arange(60.0).reshape(20, 3), np.ones(20)


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (spoiled(ROWS, ([7, 9], [2, 0]), np.nan), None, "NaN at row 7, column 2"),
        (spoiled(ROWS, (19, 1), -np.inf).astype("f4"), None, "infinity at row 19, column 1"),
        (spoiled(ROWS, (0, 1), 1e200), None, "beyond the limit of 1e.100, at row 0, column 1"),
        (np.ma.masked_equal(ROWS, 7), None, "masked value at row 2, column 1"),
        (ROWS * 1e-200, None, "too small"),
        (ROWS, spoiled(ONES, 4, -1), "negative weight at row 4"),
        (ROWS, spoiled(ONES, 5, np.nan), "NaN at row 5"),
        (ROWS, ONES * 0, "all zero"),
        (ROWS, ONES[1:], r"expected \(20,\)"),
        (ROWS[:2], None, "n_samples=2 should be >= n_clusters=3"),
        (ROWS[:0], None, "0 sample"),
        (ROWS[0], None, "2D array"),
        (ROWS[None], None, "dim 3"),
        (ROWS * 1j, None, "Complex"),
    ],
)
def test_bad_input_is_named(backend, X, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(3, backend=backend).fit(X, sample_weight=weights)


def test_predict_refuses_bad_values(backend):
    with pytest.raises(ValueError, match="NaN at row 3, column 1"):
        KMeans(3, init=ROWS[:3], backend=backend).fit(ROWS).predict(spoiled(ROWS, (3, 1), np.nan))
