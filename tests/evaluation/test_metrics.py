"""The scores equal scikit-learn's in float64, and direct differences where those fall short."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics as theirs
from threadpoolctl import threadpool_limits

from gpukmeans import metrics
from gpukmeans.arrays import to_host
from gpukmeans.metrics.inputs import EncodedLabels
from gpukmeans.metrics.silhouette import silhouettes
from gpukmeans.sources.memory import MemorySource
from tests import truth

SCORES = ["silhouette_score", "davies_bouldin_score", "calinski_harabasz_score"]
each_score = pytest.mark.parametrize("score", SCORES)


def clustered(n, d, k, dtype=np.float64):
    X = truth.blobs(n, d, k, spread=2, dtype=dtype)
    return X, truth.nearest(X, X[:k])


def true_silhouettes(X, labels):
    return theirs.silhouette_samples(cdist(X, X), labels, metric="precomputed")


def true_indices(X, labels):
    """Davies-Bouldin and Calinski-Harabasz, about means that are exact fractions."""
    exact = np.vectorize(Fraction)(X.astype(np.float64))
    groups = [exact[labels == label] for label in np.unique(labels)]
    means = np.array([group.sum(axis=0) / len(group) for group in groups])
    squares = [((g - m).astype(float) ** 2).sum(axis=1) for g, m in zip(groups, means, strict=True)]
    radii = np.array([np.sqrt(square).mean() for square in squares])
    gaps = np.linalg.norm((means[:, None] - means).astype(float), axis=2)
    np.fill_diagonal(gaps, np.inf)
    offsets = (means - exact.sum(axis=0) / len(X)).astype(float)
    between = np.array([len(group) for group in groups]) @ (offsets**2).sum(axis=1)
    ratio = between / sum(map(np.sum, squares)) * (len(X) - len(groups)) / (len(groups) - 1)
    return ((radii[:, None] + radii) / gaps).max(axis=1).mean(), ratio


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), [(5, 1, 2), (601, 3, 7), (330, 70, 4), (403, 9, 250)])
def test_scores_match_scikit_learn(backend, n, d, k, dtype):
    X, labels = clustered(n, d, k, dtype)
    given = backend.asarray(X), backend.asarray(labels)
    values = metrics.silhouette_samples(*given, backend=backend)
    assert type(values) is type(given[0])
    np.testing.assert_allclose(to_host(values), true_silhouettes(X, labels), atol=1e-12)
    for score in SCORES:
        expected = getattr(theirs, score)(X.astype(np.float64), labels)
        assert getattr(metrics, score)(*given, backend=backend) == pytest.approx(expected, rel=1e-7)


def hard_inputs():
    labels = np.arange(400) % 4
    corners = np.c_[labels % 2, labels // 2] + np.random.default_rng(0).normal(0, 0.05, (400, 2))
    far, farther = np.vstack([corners, [1e8, 0]]), np.vstack([[1e20, 0], corners])
    return {
        "float32 offset": ((corners + 1e4).astype(np.float32), labels),
        "timestamps": (corners + 1.7e9, labels),
        "huge": ((corners * 1e20).astype(np.float32), labels),
        "tiny": (corners * 1e-30, labels),
        "far row alone": (far.astype(np.float32), np.append(labels, 4)),
        "far row in a cluster": (far, np.append(labels, 0)),
        "far row first": (farther, np.append(-1, labels)),
        "far cluster": (corners + 1e9 * (labels == 1)[:, None], labels),
        "duplicates": (corners.round(1) + 1e3, labels),
    }


@pytest.mark.parametrize("name", hard_inputs())
def test_hard_numbers(backend, name):
    X, labels = hard_inputs()[name]
    values = to_host(metrics.silhouette_samples(backend.asarray(X), labels, backend=backend))
    np.testing.assert_allclose(values, true_silhouettes(X, labels), atol=1e-10)
    found = [
        getattr(metrics, score)(backend.asarray(X), labels, backend=backend) for score in SCORES[1:]
    ]
    np.testing.assert_allclose(found, true_indices(X, labels), rtol=1e-10)


def test_slabs_and_tiles_do_not_show(backend, monkeypatch):
    monkeypatch.setattr("gpukmeans.metrics.silhouette._SUM_CELLS", 3 * 512)
    monkeypatch.setattr("gpukmeans.backends.array_api.cluster_sums._TILE_CELLS", 300**2)
    monkeypatch.setattr("gpukmeans.metrics.squares._SLAB_CELLS", 1000)
    monkeypatch.setattr("gpukmeans.metrics.dispersion._SLAB_CELLS", 1000)
    monkeypatch.setattr(backend, "slab_cells", 1000)
    X, labels = clustered(1301, 2, 3)
    values = metrics.silhouette_samples(backend.asarray(X), labels, backend=backend)
    np.testing.assert_allclose(to_host(values), true_silhouettes(X, labels), atol=1e-12)
    for metric in ("cosine", "manhattan"):
        found = metrics.silhouette_score(backend.asarray(X), labels, backend=backend, metric=metric)
        assert found == pytest.approx(theirs.silhouette_score(X, labels, metric=metric), rel=1e-10)
    many = np.arange(1301) % 50
    expected = theirs.davies_bouldin_score(X, many)
    assert metrics.davies_bouldin_score(backend.asarray(X), many, backend=backend) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("ks", [(4,), (2, 5, 9)])
def test_weighted_partitions_in_one_pass(backend, ks):
    X, weights = truth.blobs(600, 3, 5), np.random.default_rng(0).uniform(1, 3, 600)
    labellings = [truth.nearest(X, X[:k]) for k in ks]
    source = MemorySource(backend, X, weights)
    found = to_host(silhouettes(source, [EncodedLabels.of(labels, 600) for labels in labellings]))
    for values, labels in zip(found, labellings, strict=True):
        is_own = labels[:, None] == np.unique(labels)
        shares = is_own * weights[:, None]
        means = cdist(X, X) @ shares / (shares.sum(axis=0) - shares)
        a, b = means[is_own], np.where(is_own, np.inf, means).min(axis=1)
        np.testing.assert_allclose(values, (b - a) / np.maximum(a, b), atol=1e-12)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("cosine", {}),
        ("manhattan", {}),
        ("sqeuclidean", {}),
        ("minkowski", {"p": 3}),
        ("precomputed", {}),
        (lambda a, b: np.abs(a - b).max(), {}),
    ],
)
def test_other_metrics(backend, metric, options):
    X, labels = clustered(40, 3, 3)
    X[7:10] = 0
    X = cdist(X, X) if metric == "precomputed" else X
    values = metrics.silhouette_samples(
        backend.asarray(X), labels, backend=backend, metric=metric, **options
    )
    expected = theirs.silhouette_samples(X, labels, metric=metric, **options)
    np.testing.assert_allclose(to_host(values), expected, atol=1e-12)


def test_boolean_metrics_read_numbers_as_true_or_false():
    X, labels = np.random.default_rng(0).integers(4, size=(40, 8)), np.arange(40) % 3
    expected = theirs.silhouette_score(X > 0, labels, metric="dice")
    assert metrics.silhouette_score(X, labels, metric="dice", n_jobs=2) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
@pytest.mark.parametrize(
    "name", ["timestamps", "tiny", "far row first", "far cluster", "duplicates"]
)
def test_sums_from_moments_match_sums_over_pairs(backend, name, metric):
    X, labels = hard_inputs()[name]
    rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    expected = theirs.silhouette_samples(cdist(rows, rows) ** 2, labels, metric="precomputed")
    values = metrics.silhouette_samples(backend.asarray(X), labels, backend=backend, metric=metric)
    # Rounding a unit row moves it by 1e-16, and these are as close as 1e-11.
    np.testing.assert_allclose(
        to_host(values), expected, atol=1e-4 if metric == "cosine" else 1e-10
    )


def test_sparse_rows_far_from_the_origin():
    X, labels = hard_inputs()["timestamps"]
    values = metrics.silhouette_samples(sparse.coo_array(X), labels)
    np.testing.assert_allclose(values, true_silhouettes(X, labels), atol=1e-10)


@pytest.mark.parametrize("name", ["cpu", "array-api"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows(metric, name):
    X, labels = sparse.random_array((200, 60), density=0.05, rng=0), np.arange(200) % 3
    expected = theirs.silhouette_samples(X.toarray(), labels, metric=metric)
    values = metrics.silhouette_samples(X, labels, metric=metric, backend=name)
    np.testing.assert_allclose(values, expected, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_sample_is_scikit_learns(backend, metric):
    X, labels = clustered(200, 3, 3)
    X = cdist(X, X) if metric == "precomputed" else X
    options = {"sample_size": 50, "random_state": 3, "metric": metric}
    found = metrics.silhouette_score(
        backend.asarray(X), backend.asarray(labels), backend=backend, **options
    )
    assert found == pytest.approx(theirs.silhouette_score(X, labels, **options), rel=1e-10)


@each_score
def test_any_container_and_any_labels(score):
    X, labels = clustered(120, 3, 3)
    X = np.round(10 * X)
    expected = pytest.approx(getattr(theirs, score)(X, labels), rel=1e-10)
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for rows in (X.tolist(), pd.DataFrame(X), X.astype(np.int16), X.astype(np.float16), frozen):
        assert getattr(metrics, score)(rows, labels) == expected
    for names in (["b", "a", "c"], [-1, 7, 3], [2**40, 0, 5], [0.5, 1.5, -2]):
        assert getattr(metrics, score)(X, pd.Series(np.array(names)[labels])) == expected


@each_score
@pytest.mark.parametrize("X", [np.ones((6, 2)), np.repeat([[0.1], [0.7]], 3, axis=0)])
def test_clusters_without_spread(backend, score, X):
    labels = [0, 0, 0, 1, 1, 1]
    expected = {SCORES[0]: float(np.ptp(X) > 0), SCORES[1]: 0.0, SCORES[2]: 1.0}[score]
    assert getattr(metrics, score)(backend.asarray(X), labels, backend=backend) == expected


def test_threads_do_not_change_a_bit():
    X, labels = clustered(60_000, 8, 5, np.float32)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            values = metrics.silhouette_samples(X[:9000], labels[:9000])
            others = [
                metrics.silhouette_score(X[:1500], labels[:1500], metric=metric)
                for metric in ("cosine", "manhattan", "chebyshev")
            ]
            results.append(
                [*values, *others, *(getattr(metrics, s)(X, labels) for s in SCORES[1:])]
            )
    assert results[0] == results[1]


def test_memory_does_not_grow_with_rows_times_clusters():
    X, labels = truth.blobs(8000, 2, 4), np.arange(8000) // 2
    for score in SCORES:
        getattr(metrics, score)(X[:10], labels[:10])  # compiles
    tracemalloc.start()
    for score in SCORES:
        getattr(metrics, score)(X, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 4000 * 8 / 2


@each_score
@pytest.mark.parametrize(
    ("X", "labels", "message"),
    [
        ([[0, 1], [2, np.nan], [4, 5]], [0, 0, 1], "NaN at row 1, column 1"),
        ([[0, 1], [2, 3], [np.inf, 5]], [0, 0, 1], "infinity at row 2, column 0"),
        ([[0], [1e200], [2]], [0, 0, 1], "beyond the limit"),
        ([[0], [1e-200], [3e-200]], [0, 0, 1], "too small to square"),
        ([0, 1, 2], [0, 0, 1], "2D array"),
        ([["a"], ["b"], ["c"]], [0, 0, 1], "table of numbers"),
        ([[0], [1], [2]], [0, 1], "but X has 3 rows"),
        ([[0], [1], [2]], [0, 0, 0], "Number of labels is 1"),
        ([[0], [1], [2]], [0, 1, 2], "Number of labels is 3"),
        ([[0], [1], [2]], [0, np.nan, 1], "NaN at row 1"),
        ([[0], [1], [2]], ["a", None, "a"], "missing values"),
    ],
)
def test_bad_input_names_its_cause(score, X, labels, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, score)(X, labels)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((3, 2)), {"metric": "precomputed"}, "square"),
        (np.ones((3, 3)), {"metric": "precomputed"}, "diagonal"),
        (np.eye(3) - 1, {"metric": "precomputed"}, "negative"),
        (np.eye(3), {"metric": "mahalanobis"}, "needs its VI"),
        (np.eye(3), {"metric": "nearness"}, "nearness"),
        (np.eye(3), {"sample_size": 0}, "sample_size"),
        (sparse.eye_array(3), {"metric": "chebyshev"}, "Sparse X takes"),
    ],
)
def test_bad_silhouette_options(X, options, message):
    with pytest.raises(ValueError, match=message):
        metrics.silhouette_score(X, [0, 0, 1], **options)


def test_agreement_of_device_labels(backend):
    first, second = backend.asarray(np.array([0, 0, 1, 1])), backend.asarray(np.array([0, 0, 1, 2]))
    assert metrics.adjusted_rand_score(first, second) == pytest.approx(4 / 7)
    assert metrics.normalized_mutual_info_score(first, second) == pytest.approx(0.8)
    found = metrics.normalized_mutual_info_score(first, second, average_method="max")
    assert found == pytest.approx(2 / 3)


def test_parallel_rows_in_different_clusters_have_no_cosine_silhouette():
    X = np.random.default_rng(0).uniform(1, 9, (60, 1)) * [1.0, 2.0, 4.0]
    assert not metrics.silhouette_samples(X, np.arange(60) // 2, metric="cosine").any()


def test_a_sample_follows_numpys_global_seed():
    X, labels = clustered(200, 3, 3)
    found = []
    for library in metrics, theirs:
        np.random.seed(4)
        found.append(library.silhouette_score(X, labels, sample_size=50))
    assert found[0] == pytest.approx(found[1], rel=1e-10)
