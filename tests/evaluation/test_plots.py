"""Each plot draws the right numbers, and renders."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from gpukmeans import KMeans, choose_k, plots
from gpukmeans.plots.common import colours
from tests import truth

X = truth.blobs(300, 2, 3, spread=8)
LABELS = np.arange(300) % 3


@pytest.fixture
def backend(backend, monkeypatch):
    """The plots have no `backend` parameter."""
    monkeypatch.setattr("gpukmeans.metrics.inputs.select_backend", lambda *_: backend)
    return backend


@pytest.fixture
def ax():
    figure = Figure(figsize=(3, 3), dpi=40)
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), format="png")


def test_clusters_with_a_models_centres(ax):
    model = KMeans(3, random_state=0).fit(X)
    assert plots.clusters(X, model, ax=ax) is ax
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), X)
    np.testing.assert_allclose(ax.collections[0].get_facecolors()[:, :3], colours(3)[model.labels_])
    np.testing.assert_allclose([text.xy for text in ax.texts], model.cluster_centers_)


def test_a_new_figure_by_default():
    pyplot.switch_backend("agg")
    ax = plots.clusters(X[:, :1], LABELS)
    assert ax is pyplot.gca()
    pyplot.close(ax.figure)


@pytest.mark.parametrize("d", [5, 100])
def test_projection_is_onto_principal_components(backend, ax, d):
    rows = truth.blobs(300, d, 3, spread=4) + 1e6
    plots.clusters(backend.asarray(rows), backend.asarray(LABELS), ax=ax)
    expected = PCA(2, svd_solver="full").fit_transform(rows)
    np.testing.assert_allclose(np.abs(ax.collections[0].get_offsets()), np.abs(expected), atol=1e-4)


def test_many_rows_become_an_image_that_keeps_a_lone_row(ax):
    rows = np.vstack([np.random.default_rng(0).random((50_000, 2)), [3, 3]])
    plots.clusters(rows, np.arange(50_001) // 50_000, ax=ax)
    assert not ax.collections
    corner = np.asarray(ax.images[0].get_array())[150:, 200:]
    np.testing.assert_allclose(corner[corner[..., 3] > 0.3][:, :3], colours(2)[1:])


def test_a_far_row_is_reported_and_does_not_squash_the_rest(ax):
    rows = np.vstack([np.c_[X, X], np.full(4, 1e8)])
    plots.clusters(rows, np.append(LABELS, 3), ax=ax)
    assert np.ptp(ax.get_xlim()) < 100
    assert ax.texts[0].get_text() == "1 far row not shown"


@pytest.mark.parametrize("plot", [plots.clusters, plots.profiles])
@pytest.mark.parametrize(("n", "d", "k"), [(1, 3, 1), (2, 100, 2), (30_000, 2, 1), (200, 3, 100)])
def test_constant_rows_and_odd_shapes(ax, plot, n, d, k):
    plot(np.ones((n, d)), np.arange(n) % k, ax=ax)
    assert np.all(np.isfinite([ax.get_xlim(), ax.get_ylim()]))


def test_colours_differ():
    assert len(np.unique(colours(60).round(2), axis=0)) == 60


@pytest.mark.parametrize("plot", [plots.clusters, plots.profiles, plots.silhouette])
def test_users_text_is_not_mathtext(ax, plot):
    name = r"$\nope_$"  # as mathtext, rendering this raises
    plot(pd.DataFrame(X, columns=[name, "y"]), np.array([name, "b", "c"])[LABELS], ax=ax)
    assert any(name in text.get_text() for text in [*ax.texts, *ax.get_yticklabels()])


def test_centre_paths_from_a_callback(ax):
    steps = []
    KMeans(5, init="random", n_init=2, refine=False, callback=steps.append, random_state=0).fit(X)
    plots.centre_paths(X, steps, ax=ax)
    expected = np.stack([step.centres for step in steps if step.restart == 0], axis=1)
    np.testing.assert_allclose(ax.collections[1].get_segments(), expected)


def test_inertia_curve(ax):
    model = KMeans(5, refine=False, random_state=0).fit(X)
    plots.inertia_curve(model, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.inertia_history_)


@pytest.mark.parametrize(
    ("plot", "column"),
    [(plots.elbow, "inertia"), (plots.gap, "gap"), (plots.silhouette_by_k, "silhouette")],
)
def test_curves_against_k(ax, plot, column):
    choice = choose_k(X, range(2, 6), random_state=0)
    plot(choice, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), choice.column(column))
    assert "recommended: k=3" in ax.get_legend_handles_labels()[1]


def test_silhouette_weights_its_sample(backend, ax):
    rows = np.random.default_rng(0).normal(size=(2010, 2))
    labels = np.r_[rows[:2000, 0] > 0, [2] * 10]
    rows[2000:] += 100
    plots.silhouette(backend.asarray(rows), labels, sample_size=600, ax=ax)
    assert ax.lines[1].get_xdata()[0] == pytest.approx(silhouette_score(rows, labels), abs=0.03)
    assert len(ax.collections) == 3
    assert ax.get_yticklabels()[2].get_text() == "2  (10)"


def test_profiles_show_the_telling_features(backend, ax):
    rows = np.random.default_rng(0).normal(size=(300, 5)) * [1e6, 1, 1, 0, 1]
    rows[:, [1, 4]] += np.outer(LABELS, [5, -2])
    plots.profiles(backend.asarray(rows), LABELS, feature_names="abcde", max_features=2, ax=ax)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["b", "e"]
    means = np.array([rows[label == LABELS][:, [1, 4]].mean(axis=0) for label in range(3)])
    expected = (means - means.mean(axis=0)) / rows[:, [1, 4]].std(axis=0)
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    numbers = [float(text.get_text()) for text in ax.texts]
    np.testing.assert_allclose(numbers, means.ravel(), rtol=0.05)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.clusters(X, LABELS[1:]), "but X has 300 rows"),
        (lambda: plots.clusters(X, LABELS, np.eye(3)), "Centres have shape"),
        (lambda: plots.clusters(X, LABELS, np.eye(2)), "do not match"),
        (lambda: plots.clusters(X, LABELS, features=(0, "age")), "no column 'age'"),
        (lambda: plots.profiles(X, LABELS, feature_names=["a"]), "has 1 names"),
        (lambda: plots.centre_paths(X, []), "callback"),
        (lambda: plots.inertia_curve(KMeans()), "fitted"),
        (lambda: plots.gap(choose_k(X, [2], n_references=0)), "n_references=0"),
    ],
)
def test_bad_input_names_its_cause(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
