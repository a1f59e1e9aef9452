"""`gpukmeans info`"""

import platform
from importlib.metadata import version

import click

from gpukmeans import __version__
from gpukmeans.cli.terminal import explain, say

_LIBRARIES = ("numpy", "numba", "pillow", "scikit-learn")


@click.command("info")
def command() -> None:
    """Show versions, the backend that would run, and whether a GPU is usable."""
    import numpy as np
    from llvmlite.binding import get_host_cpu_name

    from gpukmeans.backends.cpu.threads import thread_count
    from gpukmeans.backends.cuda.availability import unusable_reason
    from gpukmeans.backends.select import select_backend

    say(f"gpukmeans {__version__}")
    say(f"Python    {platform.python_version()} on {platform.system()} {platform.machine()}")
    say("Libraries " + ", ".join(f"{name} {version(name)}" for name in _LIBRARIES))
    say(f"CPU       {get_host_cpu_name()}, {thread_count()} threads")
    reason = unusable_reason()
    say(f"GPU       {f'not usable. {reason}' if reason else _describe_gpu()}")
    try:
        small, large = (select_backend("auto", np.empty((1, 1)), work).name for work in (1, 1e18))
    except (ValueError, RuntimeError) as error:
        raise click.ClickException(explain(error)) from error
    say(f"Backend   {small}" + (f"; {large} for large jobs" if large != small else ""))


def _describe_gpu() -> str:
    import cupy

    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    memory = device["totalGlobalMem"] / 2**30
    return f"{device['name'].decode()}, {memory:.0f} GiB, CuPy {cupy.__version__}"
