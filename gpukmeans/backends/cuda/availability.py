"""Whether a GPU can be used, and what to do if not."""

import ctypes
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from gpukmeans import __version__

CUBINS = Path(__file__).with_name("cubins")
"""Filled by precompile.py, if at all."""

_OLDEST_CUDA = 12
_OLDEST_CUPY = 14
_is_in_use = False
_started_in: int | None = None
"""The process that started CUDA. Its forked children inherit a driver that they cannot use."""


def unusable_reason() -> str | None:
    """Why the CUDA backend cannot run, and what to install; None if it can.

    CuPy is imported only on a machine that has an NVIDIA driver.
    """
    major = _driver_major()
    if major is None:
        return (
            "No NVIDIA driver was found. On a machine with an NVIDIA GPU, install the driver "
            f"(in Docker, pass --gpus all), then run: {_install_command(13)}"
        )
    if major < _OLDEST_CUDA:
        return f"The NVIDIA driver supports only CUDA {major}. Update it to CUDA 12 or later."
    if find_spec("cupy") is None:
        return f"CuPy is not installed. Run: {_install_command(major)}"
    if _started_in not in (None, os.getpid()):
        return "CUDA does not work in a forked process. Use multiprocessing's 'spawn' method."
    return _cupy_problem(major)


class Card(NamedTuple):
    capability: int
    processors: int
    free_bytes: int


def free_card() -> Card | None:
    """The usable GPU, if it grants a context, which a full or reserved one does not."""
    cuda = import_module("cupy").cuda
    try:
        free, device = cuda.runtime.memGetInfo()[0], cuda.Device()
    except RuntimeError:
        return None
    return Card(int(device.compute_capability), device.attributes["MultiProcessorCount"], free)


def start_seconds() -> float:
    """Roughly what comes before the first job: the driver, the self-check, and any compiling."""
    if _is_in_use:
        return 0.0
    return 3.0 if CUBINS.exists() or _cache_mark().exists() else 15.0


def note_use() -> None:
    """Kernels are about to be loaded, or compiled into CuPy's cache."""
    global _is_in_use
    _is_in_use = True
    with suppress(OSError):
        _cache_mark().parent.mkdir(parents=True, exist_ok=True)
        _cache_mark().touch()


def _cache_mark() -> Path:
    default = os.path.expanduser("~/.cupy/kernel_cache")  # noqa: PTH111  (Path's may raise)
    return Path(os.environ.get("CUPY_CACHE_DIR", default), f"gpukmeans-{__version__}")


def _driver_major() -> int | None:
    """The newest major version of CUDA that the driver supports. This does not start it."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuDriverGetVersion(ctypes.byref(version)) else version.value // 1000


def _cupy_problem(major: int) -> str | None:
    global _started_in
    reinstall = _reinstall(major)
    # A broken CUDA installation raises anything from ImportError to CuPy's own classes.
    try:
        cupy = import_module("cupy")
        if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
            return f"CuPy {cupy.__version__} is too old. {reinstall}"
        oldest = min(cupy.cuda.nvrtc.getSupportedArchs())
    except Exception as error:
        return f"CuPy or its compiler cannot be loaded ({str(error).strip()}). {reinstall}"
    try:
        cupy.cuda.runtime.getDeviceCount()
        capability = int(cupy.cuda.Device().compute_capability)
    except Exception as error:
        if "InsufficientDriver" in str(error):
            return f"CuPy was built for a newer CUDA than the driver supports. {reinstall}"
        return f"CUDA finds no GPU ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if capability < oldest:  # a driver for CUDA 13 still runs cards that its compiler has dropped
        return (
            f"CuPy's compiler does not know this sm_{capability} card. {_reinstall(_OLDEST_CUDA)}"
        )
    _started_in = os.getpid()
    return None


def _reinstall(major: int) -> str:
    return f"Remove any other CuPy package, then run: {_install_command(major)}"


def _install_command(major: int) -> str:
    return f"pip install 'cupy-cuda{min(major, 13)}x[ctk]>={_OLDEST_CUPY}'"
