"""Choosing the backend, once a job."""

import os
import warnings
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import array_api_compat
import numpy as np

from gpukmeans.arrays import Array, foreign_stream, gpu_index, is_foreign, on_gpu, on_host
from gpukmeans.backends import first_run
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.color.protocol import HostColorKernels
from gpukmeans.backends.cuda import GPU_SLAB_CELLS, availability
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.sparse import is_sparse
from gpukmeans.parallel import thread_count

if TYPE_CHECKING:
    from gpukmeans.backends.cpu.backend import CpuBackend

BACKEND_NAMES = ("auto", "cuda", "cpu", "array-api")

# Rough figures that decide where a host array goes: the CPU at its best, and the GPU at its worst.
# Labels do not depend on the choice.
_CPU_WORK_A_SECOND = 2e11
"""For each thread."""
_GPU_WORK_A_SECOND, _TENSOR_WORK_A_SECOND = 5e10, 2.5e11
"""For each multiprocessor."""
_TRANSFER_BYTES_A_SECOND = 8e9
_ROUND_TRIP_SECONDS = 2e-4
_STREAMED_PASSES = 30

_WORK_WORTH_NUMBA = 5e6


class Job(NamedTuple):
    """What decides whether a job gains from a GPU, or from the CPU's kernels."""

    least_work: float
    """Multiply-adds, if all goes well."""
    round_trips: float = 100
    """How often the host would wait for the device."""
    kind: str = ""
    """Only for a call that gives the same bits on NumPy as on the CPU's kernels.

    A process's first calls of each kind may then run on NumPy, and its later ones on the kernels.
    """


def select_backend(name: str | Backend, X: Array, work: float, job: Job | None = None) -> Backend:
    """The backend for a job on X that takes at most about `work` multiply-adds."""
    if not isinstance(name, str):
        if is_sparse(X) and name.xp is not np:
            raise ValueError("Sparse rows run on the CPU only, but backend is on another device.")
        return name
    if is_sparse(X) and name == "cuda":
        raise ValueError("Sparse rows run on the CPU only, but backend is 'cuda'.")
    setting = "backend"
    if name == "auto":
        setting, name = "GPUKMEANS_BACKEND", os.environ.get("GPUKMEANS_BACKEND") or "auto"
    if name not in BACKEND_NAMES:
        raise ValueError(f"{setting} must be one of {', '.join(BACKEND_NAMES)}, not {name!r}.")
    if name == "auto":
        job = job or Job(work)
        name = "cpu" if is_sparse(X) else _automatic(X, job)
        if name == "cpu" and (
            plain := first_run.without_kernels(tuple(X.shape), work, job.round_trips, job.kind)
        ):
            return plain
    elif name == "cuda" and is_sparse(X):
        name = "cpu"
    elif name == "cuda" and (reason := availability.unusable_reason()):
        raise RuntimeError(f"{setting} is 'cuda', but no GPU is usable. {reason}")

    # The tuned backends are imported late: each brings a compiler with it.
    if name == "cuda":
        from gpukmeans.backends.cuda import gpu, selfcheck

        device = gpu.open_gpu(gpu_index(X) if on_gpu(X) else None)
        return selfcheck.checked_backend(device, foreign_stream(X))
    if name == "cpu":
        return _cpu_backend()
    if not is_foreign(X):
        return ArrayApiBackend(np, "cpu")
    backend = ArrayApiBackend(array_api_compat.array_namespace(X), array_api_compat.device(X))
    if on_gpu(X):
        backend.slab_cells = GPU_SLAB_CELLS
    return backend


def host_backend() -> Backend:
    """For work that is too small or too sequential for a device, wherever the data is."""
    return first_run.FirstRunBackend() if first_run.is_active() else _cpu_backend()


def host_color_kernels() -> HostColorKernels:
    """Those that only the CPU has."""
    return _cpu_backend().color


@cache
def _cpu_backend() -> "CpuBackend":
    from gpukmeans.backends.cpu.backend import CpuBackend

    return CpuBackend()


def select_for_output(name: str, X: Array, work: float) -> Backend:
    """`select_backend` for one pass over host rows, whose results are written down.

    A small pass is over before Numba has loaded, and on NumPy it always gives the same last digits.
    """
    is_free = name == "auto" and not os.environ.get("GPUKMEANS_BACKEND")
    return select_backend("array-api" if is_free and work < _WORK_WORTH_NUMBA else name, X, work)


def _automatic(X: Array, job: Job) -> str:
    if on_gpu(X):
        if reason := availability.unusable_reason():
            message = f"The array is on a GPU, but only the slow generic code can run. {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return "array-api" if reason else "cuda"
    if is_foreign(X) and not on_host(X):
        return "array-api"
    return "cuda" if _gpu_pays(X, job) else "cpu"


def _gpu_pays(X: Array, job: Job) -> bool:
    """CuPy is imported, and the driver started, only for a job that could pay for it."""
    transfer = X.nbytes / _TRANSFER_BYTES_A_SECOND
    overhead = transfer + job.round_trips * _ROUND_TRIP_SECONDS
    one_thread = job.least_work / _CPU_WORK_A_SECOND
    if one_thread <= overhead:
        return False
    saved = one_thread / thread_count() - overhead - availability.start_seconds()
    if saved <= 0 or availability.unusable_reason() or not (card := availability.free_card()):
        return False
    has_tensor_cores = card.capability >= 80 and X.shape[-1] >= 32
    rate = card.processors * (_TENSOR_WORK_A_SECOND if has_tensor_cores else _GPU_WORK_A_SECOND)
    streaming = _STREAMED_PASSES * transfer if X.nbytes > 0.8 * card.free_bytes else 0
    return saved > job.least_work / rate + streaming
