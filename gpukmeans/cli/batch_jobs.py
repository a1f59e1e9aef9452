"""The batch side of `cluster` and `predict`: its options, signals, progress and exit status."""

import errno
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
from click.core import ParameterSource

from gpukmeans.cli.terminal import explain, quick_imports, say

EPILOG = (
    "Exit status: 0 on success, 1 for input that cannot be used, 2 for a wrong option. A batch job "
    "also has 75 for a full disk or a failed store or cluster, 130 after Ctrl-C and 143 after "
    "SIGTERM: run it again."
)
LARGE_BYTES = 10**9
"""A larger .npy file makes a batch job by itself."""

_TRY_AGAIN, _INTERRUPTED, _TERMINATED = 75, 128 + signal.SIGINT, 128 + signal.SIGTERM
_OWN = ("memory", "scheduler", "progress", "checkpoint_every")
_SHARED = ("k", "n_init", "max_iter", "tol", "seed", "columns", "exclude", "scale", "backend")
_PLACES = ("source", "model", "output", "force", "quiet")
_MESSAGES = {
    "checked": "Checked the rows. Backend: {backend}.",
    "resumed": "Resumed after iteration {iteration}.",
    "checkpoint": "Saved a checkpoint after iteration {iteration}.",
    "done": "Done.",
}


class PathOrUrl(click.Path):
    """A URL, or a pattern with a star for input, stays a str. Anything else becomes a Path."""

    def __init__(self, exists: bool = False) -> None:
        super().__init__(exists=exists, path_type=Path)

    def convert(self, value: Any, *where: Any) -> Any:
        is_pattern = self.exists and "*" in str(value) and not Path(value).exists()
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
        help="Batch: stream the rows through this much, such as 500MB. [default: half of all]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Batch: work on this Dask cluster."),
    click.option(
        "--progress",
        type=click.Choice(["text", "json"]),
        help="Batch: how to print each event. [default: text]",
    ),
]
checkpoint_option = click.option(
    "--checkpoint-every",
    metavar="N",
    type=click.IntRange(1),
    help="Batch: iterations between checkpoints. [default: a minute's worth]",
)


def take_options(options: dict[str, Any], source: Any, *others: Any) -> dict[str, Any] | None:
    """The keywords of a batch job if this is one. Either way, batch options leave `options`."""
    own = {name: value for name in _OWN if (value := options.pop(name, None)) is not None}
    output, unsupported = others[0], _unsupported(options)
    is_asked_for = own or any(isinstance(it, str) for it in (source, *others)) or source.is_dir()
    if not is_asked_for and (unsupported or not _is_better_streamed(options, source, output)):
        return None
    if unsupported:
        raise click.UsageError(f"A batch job does not take {', '.join(unsupported)}.")
    if output is None:
        raise click.UsageError("A batch job needs -o DIR.")
    return own | {name: options[name] for name in _SHARED if options.get(name) is not None}


def _unsupported(options: dict[str, Any]) -> list[str]:
    context = click.get_current_context()
    return [
        max(parameter.opts, key=len)
        for parameter in context.command.params
        if parameter.name not in (*_OWN, *_SHARED, *_PLACES)
        and context.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE
        and (parameter.name, options.get("algorithm")) != ("algorithm", "kmeans")
    ] + ["-k auto"] * (options.get("k") == "auto")


def _is_better_streamed(options: dict[str, Any], source: Path, output: Path | None) -> bool:
    """Whether the file is large, and a batch job would write the labels that were asked for."""
    if output is None or source.suffix.lower() != ".npy" or source.stat().st_size <= LARGE_BYTES:
        return False
    wants_npy = "k" in options or output.suffix.lower() == ".npy"
    return wants_npy and options.get("scale") in (None, "auto", "none")


def run(job: str, force: bool, quiet: bool, progress: str = "text", **options: Any) -> None:
    """Call the function of that name in `gpukmeans.batch`."""
    with _stopping_on_sigterm() as stop_if_asked:
        with quick_imports():
            from gpukmeans import batch
            from gpukmeans.sources.storage import StorageError, redacted

        def report(event: str, **facts: Any) -> None:
            if progress == "json":
                click.echo(json.dumps({"event": event, "time": round(time.time(), 3)} | facts))
            elif event == "warning":
                say(f"Warning: {facts['message']}", err=True)
            elif not quiet:
                say(_in_words(event, facts))
            stop_if_asked()

        try:
            getattr(batch, job)(**options, overwrite=force, report=report)
        except KeyboardInterrupt:  # click's status, 1, would say that another run cannot help
            say("Stopped. Run the same command again to finish.", err=True)
            sys.exit(_INTERRUPTED)
        except (ValueError, OSError, MemoryError, RuntimeError) as error:
            is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            may_pass = isinstance(error, StorageError)
            message = redacted(str(error) if may_pass else explain(error))
            status = _TRY_AGAIN if is_full or may_pass else 1
            say(f"Error: {message}", err=True)
            if progress == "json":
                report("error", message=message, status=status)
            sys.exit(status)


def _in_words(event: str, facts: dict[str, Any]) -> str:
    if event == "start":
        lists = {"Columns": facts["columns"], "Not numbers, so left out": facts["left_out"]}
        named = "".join(f" {title}: {', '.join(it)}." for title, it in lists.items() if it)
        return (
            "{rows:,} rows of {features:,} features, in {shards:,} file(s).".format(**facts) + named
        )
    if event == "done" and "inertia" in facts:
        ending = "converged" if facts["converged"] else "stopped by --max-iter"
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
