"""Which backend runs, and what the user is told when it cannot be the GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpukmeans.algorithms.bisect import BisectSettings
from gpukmeans.algorithms.fit import Settings
from gpukmeans.algorithms.minibatch import MiniBatchSettings
from gpukmeans.backends.cuda import availability
from gpukmeans.backends.select import select_backend
from tests.cuda.rig import EmulatedGpu

SMALL = np.empty((1000, 3), np.float32)
LARGE = np.broadcast_to(np.float32(0), (10**8, 128))


@pytest.fixture(autouse=True)
def _no_setting(monkeypatch):
    monkeypatch.delenv("GPUKMEANS_BACKEND", raising=False)
    monkeypatch.setattr(availability, "_started_in", None)


@pytest.fixture
def _no_driver(monkeypatch):
    monkeypatch.setattr(availability, "_driver_major", lambda: None)


H100, T4 = availability.Card(90, 132, 80 << 30), availability.Card(75, 40, 15 << 30)
MILLION = LARGE[: 10**6]


@pytest.mark.parametrize(
    ("X", "settings", "start", "card", "threads", "expected"),
    [
        (SMALL, Settings(8), 0, H100, 4, "cpu"),
        (MILLION, Settings(1024), 0, H100, 4, "cuda"),
        (MILLION, Settings(1024), 3, H100, 4, "cpu"),
        (MILLION, Settings(16384), 3, H100, 4, "cuda"),
        (MILLION, Settings(16384), 15, H100, 4, "cpu"),  # compiling would take longer
        (MILLION, Settings(16384, effort="quick"), 3, H100, 4, "cpu"),
        (MILLION, MiniBatchSettings(1024), 0, H100, 4, "cpu"),  # its batches would each wait
        (MILLION, BisectSettings(256), 0, H100, 4, "cpu"),
        (MILLION, Settings(65536), 0, T4, 32, "cpu"),  # the card is the slower
        (LARGE, Settings(8), 0, H100, 4, "cpu"),  # sending it takes longer than the job
        (LARGE, Settings(1024), 15, H100, 4, "cuda"),
        (LARGE, Settings(1024), 15, T4, 4, "cpu"),  # it would be sent on every pass
    ],
)
def test_a_host_job_moves_only_when_that_pays(
    usable, monkeypatch, X, settings, start, card, threads, expected
):
    monkeypatch.setattr("gpukmeans.backends.select.thread_count", lambda: threads)
    monkeypatch.setattr(availability, "start_seconds", lambda: start)
    monkeypatch.setattr(availability, "free_card", lambda: card)
    chosen = select_backend("auto", X, 1e18, settings.job(*X.shape))
    assert chosen.name == expected


def test_a_start_is_priced_by_what_is_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(availability, "_is_in_use", False)
    cold = availability.start_seconds()
    availability.note_use()
    assert availability.start_seconds() == 0
    monkeypatch.setattr(availability, "_is_in_use", False)
    assert 0 < availability.start_seconds() < cold / 2


def test_a_host_job_stays_off_a_gpu_that_is_taken(usable, monkeypatch):
    monkeypatch.setattr(usable.cupy.cuda.runtime, "memGetInfo", _failing("DevicesUnavailable"))
    assert select_backend("auto", LARGE, 1e18).name == "cpu"


def test_a_device_array_stays_on_its_device(usable):
    assert select_backend("auto", usable.adopt(SMALL), 1).name == "cuda"


def test_the_environment_says_what_auto_means(usable, monkeypatch):
    monkeypatch.setenv("GPUKMEANS_BACKEND", "cuda")
    assert select_backend("auto", SMALL, 1).name == "cuda"
    assert select_backend("array-api", SMALL, 1).name == "array-api"
    monkeypatch.setenv("GPUKMEANS_BACKEND", "gpu")
    with pytest.raises(ValueError, match="GPUKMEANS_BACKEND must be one of"):
        select_backend("auto", SMALL, 1)


@pytest.mark.usefixtures("_no_driver")
def test_without_a_gpu():
    assert select_backend("auto", LARGE, 1e18).name == "cpu"
    with pytest.raises(RuntimeError, match=r"No NVIDIA driver.*pip install"):
        select_backend("cuda", SMALL, 1)
    with pytest.warns(RuntimeWarning, match="slow generic code"):
        assert select_backend("auto", EmulatedGpu().adopt(SMALL), 1).name == "array-api"


def test_a_small_job_does_not_import_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    script = """
import numpy as np
from gpukmeans.backends.cuda import availability
from gpukmeans.backends.select import select_backend
availability._driver_major = lambda: 13
print(select_backend("auto", np.empty((1000, 3)), 1e7).name, flush=True)
select_backend("auto", np.empty((1000, 3)), 1e18)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.stdout.strip(), done.stderr.strip()) == (b"cpu", b"CuPy was imported")


def _failing(message):
    def fail():
        raise RuntimeError(message)

    return fail


def _cupy(version="14.0.0", compiles=lambda: (75, 90), count=int, capability="90"):
    cuda = SimpleNamespace(
        nvrtc=SimpleNamespace(getSupportedArchs=compiles),
        runtime=SimpleNamespace(getDeviceCount=count),
        Device=lambda: SimpleNamespace(compute_capability=capability),
    )
    return SimpleNamespace(__version__=version, cuda=cuda)


@pytest.mark.parametrize(
    ("driver", "cupy", "expected"),
    [
        (11, _cupy(), "only CUDA 11"),
        (12, None, "CuPy is not installed. Run: pip install 'cupy-cuda12x[ctk]>=14'"),
        (14, None, "cupy-cuda13x"),
        (12, _cupy("13.6.0"), "CuPy 13.6.0 is too old"),
        (13, _cupy(compiles=_failing("no libnvrtc")), "cannot be loaded (no libnvrtc)"),
        (12, _cupy(count=_failing("cudaErrorInsufficientDriver")), "newer CUDA than the driver"),
        (13, _cupy(count=_failing("cudaErrorNoDevice")), "CUDA_VISIBLE_DEVICES"),
        (13, _cupy(capability="70"), "cupy-cuda12x"),
        (13, _cupy(capability="120"), None),
    ],
)
def test_reasons(monkeypatch, driver, cupy, expected):
    monkeypatch.setattr(availability, "_driver_major", lambda: driver)
    monkeypatch.setattr(availability, "find_spec", lambda _: cupy)
    monkeypatch.setattr(availability, "import_module", lambda _: cupy)
    reason = availability.unusable_reason()
    assert reason is None if expected is None else expected in reason
    if expected is None:
        monkeypatch.setattr(os, "getpid", lambda: -1)
        assert "forked" in availability.unusable_reason()


@pytest.mark.emulated
def test_an_array_on_another_gpu_comes_through_the_host():
    gpu = EmulatedGpu()
    here = gpu.adopt(np.arange(3.0))

    class Elsewhere(type(here)):
        def __dlpack_device__(self):
            return 2, 1

    assert gpu.adopt(here) is here and gpu.cupy.card.waits == 0
    moved = gpu.adopt(Elsewhere(here.memory, here.card))
    assert gpu.cupy.card.waits == 1 and moved.get().tolist() == [0, 1, 2]
