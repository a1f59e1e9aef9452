"""The `gpukmeans` command. Each subcommand is the `command` of the module named after it."""

import gc
from importlib import import_module

import click

from gpukmeans import __version__

COMMANDS = ("quantize", "palette", "cluster", "predict", "choose-k", "info")


class _LazyGroup(click.Group):
    """Imports a command only when asked for it. Commands import Numba only when they run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except EOFError as error:  # click would take it for Ctrl-D, and say only "Aborted!"
            raise click.ClickException(f"A file ends too early: {error}") from error
        finally:
            gc.freeze()  # or Python would search all of Numba for garbage as it exits


@click.group(
    "gpukmeans",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="gpukmeans")
def main() -> None:
    """Fast, exact and reproducible k-means on GPUs and CPUs."""
