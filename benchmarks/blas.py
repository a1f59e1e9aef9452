"""Giving every peer the best kernels of its BLAS, and saying which it got."""

import os
from pathlib import Path

from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info


def use_best_blas() -> None:
    """Call before NumPy is imported: each copy of OpenBLAS reads these settings as it loads.

    faiss brings an OpenBLAS of 2021, which takes newer processors for ones without AVX, and then
    runs several times too slowly. It knows these two names, but not later ones.
    """
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    features = get_host_cpu_features()
    if features.get("avx2"):
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if features.get("avx512bw") else "Haswell"


def describe_blas() -> str:
    """Of the libraries that this process has loaded."""
    return "BLAS: " + "; ".join(
        sorted(
            f"{Path(found['filepath']).parent.name.removesuffix('.libs')} has "
            f"{found['internal_api']} {found['version']} for {found.get('architecture', 'any')}"
            for found in threadpool_info()
            if found["user_api"] == "blas"
        )
    )
