import json
import pickle
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import StandardScaler

from gpukmeans import TableModel, choose_table_k, cluster_table, load
from gpukmeans.model_file import read_model, write_model
from gpukmeans.tables.sampling import sample_rows
from tests.tables.samples import (
    FEATURES,
    GROUPS,
    NUMBERS,
    as_text,
    read_back,
    rows,
    save,
    with_cell,
)


def test_the_groups_are_found_measured_and_named(tmp_path):
    result = cluster_table(save(tmp_path, rows()), 3)
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    X = StandardScaler().fit_transform(NUMBERS)
    centres = pd.DataFrame(X).groupby(result.labels).mean()
    assert_allclose(result.distances, cdist(X, centres).min(axis=1))
    assert result.scores["inertia"] == pytest.approx(np.sum(result.distances**2))
    assert result.scores["silhouette"] == pytest.approx(silhouette_score(X, GROUPS), abs=1e-5)
    assert_allclose(
        result.model.cluster_centers_, pd.DataFrame(NUMBERS).groupby(result.labels).mean()
    )
    names = [result.segments[label].name for label in result.labels[1:3]]
    assert names[0].startswith("high visits") and names[1].startswith("low balance")


@pytest.mark.parametrize("scale", ["z-score", "log"])
def test_profiles_are_weighted_means_without_the_gaps(scale):
    frame = pd.DataFrame(NUMBERS, columns=FEATURES).assign(w=np.arange(60) % 7)
    frame.loc[[3, 4, 20], "income"] = np.nan
    result = cluster_table(frame, 3, weights="w", scale=scale)
    for segment in result.segments:
        members = frame[result.labels == segment.cluster]
        assert segment.share == pytest.approx(members.w.sum() / frame.w.sum())
        for name in FEATURES:
            known = members.dropna(subset=name)
            assert segment.means[name] == pytest.approx(np.average(known[name], weights=known.w))


def test_members_and_category_shares_match_pandas():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(12_000, 2)), columns=["a", "b"])
    frame = frame.assign(id=frame.index, name=frame.index.map("firm {}".format))
    frame["kind"] = np.where(frame.a + frame.b > rng.normal(size=len(frame)), "big", "small")
    frame.loc[5, "a"] = np.nan
    result = cluster_table(frame, 4, missing="drop")
    for segment in result.segments:
        members = frame.assign(distance=result.distances)[result.labels == segment.cluster]
        nearest = members.nsmallest(5, "distance")
        assert segment.typical == [
            {"row": f"row {at + 1}", "name": f"firm {at}"} for at in nearest.id
        ]
        shares = members.kind.value_counts(normalize=True).to_dict()
        assert segment.categories == {"kind": pytest.approx(shares)}


def test_an_embedding_s_clusters_are_named_by_their_rows():
    vectors = np.eye(40)[GROUPS] + np.random.default_rng(0).normal(0, 0.01, (60, 40))
    texts = [f"{'abc'[group]} review {at}" for at, group in enumerate(GROUPS)]
    table = pa.table({"text": texts, "embedding": list(vectors)})
    result = cluster_table(table, 3)
    assert sorted(it.name[:14] for it in result.segments) == [f'like "{it} review' for it in "abc"]
    assert not re.search(r"(high|low) embedding", result.report())
    topics = table.append_column("topic", [np.array(["tea", "jam", "oil"])[GROUPS]])
    result = cluster_table(topics, 3)
    assert result.segments[result.labels[1]].name == "mostly topic=jam"


@pytest.mark.parametrize("shape", [(200, 1), (200, 3), (200, 40), (14, 2)])
def test_no_two_clusters_share_a_name(shape):
    values = np.random.default_rng(0).normal(size=shape).round(shape[0] // 100)
    assert len({segment.name for segment in cluster_table(values, 12).segments}) == 12


def test_weights_move_the_centre():
    table = pa.table({"x": [0.5, 10.5], "w": [3, 1]})
    assert cluster_table(table, 1, weights="w").model.cluster_centers_ == pytest.approx(3)


def test_tiny_and_empty_clusters_are_flagged(tmp_path):
    result = cluster_table(save(tmp_path, with_cell(rows(), 5, "income", "9e9")), 4)
    assert [it.cluster for it in result.segments if it.is_tiny] == [result.labels[4]]
    assert repr(result).count("(tiny)") == 1
    few = cluster_table(np.array([1.0, 1, 1, 5, 5]), 3)
    assert sorted((it.rows, it.name) for it in few.segments)[0] == (0, "empty")
    json.dumps(few.summary, allow_nan=False)


def test_auto_finds_k_and_splits_noise_with_a_caveat(tmp_path):
    path = save(tmp_path, rows())
    assert choose_table_k(path, range(2, 6), exclude="income").k == 3
    assert len(cluster_table(path, "auto", exclude="income").segments) == 3
    noise = cluster_table(np.random.default_rng(0).random((100, 2)), "auto")
    assert len(noise.segments) > 1 and "No clear clusters" in repr(noise)


@pytest.mark.parametrize("algorithm", ["kmeans", "minibatch", "kmedians"])
def test_auto_gives_an_outlier_no_cluster_of_its_own(algorithm):
    X = np.vstack([NUMBERS[:, 1:], [[9000, 0]]])
    result = cluster_table(X, "auto", algorithm=algorithm)
    assert adjusted_rand_score(GROUPS, result.labels[:60]) == 1 and len(result.segments) == 3
    assert result.labels[60] == result.labels[1] and "without 1 outlier" in repr(result).replace(
        "\n", " "
    )


def test_auto_and_choose_k_judge_a_long_table_by_the_same_rows():
    X = np.random.default_rng(0).normal(size=(15_000, 3)) + 8 * np.eye(3)[np.arange(15_000) % 3]
    X[np.setdiff1d(np.arange(15_000), sample_rows(15_000, 10_000))[0]] = 3000
    result, choice = cluster_table(X, "auto"), choose_table_k(X)
    assert result.choice.reason == choice.reason and choice.k == 3
    assert min(segment.rows for segment in result.segments) > 4990
    assert choice.table[2].inertia == pytest.approx(3 * 15_000, rel=0.05)


def test_rows_come_back_unchanged_in_their_own_dialect(tmp_path):
    table = rows(["a;b", ' say "hi" ', "two\r\nlines"], lambda it: f"{it:.3f}".replace(".", ","))
    with_cell(table, 3, "visits", "n/a")
    text = as_text(table, ";")
    result = cluster_table(save(tmp_path, "\ufeff" + text), 3, missing="drop")
    result.write(path := tmp_path / "out.csv")
    header, *written = read_back(path, ";")
    assert header == ["\ufeffmember", *table[0][1:], "cluster", "distance"]
    assert [row[:-2] for row in written] == table[1:]
    assert written.pop(2)[-2:] == ["", ""] and result.labels[2] == -1
    assert [int(row[-2]) for row in written] == np.delete(result.labels, 2).tolist()
    distances = [float(row[-1].replace(",", ".")) for row in written]
    assert_array_equal(distances, np.delete(result.distances, 2))
    assert "." not in written[0][-1]


def test_decimal_commas_are_quoted_when_commas_separate_the_output(tmp_path):
    source = save(tmp_path, "a;b\n1,5;-inf\n;2\n-7,25;3\n", "in.tsv")
    result = cluster_table(source, 2, na_values="-inf", scale="none")
    assert result.features.X[:, 0].tolist() == [1.5, -2.875, -7.25]
    result.write(path := tmp_path / "out.csv")
    assert [row[:2] for row in read_back(path)[1:]] == [["1,5", "'-inf"], ["", "2"], ["-7,25", "3"]]


def test_many_blocks_stay_in_order(tmp_path):
    n = 350_000
    lines = (f"{at},{at % 2 * 50 + at % 7}.5,{at % 3}\n" for at in range(n))
    result = cluster_table(save(tmp_path, "n,a,b\n" + "".join(lines)), 2, scale="none")
    written = pd.read_csv(result.save(tmp_path / "out")[0])
    assert_array_equal(written.n, np.arange(n))
    assert_array_equal(written.cluster, (np.arange(n) + written.cluster[0]) % 2)
    means = [segment.means["a"] for segment in result.segments]
    assert_allclose(means, written.groupby("cluster").a.mean())


@pytest.mark.parametrize("cell", ["=1+1", "+cmd", "-2-3", "@SUM(A1)", " \t=A1", "-A$1", "-x"])
def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path, cell):
    table = rows([cell, "-5", "-", "-1,5", "Oslo", "Lima"])
    table[0][1] = cell
    cluster_table(save(tmp_path, table), 3, exclude=[" ".join(cell.split())]).write(
        tmp_path / "out.csv"
    )
    expected = [["'" + it if it == cell else it for it in row] for row in table]
    assert [row[:-2] for row in read_back(tmp_path / "out.csv")] == expected


def test_earlier_results_are_neither_clobbered_nor_clustered(tmp_path):
    first = cluster_table(save(tmp_path, rows()), 3).save(tmp_path / "a")[0]
    again = cluster_table(first, 2)
    assert again.model.features == FEATURES
    written = read_back(again.save(tmp_path / "b")[0])
    assert again.to_arrow().column_names == written[0]
    assert written[0][-2:] == ["cluster_2", "distance_2"]
    assert [row[:-2] for row in written] == read_back(first)
    assert cluster_table(pa.table({"distance": [1.5, 9]}), 2).model.features == ["distance"]


def test_repeated_names_are_numbered_for_parquet(tmp_path):
    cluster_table(save(tmp_path, "a,a\n1.5,2\n4,5\n"), 2).write(path := tmp_path / "out.parquet")
    assert pq.read_table(path).column_names == ["a", "a (2)", "cluster", "distance"]


def test_parquet_and_npy_keep_their_format(tmp_path):
    table = pa.table({"title": [row[1] for row in rows()[1:]], "vector": list(NUMBERS[:, 1:])})
    pq.write_table(table, tmp_path / "in.parquet")
    result = cluster_table(tmp_path / "in.parquet", 3)
    written = pq.read_table(result.save(tmp_path / "a")[0])
    assert written.select([0, 1]).to_pydict() == table.to_pydict()
    assert adjusted_rand_score(GROUPS, written["cluster"]) == 1
    with pytest.raises(ValueError, match=r"'vector' needs a \.parquet"):
        result.write(tmp_path / "out.csv")

    np.save(tmp_path / "in.npy", NUMBERS[:, 1:])
    cluster_table(tmp_path / "in.npy", 3).save(tmp_path / "b")
    assert_array_equal(np.load(tmp_path / "b/labels.npy"), result.labels)
    assert_array_equal(result.model.predict(tmp_path / "in.npy"), result.labels)


def test_a_saved_model_finds_columns_by_name_and_keeps_the_fit_s_scaling(tmp_path):
    result = cluster_table(save(tmp_path, rows()), 3, one_hot="city", scale="log")
    result.save(tmp_path / "out")
    model = load(tmp_path / "out/model.npz")

    header, *body = rows(number=lambda value: str(value).replace(".", ","))
    some = [[name.upper() for name in header], *body[1::3]]
    found = model.label(save(tmp_path, as_text([row[::-1] for row in some], ";")))
    assert_array_equal(found.labels, result.labels[1::3])
    assert_allclose(found.distances, result.distances[1::3])

    median = str(np.median(NUMBERS[:, 0]))
    gap, filled = (
        model.label(save(tmp_path, with_cell(rows(["Rome"])[:2], 1, "income", cell)))
        for cell in ("", median)
    )
    assert gap.distances == filled.distances
    assert "city: 1 row of no known category." in gap.notes


@pytest.mark.parametrize("scale", ["z-score", "log", "rows", "none"])
def test_any_data_frame_is_labelled_as_its_arrow_table_is(scale):
    frame = pd.DataFrame(NUMBERS, columns=FEATURES)
    model = cluster_table(frame, 5, scale=scale).model
    lacking = frame.mask(np.eye(60, 3, dtype=bool) | (np.arange(60) == 9)[:, None])
    for other in [
        frame,
        frame.astype(np.float32),
        frame.astype({"visits": int}).assign(city="Oslo").iloc[:, ::-1],
        frame.rename(columns=str.upper),
        lacking,
        lacking.convert_dtypes(),
        lacking.drop(9).convert_dtypes(dtype_backend="pyarrow"),
        lacking.drop(9).assign(visits=np.arange(59) > 20),
    ]:
        assert_array_equal(model.predict(other), model.label(pa.table(other)).labels)
    assert_array_equal(model.predict(lacking.astype(object).fillna("n/a")), model.predict(lacking))


@pytest.mark.parametrize("scale", ["z-score", "min-max", "robust", "log", "rows", "none"])
def test_means_keep_their_digits_and_their_zeros(scale):
    rng, is_far = np.random.default_rng(0), np.arange(3000) % 2
    columns = {"far": 1.7e9 + rng.random(3000), "tiny": rng.random(3000) * 1e-12}
    columns |= {"flag": is_far, "tail": rng.pareto(1, 3000), "gaps": rng.random(3000)}
    frame = pd.DataFrame(columns).mask(np.outer(rng.random(3000) < 0.1, [0, 0, 0, 0, 1]) > 0)
    result = cluster_table(frame, 3, scale=scale, columns=[*frame])
    expected = frame.groupby(result.labels).mean()
    assert_allclose(pd.DataFrame([it.means for it in result.segments]), expected, rtol=1e-11)


def test_a_model_refuses_what_it_cannot_match(tmp_path):
    model = cluster_table(pa.table({"mass": ["1 kg", "5 kg"], "x": [0.5, 2]}), 2).model
    unnamed = cluster_table(save(tmp_path, "0.5,7\n9,1.5\n"), 2).model
    shares = cluster_table(pa.table({"share": ["12%", "50%"]}), 2).model
    for fitted, source, expected in [
        (shares, pa.table({"share": [0.12]}), "in no unit, the model's in %"),
        (model, pa.table({"x": [1.0]}), "no column 'mass'"),
        (model, pa.table({"x": [1.0], "mass": ["3 lb"]}), "in lb, the model's in kg"),
        (model, np.ones((1, 2)), "needs named columns"),
        (unnamed, save(tmp_path, "3,0.5,7\n2,9,1.5\n"), "matched by position"),
        (cluster_table(NUMBERS, 2).model, NUMBERS[:, :2], "2 values a row; the model has 3"),
    ]:
        with pytest.raises(ValueError, match=expected):
            fitted.predict(source)


@pytest.mark.parametrize("suffix", ["npz", "pickle"])
def test_a_model_of_the_first_release_labels_as_it_did(suffix):
    path = Path(__file__).with_name(f"model_version_1.{suffix}")
    model = load(path) if suffix == "npz" else pickle.loads(path.read_bytes())
    model = pickle.loads(pickle.dumps(model))
    table = {"city": ["Oslo", "", "Lima"], "mass": ["1 kg", "2 kg", "9 kg"], "x": [0.5, None, 7]}
    found = model.label(pa.table(table))
    assert found.labels.tolist() == [0, 1, 1]
    assert found.distances.tolist() == [
        2.220446049250313e-16,
        1.4577277083745728,
        0.7926815921154337,
    ]


def test_damaged_preprocessing_is_refused_and_none_means_raw_columns(tmp_path):
    source, path = save(tmp_path, rows()), tmp_path / "model.npz"
    result = cluster_table(source, 3, scale="none")
    result.model.save(path)
    saved = read_model(path)
    write_model(path, saved._replace(preprocessing=None), overwrite=True)
    assert_array_equal(TableModel.load(path).predict(source), result.labels)
    with pytest.raises(ValueError, match="has no medians"):
        TableModel.load(path).predict(source, missing="median")

    saved.preprocessing["scaling"]["scale"] = np.ones(1)
    write_model(path, saved, overwrite=True)
    with pytest.raises(ValueError, match="is damaged"):
        TableModel.load(path)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_is_self_contained_and_cells_stay_text(tmp_path):
    cell, name = "<script>alert(1)</script>", r"<video> $\x$ {{ 7*7 }} 收入"
    table = with_cell(with_cell(rows(), 8, "city", cell), 8, "income", "75000")
    table[0][3] = name
    page = Page(cluster_table(save(tmp_path, table, "<marquee>.csv"), 3).report())
    assert not {"script", "video", "marquee"} & set(page.tags)
    assert page.tags.count("img") == 2 and all(link.startswith("data:") for link in page.links)
    assert name in page.texts
    # The planted row is the most outlying, so it comes first.
    members = [text for text in page.texts if len(text) == 4 and text.startswith("00")]
    assert members[0] == "0008" and cell in page.texts and "high income" in page.texts
