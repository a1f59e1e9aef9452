"""`choose_k` finds planted clusters, finds none in one cloud, and reports true figures."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as theirs
from sklearn.datasets import load_iris
from threadpoolctl import threadpool_limits

from gpukmeans import choose_k
from gpukmeans.selection.elbow import find_elbow


def planted(centres, sizes, spreads=1.0):
    """Rows around the centres, and their true labels."""
    centres = np.asarray(centres, dtype=float)
    labels = np.repeat(np.arange(len(centres)), sizes)
    noise = np.random.default_rng(0).normal(size=(len(labels), centres.shape[1]))
    return centres[labels] + noise * np.broadcast_to(spreads, len(centres))[labels, None], labels


@pytest.mark.parametrize("shortcuts", [True, False])
def test_the_table_holds_the_true_scores(backend, shortcuts, monkeypatch):
    if not shortcuts:
        monkeypatch.setattr("gpukmeans.selection.descent._HARTIGAN_WORK", 0)
    X, labels = planted(12 * np.eye(3), 40)
    choice = choose_k(
        backend.asarray(X), [2, 3, 4], n_references=2, n_seeds=1, random_state=0, backend=backend
    )
    assert (choice.k, choice.has_clusters, choice.best_split) == (3, True, 3)
    assert choice.column("k").tolist() == [1, 2, 3, 4]
    row = choice.table[2]
    assert choice.table[0].inertia == pytest.approx(120 * X.var(axis=0).sum())
    assert row.inertia == pytest.approx(
        sum(40 * X[labels == c].var(axis=0).sum() for c in range(3))
    )
    assert row.silhouette == pytest.approx(theirs.silhouette_score(X, labels))
    assert row.davies_bouldin == pytest.approx(theirs.davies_bouldin_score(X, labels))
    assert row.calinski_harabasz == pytest.approx(theirs.calinski_harabasz_score(X, labels))
    assert row.stability == 1 > choice.table[3].stability


GRID = [(x + 0.3 * y, y) for x in range(5) for y in range(3)]
UNBALANCED = [(0, 0), (12, 0), (6, 11), (120, 0), (140, 0), (130, 17), (150, 17)]


@pytest.mark.parametrize(
    ("centres", "sizes", "spreads"),
    [
        (6 * np.array(GRID), 80, 1),
        (UNBALANCED, [600] * 3 + [30] * 4, [1] * 3 + [2] * 4),
        ([[0], [6]], 150, 1),
        ([(0, 0), (6, 0), (60, 0), (0, 60), (60, 60), (120, 20)], 150, 1),
        (5 * np.eye(6, 100), 100, 1),
        (np.eye(4) * 10 + 1.7e9, 100, 1),
    ],
    ids=["grid", "unbalanced", "one feature", "close pair", "many features", "offset"],
)
def test_planted_clusters(centres, sizes, spreads):
    choice = choose_k(planted(centres, sizes, spreads)[0], range(2, 19), random_state=0)
    assert choice.k == len(centres)
    assert choice.reason.startswith(f"k={len(centres)}: picked by")


@pytest.mark.parametrize("d", [1, 2, 20])
@pytest.mark.parametrize("kind", ["uniform", "normal", "exponential", "lognormal"])
def test_one_cloud_has_no_clusters(kind, d):
    X = getattr(np.random.default_rng(0), kind)(size=(800, d))
    choice = choose_k(X, n_seeds=0, random_state=0)
    assert (choice.k, choice.has_clusters) == (1, False)
    assert choice.reason.startswith("No clear clusters")
    assert choice.best_split > 1


@pytest.mark.parametrize(
    ("n", "d", "shares"),
    [
        (500, 3, [1, 1, 1]),
        (500, 2, [1, 1, 1]),
        (300, 3, [1, 1]),
        (2000, 2, [1, 2, 5, 8, 4]),
        (400, 1, [1, 3, 4, 2]),
        (5000, 6, [4, 1]),
    ],
)
def test_independent_ratings_have_no_clusters(n, d, shares):
    ratings = np.random.default_rng(0).choice(len(shares), (n, d), p=shares / np.sum(shares))
    for X in ratings + 1, ((ratings - ratings.mean(axis=0)) / ratings.std(axis=0)).astype("f4"):
        assert choose_k(X, n_seeds=0, random_state=0).k == 1


@pytest.mark.parametrize("centres", [[[1.5] * 4, [4.5] * 4], [[1, 1, 5], [5, 1, 1], [1, 5, 1]]])
def test_groups_among_ratings_are_found(centres):
    X = planted(centres, 200, 0.6)[0].round().clip(1, 5)
    assert choose_k(X, random_state=0).k == len(centres)


def test_the_gap_and_the_noise_of_a_line_match_theory():
    """Uniform noise on a line keeps 1/k^2 of its inertia; a Gaussian keeps 1 - 2/pi at k=2."""
    row = choose_k(np.random.default_rng(0).normal(size=(3000, 1)), [2], random_state=0).table[1]
    assert row.gap == pytest.approx(np.log(0.25 / (1 - 2 / np.pi)), abs=0.06)
    assert row.noise_border == pytest.approx(1, abs=0.15)


def test_iris_inertia():
    table = pd.DataFrame(choose_k(load_iris().data, random_state=0).table).set_index("k")
    np.testing.assert_allclose(table.inertia[[2, 3]], [152.348, 78.8514], rtol=1e-4)


def test_a_sample_keeps_a_small_far_group_and_estimates_the_inertia():
    X, _ = planted([(0, 0), (12, 0), (0, 12), (900, 900)], [100_000] * 3 + [30])
    choice = choose_k(X.astype(np.float32), range(2, 7), sample_size=3000, random_state=0)
    assert choice.k == 4
    assert "only 0.01% of the rows" in choice.reason
    assert choice.n_sampled <= 3000
    assert choice.table[3].inertia == pytest.approx(2 * len(X), rel=0.1)
    assert f"sample of {choice.n_sampled:,} of 300,030 rows" in str(choice)


def test_weights_count():
    X, labels = planted(12 * np.eye(4), 60)
    choice = choose_k(X, range(2, 7), sample_weight=5.0 * (labels > 0), random_state=0)
    assert choice.k == 3
    assert choice.table[0].inertia == pytest.approx(5 * 180 * X[labels > 0].var(axis=0).sum())


@pytest.mark.parametrize("distinct", [1, 2, 5])
@pytest.mark.parametrize("copies", [30, 1000])
def test_few_distinct_rows(distinct, copies):
    X = np.random.default_rng(0).normal(size=(distinct, 3)).repeat(copies, axis=0)
    choice = choose_k(X, random_state=0)
    assert choice.k == choice.table[-1].k == distinct
    assert choice.table[-1].inertia == 0


def test_ks_beyond_the_rows_are_left_out():
    assert choose_k([[0], [1], [5], [7]], random_state=0).column("k").tolist() == [1, 2, 3]


def test_it_says_what_it_did_not_check():
    X, _ = planted(12 * np.eye(5), 40)
    choice = choose_k(X, range(2, 6), n_references=0, n_seeds=0, random_state=0)
    assert "not compared with noise" in choice.reason
    assert "try larger" in choice.reason
    assert "gap" not in str(choice)


def test_same_seed_same_table_on_any_threads():
    X, _ = planted(3 * np.eye(3, 12), 4000)
    tables = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            tables.append(choose_k(X, range(2, 5), sample_size=4000, random_state=1).table)
    np.testing.assert_array_equal(*tables)


def test_the_elbow_is_the_last_sharp_bend_or_else_the_deepest_point():
    ks = np.array([1, 2, 4, 6, 12, 13])
    twice = np.select([ks == 1, ks < 6], [1e4, 36 / ks**2], (6 / ks) ** 0.3)
    assert find_elbow(ks, twice, 13, bool, ks > 1) == (3, True)
    assert find_elbow(ks, twice, 13, bool, ks != 6) == (1, True)
    ks = np.arange(1, 17)
    assert find_elbow(ks, 1 / ks, 16, bool, ks > 1) == (
        3,
        False,
    )  # where its slope is the chord's: sqrt(16)


@pytest.mark.parametrize("far", [[[1e6] * 4], [[60, 0, 0, 0], [0, 0, -90, 0], [1, 0, -91, 0]]])
def test_outliers_are_no_clusters(far):
    X = planted(8 * np.eye(4), 50)[0]
    choice = choose_k(np.vstack([X, far]), random_state=0)
    assert (choice.k, choice.n_outliers) == (4, len(far))
    assert choice.table[0].inertia == pytest.approx(200 * X.var(axis=0).sum())


@pytest.mark.parametrize("k", [2, 3, 4, 5])
def test_long_clusters_are_not_halved(k):
    X = np.random.default_rng(0).uniform(-1.7, 1.7, (600, 2)) * [1, 0.2]
    assert (
        choose_k(
            X + [[14 * (at % k), 9 * (at % k % 2)] for at in range(600)], n_seeds=0, random_state=0
        ).k
        == k
    )


def test_skewed_rows_get_one_k_for_every_seed_and_the_table_stars_it():
    rng = np.random.default_rng(0)
    X = np.exp(0.7 * rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 8)) / 2)
    X = np.column_stack([X, rng.random((1500, 3)) < 0.1])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    choices = [choose_k(X, n_seeds=0, random_state=seed) for seed in range(3)]
    (k,) = {choice.best_split for choice in choices}
    assert k < 10 and f"k={k}" in choices[0].reason and "elbow" in choices[0].reason
    assert choices[0].cells()[k][1].endswith("*")
    for _ in range(5):
        assert abs(choose_k(rng.permutation(X), n_seeds=0, n_references=0).best_split - k) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": 5}, "must list the values"),
        ({"ks": []}, "at least one k"),
        ({"ks": [2, 0]}, "Each k"),
        ({"ks": [2.5]}, "Each k"),
        ({"ks": [9]}, "needs more rows"),
        ({"n_references": 1}, "n_references"),
        ({"n_seeds": -1}, "n_seeds"),
        ({"sample_size": 0.5}, "sample_size"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        choose_k(np.eye(6), **options)


def test_scikit_learn_is_not_imported():
    code = (
        "import sys, numpy; from gpukmeans import choose_k, metrics, plots;"
        "choose_k(numpy.eye(6), [2]); metrics.silhouette_score(numpy.eye(3), [0, 0, 1]);"
        "sys.exit('sklearn' in sys.modules or 'matplotlib.pyplot' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_vanishing_weights_count_as_none():
    X, weights = load_iris().data, np.arange(150) % 30 == 0
    slight, none = (
        choose_k(X, sample_weight=np.where(weights, 1e50, least), random_state=0)
        for least in (1e-300, 0.0)
    )
    assert [row.inertia for row in slight.table] == [row.inertia for row in none.table]
