"""One `backend` fixture that runs a test on every backend."""

import array_api_strict
import numpy as np
import pytest

from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.select import select_backend

BACKENDS = {
    "numpy": lambda: ArrayApiBackend(np, "cpu"),
    # Its second device refuses to become a NumPy array, which exposes accidental host copies.
    "strict": lambda: ArrayApiBackend(array_api_strict, array_api_strict.Device("device1")),
    "cpu": lambda: select_backend("cpu", np.empty((1, 1)), 0),
}


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="also run tests that need gigabytes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("huge") and not item.config.getoption("--huge"):
        pytest.skip("needs --huge")


@pytest.fixture(params=list(BACKENDS))
def backend(request, monkeypatch):
    """The backend itself. Estimators made during the test use it too."""
    chosen = BACKENDS[request.param]()
    monkeypatch.setattr("gpukmeans.estimators.kmeans.select_backend", lambda *_: chosen)
    with chosen.activate():
        yield chosen
