"""Fixtures that run a test on the emulator and on a real device."""

from contextlib import ExitStack

import pytest

from gpukmeans.backends.cuda import availability
from tests.cuda.rig import EmulatedGpu, real_gpu, unchecked_backend

DEVICES = [
    pytest.param(EmulatedGpu, marks=pytest.mark.emulated, id="emulated"),
    pytest.param(real_gpu, marks=pytest.mark.gpu, id="gpu"),
]


@pytest.fixture
def use_backend(monkeypatch):
    """Activates a backend for the rest of the test, and makes estimators use it."""
    with ExitStack() as stack:

        def use(chosen):
            monkeypatch.setattr("gpukmeans.algorithms.variants.select_backend", lambda *_: chosen)
            stack.enter_context(chosen.activate())
            return chosen

        yield use


@pytest.fixture(params=DEVICES)
def gpu(request):
    return request.param()


@pytest.fixture
def cuda(gpu, use_backend):
    """The CUDA backend, which estimators made during the test use too."""
    return use_backend(unchecked_backend(gpu))


@pytest.fixture
def usable(monkeypatch):
    """An emulated GPU that `select_backend` takes for a real one."""
    gpu = EmulatedGpu()
    monkeypatch.setattr(availability, "unusable_reason", lambda: None)
    monkeypatch.setattr(availability, "import_module", lambda _: gpu.cupy)
    monkeypatch.setattr("gpukmeans.backends.cuda.gpu.open_gpu", lambda index: gpu)
    return gpu
