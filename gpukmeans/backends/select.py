"""Choosing the backend, once a job."""

import os

import array_api_compat
import numpy as np

from gpukmeans.arrays import Array, is_foreign
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.protocol import Backend

BACKEND_NAMES = ("auto", "cuda", "cpu", "array-api")


def select_backend(name: str, X: Array, work: float) -> Backend:
    """The backend for a job on X that takes about `work` multiply-adds."""
    setting = "backend"
    if name == "auto":
        setting, name = "GPUKMEANS_BACKEND", os.environ.get("GPUKMEANS_BACKEND") or "auto"
    if name not in BACKEND_NAMES:
        raise ValueError(f"{setting} must be one of {', '.join(BACKEND_NAMES)}, not {name!r}.")
    if name == "cpu" or (name == "auto" and not is_foreign(X)):
        from gpukmeans.backends.cpu.backend import CpuBackend

        return CpuBackend()
    if not is_foreign(X):
        return ArrayApiBackend(np, "cpu")
    return ArrayApiBackend(array_api_compat.array_namespace(X), array_api_compat.device(X))
