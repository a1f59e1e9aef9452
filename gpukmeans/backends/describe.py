"""What this machine offers, in words."""

import numpy as np
from llvmlite.binding import get_host_cpu_name

from gpukmeans.backends.cuda import availability
from gpukmeans.backends.select import select_backend
from gpukmeans.parallel import thread_count


def describe_cpu() -> str:
    return f"{get_host_cpu_name()}, {thread_count()} threads"


def describe_gpu() -> str:
    if reason := availability.unusable_reason():
        return f"not usable. {reason}"
    import cupy

    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    memory = device["totalGlobalMem"] / 2**30
    return f"{device['name'].decode()}, {memory:.0f} GiB, CuPy {cupy.__version__}"


def describe_choice() -> str:
    small, large = (select_backend("auto", np.empty((1, 64)), work).name for work in (1, 1e18))
    return small + (f"; {large} for large jobs" if large != small else "")
