"""PyTorch and JAX arrays, on the host and on a GPU. Each library is optional."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import KMeans, arrays
from tests import truth

X = truth.blobs(3000, 64, 8, dtype=np.float32)

PLACES = [("cpu", "cpu"), pytest.param("cuda", "cuda", marks=pytest.mark.gpu)]


def assert_fits(rows, expected_backend):
    model = KMeans(8, random_state=0, max_iter=5, refine=False).fit(rows)
    assert model.backend_ == expected_backend
    assert (type(model.labels_), model.labels_.device) == (type(rows), rows.device)
    expected = truth.nearest(arrays.to_host(rows), arrays.to_host(model.cluster_centers_))
    assert_array_equal(arrays.to_host(model.labels_), expected)
    assert_array_equal(arrays.to_host(model.predict(rows)), expected)
    return model


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("device", "expected_backend"), PLACES)
def test_torch(device, expected_backend, dtype):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
        rows = torch.tensor(X, device=device, requires_grad=True).to(getattr(torch, dtype))
        assert_array_equal(arrays.to_host(rows), rows.detach().float().cpu().numpy())
        assert assert_fits(rows, expected_backend).cluster_centers_.dtype == torch.float32


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("device", "expected_backend"), PLACES)
def test_jax(device, expected_backend, dtype):
    jax = pytest.importorskip("jax")
    if device == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    rows = jax.device_put(X, jax.devices(device)[0]).astype(dtype)
    assert_array_equal(arrays.to_host(rows), rows.astype("float32"))
    model = assert_fits(rows, expected_backend)
    assert arrays.dtype_name(model.cluster_centers_) == "float32"
