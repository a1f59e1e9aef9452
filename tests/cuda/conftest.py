"""Fixtures that run a test on the emulator and on a real device."""

import pytest

from gpukmeans.backends.cuda import availability
from tests.cuda.rig import EmulatedGpu, real_gpu, unchecked_backend

DEVICES = [
    pytest.param(EmulatedGpu, marks=pytest.mark.emulated, id="emulated"),
    pytest.param(real_gpu, marks=pytest.mark.gpu, id="gpu"),
]


@pytest.fixture(params=DEVICES)
def gpu(request):
    return request.param()


@pytest.fixture
def cuda(gpu):
    backend = unchecked_backend(gpu)
    with backend.activate():
        yield backend


@pytest.fixture
def usable(monkeypatch):
    """An emulated GPU that `select_backend` takes for a real one."""
    gpu = EmulatedGpu()
    monkeypatch.setattr(availability, "unusable_reason", lambda: None)
    monkeypatch.setattr(availability, "import_module", lambda _: gpu.cupy)
    monkeypatch.setattr("gpukmeans.backends.cuda.gpu.open_gpu", lambda index: gpu)
    return gpu
