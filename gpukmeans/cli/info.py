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
    from gpukmeans.backends.describe import describe_choice, describe_cpu, describe_gpu

    say(f"gpukmeans {__version__}")
    say(f"Python    {platform.python_version()} on {platform.system()} {platform.machine()}")
    say("Libraries " + ", ".join(f"{name} {version(name)}" for name in _LIBRARIES))
    say(f"CPU       {describe_cpu()}")
    say(f"GPU       {describe_gpu()}")
    try:
        say(f"Backend   {describe_choice()}")
    except (ValueError, RuntimeError) as error:
        raise click.ClickException(explain(error)) from error
