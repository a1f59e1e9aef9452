"""How the commands on tables run: their options for that, signals, progress and exit status."""

import json
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from gpukmeans.cli.terminal import explain, say

EPILOG = (
    "Exit status: 0 on success, 1 for input that cannot be used, 2 for a wrong option. Run the job "
    "again after 75 (a full disk, or a failed store or cluster), 130 (Ctrl-C) or 143 (SIGTERM)."
)

_TRY_AGAIN, _INTERRUPTED, _TERMINATED = 75, 128 + signal.SIGINT, 128 + signal.SIGTERM
_MESSAGES = {
    "checked": "Checked the rows. Backend: {backend}.",
    "resumed": "Resumed after iteration {iteration}.",
    "checkpoint": "Saved a checkpoint after iteration {iteration}.",
    "done": "Done.",
}


class PathOrUrl(click.Path):
    """A URL, or a pattern for input, stays a str. Anything else becomes a Path."""

    def __init__(self, exists: bool = False) -> None:
        super().__init__(exists=exists, path_type=Path)

    def convert(self, value: Any, *where: Any) -> Any:
        is_pattern = self.exists and re.search(r"[*?]", str(value)) and not Path(value).exists()
        return value if is_pattern or "://" in str(value) else super().convert(value, *where)


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+\.?\d*) ?([kmgt])(i?)b?", text.lower())
    if not found or not float(found[1]):
        raise click.BadParameter(f"expected a size such as 500MB or 2GiB, not {text!r}.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))


running_options = [
    click.option(
        "--memory",
        metavar="SIZE",
        callback=_size,
        help="Stream the rows through this much, such as 500MB. [default: half of all]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster."),
    click.option(
        "--progress",
        type=click.Choice(["text", "json"]),
        help="Stream the rows, and print each event so. [default: text]",
    ),
]
checkpoint_option = click.option(
    "--checkpoint-every",
    metavar="N",
    type=click.IntRange(1),
    help="Stream the rows, with N iterations between checkpoints. [default: a minute's worth]",
)


@contextmanager
def running(progress: str | None, quiet: bool) -> Iterator[Callable[..., None]]:
    """Gives the function that prints a job's events, and turns its errors into an exit status."""
    with _stopping_on_sigterm() as stop_if_asked:
        from gpukmeans.sources.storage import FULL_DISK, StorageError, redacted

        def report(event: str, **facts: Any) -> None:
            if progress == "json":
                click.echo(json.dumps({"event": event, "time": round(time.time(), 3)} | facts))
            elif event == "warning":
                say(f"Warning: {facts['message']}", err=True)
            elif not quiet:
                say(_in_words(event, facts))
            stop_if_asked()

        try:
            _spare_arrow_pandas()
            yield report
        except KeyboardInterrupt:  # click's status, 1, would say that another run cannot help
            say("Stopped. Run the same command again to finish.", err=True)
            sys.exit(_INTERRUPTED)
        except BrokenPipeError:
            raise  # the reader has seen enough, and click ends quietly
        except (ValueError, OSError, MemoryError, RuntimeError) as error:
            may_pass = isinstance(error, StorageError)
            message = redacted(str(error) if may_pass else explain(error))
            status = _TRY_AGAIN if may_pass or getattr(error, "errno", None) in FULL_DISK else 1
            say(f"Error: {message}", err=True)
            if progress == "json":
                report("error", message=message, status=status)
            sys.exit(status)


def _spare_arrow_pandas() -> None:
    """Arrow looks for pandas at its first conversion, and remembers if that failed.

    The import takes about as long as all the rest of a command on a small table.
    """
    import pyarrow as pa

    class Refuser:
        def find_spec(self, name: str, *_: Any) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, refuser := Refuser())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(refuser)


def _in_words(event: str, facts: dict[str, Any]) -> str:
    if event == "start":
        return "{rows:,} rows of {features:,} features, in {shards:,} file(s).".format(**facts)
    if event == "done" and "inertia" in facts:
        ending = "converged" if facts["converged"] else "stopped"
        scores = "after {iterations} iteration(s), inertia {inertia:.6g}".format(**facts)
        return f"{'Already done' if facts['was_finished'] else 'Done'}: {ending} {scores}."
    if event == "iteration":
        shift = facts["shift"]
        what = "refilled an empty cluster" if shift is None else f"shift {shift:.3g}"
        return f"Restart {facts['restart']}, iteration {facts['iteration']}: {what}"
    return _MESSAGES[event].format(**facts)


@contextmanager
def _stopping_on_sigterm() -> Iterator[Callable[[], None]]:
    """The signal ends the job at once: a pass over the rows may outlast the grace period.

    Python drops an exception that lands in a finalizer, so the function given raises it again.
    """
    asked = False

    def stop_if_asked() -> None:
        if asked:
            sys.exit(_TERMINATED)

    def handle(*_: object) -> None:
        nonlocal asked
        if not asked:  # a second signal must not cut the checkpoint short
            asked = True
            stop_if_asked()

    previous = signal.signal(signal.SIGTERM, handle)
    try:
        yield stop_if_asked
    finally:
        signal.signal(signal.SIGTERM, previous)
