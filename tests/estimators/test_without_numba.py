"""The array-api backend is complete by itself."""

import json

from scipy.sparse import csr_array

from gpukmeans import KMeans
from tests import truth
from tests.estimators.variants import SPARSE, VARIANTS
from tests.processes import run_python


def labels(backend):
    X, wide = truth.blobs(1200, 5, 9, spread=2), truth.blobs(200, 300, 4).clip(3, None) - 3
    fits = [(cls(k), X) for cls in VARIANTS for k in (3, 26)]
    fits += [(cls(4), csr_array(rows)) for cls in SPARSE for rows in (X[:300].clip(0), wide)]
    fits.append((KMeans(4, feature_weights=[1, 2, 3, 0, 7]), X))
    return [
        [repr(model), model.set_params(random_state=0, backend=backend).fit_predict(rows).tolist()]
        for model, rows in fits
    ]


def test_every_estimator_gives_the_cpu_backends_labels():
    code = (
        "import json, sys; sys.modules['numba'] = sys.modules['llvmlite'] = None;"
        f"from {__name__} import labels; print(json.dumps(labels('array-api')))"
    )
    found = json.loads(run_python(code).stdout)
    assert [ours[0] for ours, cpu in zip(found, labels("cpu"), strict=True) if ours != cpu] == []
