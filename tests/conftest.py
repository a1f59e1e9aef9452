"""One `backend` fixture that runs a test on every backend."""

import array_api_strict
import numpy as np
import pytest

from gpukmeans.backends import first_run
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.select import select_backend
from tests.cuda.rig import EmulatedGpu, real_gpu, unchecked_backend

BACKENDS = {
    "numpy": lambda: ArrayApiBackend(np, "cpu"),
    # Its second device refuses to become a NumPy array, which exposes accidental host copies.
    "strict": lambda: ArrayApiBackend(array_api_strict, array_api_strict.Device("device1")),
    "cpu": lambda: select_backend("cpu", np.empty((1, 1)), 0),
    "emulated": lambda: unchecked_backend(EmulatedGpu()),
    "gpu": lambda: unchecked_backend(real_gpu()),
    "cupy": lambda: ArrayApiBackend(real_gpu().xp, real_gpu().device),
}
MARKS = {"emulated": pytest.mark.emulated, "gpu": pytest.mark.gpu, "cupy": pytest.mark.gpu}


def pytest_sessionstart():
    """So that "auto" means the same in every test, and in the processes that tests start."""
    first_run.use_kernels_from_now_on()


def pytest_addoption(parser):
    parser.addoption("--huge", action="store_true", help="also run tests that need gigabytes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("huge") and not item.config.getoption("--huge"):
        pytest.skip("needs --huge")


@pytest.fixture(params=[pytest.param(name, marks=MARKS.get(name, ())) for name in BACKENDS])
def backend(request):
    """An active backend, for the seam or for an estimator's `backend=`."""
    chosen = BACKENDS[request.param]()
    with chosen.activate():
        yield chosen
