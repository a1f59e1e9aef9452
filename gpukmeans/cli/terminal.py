"""What commands share: a quick start, messages that stay text, and progress."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "cuda", "cpu", "array-api"]),
    default="auto",
    help="Where to compute. See `gpukmeans info`.",
)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Modules are never garbage. Not searching them, now or at exit, saves a tenth of a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def say(message: str, err: bool = False) -> None:
    """Print one line. Control characters, as in a hostile file name, are shown as escapes."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in message)
    stream = sys.stderr if err else sys.stdout
    encoding = stream.encoding or "utf-8"
    click.echo(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def explain(error: Exception) -> str:
    """An error as a sentence."""
    if isinstance(error, FileExistsError):
        return f"{error.filename} exists. Use --force to replace it."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "Not enough memory."
    is_expected = isinstance(error, ValueError | RuntimeError)
    return str(error) if is_expected else f"{type(error).__name__}: {error}"


@contextmanager
def progress(label: str, total: int, quiet: bool) -> Iterator[Callable[[], None]]:
    """A function to call after each of `total` steps. A bar shows only on a terminal."""
    if quiet or total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    console = Console(stderr=True, soft_wrap=True)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)
