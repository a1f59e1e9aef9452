"""scikit-learn's own checks and tests, loaded from the installed package, on our classes."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpukmeans
from tests.estimators.variants import VARIANTS

# scikit-learn expects these two to fail for its own k-means classes.
WEIGHTS_ARE_NOT_REPEATS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Seeding draws rows, so weights and repeats give different starts.",
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cls", VARIANTS)
def test_check_estimator(cls):
    check_estimator(cls(), expected_failed_checks=WEIGHTS_ARE_NOT_REPEATS)


DIFFERENCES = {
    "test_kmeans_verbose",  # a progress bar, not lines on standard output
    "test_minibatch_declared_convergence",  # reads those lines too
    "test_score_max_iter",  # the refined start is already the optimum
}
INTERNAL = {
    "test_kmeans_blas_limited_in_openmp_loop",
    "test_kmeans_plusplus_sparse_int64_indices",  # expects a refusal of rows that we take
    "test_kmeans_tol_scaled_by_mean_feature_variance",
    "test_minibatch_kmeans_init_size",
    "test_sample_weight_init",
    "test_sample_weight_zero",
}
"""They test scikit-learn's private variants and limits. Not every version has them all."""


def test_scikit_learns_own_tests_pass_on_our_classes():
    modules = [f"sklearn.cluster.tests.test_{name}" for name in ("k_means", "bisect_k_means")]
    options = ["-q", "-rf", "--tb=no", "-p", "no:cacheprovider", "-p", "tests.estimators.swap"]
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", *modules]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    failed = set(re.findall(r"^FAILED \S*::(\w+)", output.stdout, re.MULTILINE))
    # scikit-learn's own classes would pass the differences, so these show that the swap took.
    assert failed - INTERNAL == DIFFERENCES, output.stdout
    assert int(re.search(r"(\d+) passed", output.stdout)[1]) > 240


@pytest.mark.parametrize("cls", VARIANTS)
def test_data_frames_through_a_pipeline(cls):
    frame = load_iris(as_frame=True).data.rename(index=lambda row: row + 1000)
    model = cls(3, random_state=np.random.default_rng(0))
    result = (
        make_pipeline(StandardScaler(), model).set_output(transform="pandas").fit_transform(frame)
    )
    assert list(result.columns) == [f"{cls.__name__.lower()}{i}" for i in range(3)]
    pd.testing.assert_index_equal(result.index, frame.index)
    assert list(model.feature_names_in_) == list(frame.columns)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[frame.columns[::-1]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(frame.to_numpy())
    assert not hasattr(model.fit(frame.to_numpy()), "feature_names_in_")


def test_grid_search_prefers_the_lower_inertia():
    search = GridSearchCV(gpukmeans.KMeans(random_state=0), {"n_clusters": [1, 3]}, cv=2)
    assert search.fit(load_iris().data).best_params_ == {"n_clusters": 3}


def test_iris_reaches_its_known_optimum():
    for seed in range(10):
        *_, inertia = gpukmeans.k_means(load_iris().data, 3, random_state=seed)
        assert inertia == pytest.approx(78.8514, abs=1e-4)


def test_kmeans_plusplus_picks_weighted_rows_from_each_group(backend):
    X = np.repeat([[0.0], [100.0], [200.0], [1e6]], 10, axis=0) + np.arange(40)[:, None] / 100
    centres, indices = gpukmeans.kmeans_plusplus(
        X, 3, sample_weight=X[:, 0] < 1e5, random_state=0, n_local_trials=3, backend=backend
    )
    assert sorted(indices // 10) == [0, 1, 2]
    np.testing.assert_array_equal(centres, X[indices])
