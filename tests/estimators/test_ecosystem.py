"""The libraries that ship models, and scikit-learn without its private interfaces."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpukmeans import BisectingKMeans, KMeans, KMedians, MiniBatchKMeans, SphericalKMeans
from tests import truth
from tests.estimators.variants import VARIANTS
from tests.processes import run_python

X = truth.blobs(300, 4, 5, spread=2, dtype=np.float32)


@pytest.mark.parametrize(
    ("model", "offset"),
    [
        (KMeans(5), 1e4),
        (KMeans(5, feature_weights=[1, 0, 2, 9]), 0),
        (MiniBatchKMeans(5), 0),
        (BisectingKMeans(5), 0),
        (SphericalKMeans(5), 0),
        (make_pipeline(StandardScaler(), KMeans(5, random_state=0)), 0),
    ],
)
def test_onnx_gives_the_same_labels_and_distances(model, offset):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    rows = X + np.float32(offset)
    graph = skl2onnx.to_onnx(model.fit(rows), rows[:1]).SerializeToString()
    session = runtime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    labels, distances = session.run(None, {"X": rows})
    np.testing.assert_array_equal(labels, model.predict(rows))
    np.testing.assert_allclose(distances, model.transform(rows), rtol=1e-5, strict=True)


def test_onnx_refuses_a_distance_that_it_cannot_express():
    with pytest.raises(NotImplementedError, match="KMedians has no ONNX form"):
        pytest.importorskip("skl2onnx").to_onnx(KMedians(2).fit(X), X[:1])


@pytest.mark.parametrize("cls", VARIANTS)
def test_skops_needs_to_trust_only_our_own_types(cls):
    skops, model = pytest.importorskip("skops.io"), cls(3).fit(X)
    types = skops.get_untrusted_types(data=(data := skops.dumps(model)))
    assert all(name.startswith("gpukmeans.") for name in types)
    np.testing.assert_array_equal(skops.loads(data, trusted=types).transform(X), model.transform(X))


WITHOUT_PRIVATE = """
import sklearn.cluster, sklearn.utils._param_validation as private
del private.StrOptions
from gpukmeans import KMeans
print(KMeans(1, tol=0.1).fit([[0], [4]]).cluster_centers_)
"""


def test_a_change_in_scikit_learns_private_module_costs_only_a_check():
    assert "[[2.]]" in run_python(WITHOUT_PRIVATE).stdout
