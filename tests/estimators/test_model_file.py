import io
import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning, NotFittedError

from gpukmeans import KernelKMeans, KMeans, MiniBatchKMeans, load
from gpukmeans.algorithms.model import Model
from gpukmeans.model_file import ModelFileError, Saved, parse_model, read_model, write_model
from tests import truth
from tests.estimators.variants import VARIANTS, loose

X = truth.blobs(60, 2, 3, spread=4, dtype=np.float32)
RELEASED = Path(__file__).with_name("released")
"""Written by version 0.1.0."""
VERSION_1 = RELEASED / "with_names.npz"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.mark.parametrize(
    "model",
    [
        *(cls(3, random_state=0, **loose(cls)) for cls in VARIANTS),
        KMeans(3, init=X[:3], feature_weights=[1, 5]),
        KernelKMeans(3, kernel="poly", degree=2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_saved_estimator_comes_back(model, path):
    frame = pd.DataFrame(X, columns=["größe", "$array"])
    model.fit(frame).save(path)
    loaded = load(path)
    assert type(loaded) is type(model)
    np.testing.assert_equal(loaded.get_params(), model.get_params())
    np.testing.assert_array_equal(loaded.transform(frame), model.transform(frame), strict=True)
    np.testing.assert_array_equal(loaded.predict(frame), model.labels_)
    assert (loaded.inertia_, list(loaded.feature_names_in_)) == (model.inertia_, list(frame))
    first = path.read_bytes()
    model.save(path, overwrite=True)
    assert path.read_bytes() == first


def test_device_arrays_and_callables_do_not_stop_a_save(backend, path):
    rng = np.random.default_rng(0)
    model = KMeans(3, init=lambda *_, **__: X[:3], n_init=1, random_state=rng, backend=backend)
    model.fit(backend.asarray(X)).save(path)
    assert load(path).score(X) == pytest.approx(-model.inertia_)


def test_a_loaded_stream_goes_on_as_if_never_saved(path):
    model = MiniBatchKMeans(3, random_state=0).partial_fit(X[:30])
    model.save(path)
    resumed = load(path).partial_fit(X[30:])
    np.testing.assert_array_equal(
        resumed.cluster_centers_, model.partial_fit(X[30:]).cluster_centers_
    )


def test_a_file_of_format_version_1_still_loads():
    model = load(VERSION_1)
    rows = pd.DataFrame({"x": [3.0, 9.0], "y": [3.0, 1.5]})
    assert model.cluster_centers_.tolist() == [[0, 1], [9, 1]]
    assert model.anomaly_scores(rows).tolist() == [5, 1]
    assert (model.inertia_, model.feature_weights) == (16, [1, 4])


def test_saving_needs_a_fit_and_replaces_no_file_unasked(path):
    with pytest.raises(NotFittedError):
        KMeans().save(path)
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        KMeans(2).fit(X).save(path)
    assert path.read_text() == "mine"


def test_preprocessing_may_nest_arrays(path):
    saved = Saved(Model("kmedians", X[:2]), ["a", "b"], {"scale": [{"by": np.ones(2)}]})
    write_model(path, saved, overwrite=False)
    np.testing.assert_equal(read_model(path).preprocessing, saved.preprocessing)


def rewrite(path, header=(), **variants):
    with np.load(VERSION_1) as archive:
        text = json.dumps(json.loads(archive["header"].tobytes()) | dict(header))
        np.savez(path, **{**archive, "header": np.frombuffer(text.encode(), np.uint8), **variants})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: rewrite(path, {"version": 2}), "version 2.*Upgrade"),
        (lambda path: rewrite(path, {"columns": ["x"]}), "damaged"),
        (lambda path: rewrite(path, {"estimator": {"parameters": {"k": 1}}}), "damaged"),
        (lambda path: rewrite(path, array_0=np.full((2, 2), np.nan)), "damaged"),
        (lambda path: rewrite(path, array_0=np.array([{}])), "damaged"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-40]), "damaged"),
        (
            lambda path: path.write_bytes(VERSION_1.read_bytes().replace(b"16.0", b"17.0")),
            "damaged",
        ),
        (lambda path: path.write_bytes(b""), "not a gpukmeans model"),
        (lambda path: np.savez(path, X=X), "not a gpukmeans model"),
    ],
)
def test_a_bad_file_is_named(spoil, message, path):
    spoil(path)
    with pytest.raises(ModelFileError, match=f"model.npz.*{message}"):
        load(path)


def test_fitting_and_applying_files_needs_no_scikit_learn():
    code = (
        "import sys, gpukmeans.algorithms.variants, gpukmeans.model_file;"
        "sys.exit('sklearn' in sys.modules or 'numba' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
    )


def test_no_flipped_bit_changes_the_centres(path):
    """The array is longer than what the zip module reads ahead."""
    centres = truth.blobs(64, 40, 3)
    write_model(path, Saved(Model("kmeans", centres)), overwrite=False)
    whole, refused = path.read_bytes(), 0
    for place in [*range(200), *range(len(whole) - 150, len(whole))]:
        for bit in range(8):
            data = bytearray(whole)
            data[place] ^= 1 << bit
            try:
                found = parse_model(io.BytesIO(data), path).model.centres
            except ModelFileError:
                refused += 1
            else:
                np.testing.assert_array_equal(found, centres, strict=True)
    assert refused > 1000


@pytest.mark.parametrize("kind", ["pickle", "npz"])
def test_every_released_estimator_gives_its_old_answers(kind):
    models = [*map(load, sorted(RELEASED.glob("?_*.npz")))]
    if kind == "pickle":
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            models = pickle.loads((RELEASED / "estimators.pickle").read_bytes())
    old = dict(np.load(RELEASED / "answers.npz"))
    for model, labels, distances in zip(models, old["labels"], old["distances"], strict=True):
        np.testing.assert_array_equal(model.predict(old["X"]), labels)
        np.testing.assert_allclose(model.transform(old["X"]), distances, rtol=1e-9)
        clone(model).fit(old["X"])
    stream = models[1].set_params(reassignment_ratio=0).partial_fit(old["X"][:5])
    np.testing.assert_allclose(stream.cluster_centers_, old["next_centres"])
