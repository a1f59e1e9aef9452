"""`gpukmeans cluster`: from a table to named segments."""

from pathlib import Path
from typing import Any

import click

from gpukmeans.cli import batch_jobs
from gpukmeans.cli import table_options as shared
from gpukmeans.cli.terminal import backend_option, quick_imports, say
from gpukmeans.tables.options import FitOptions


class _Algorithms(click.Choice):
    """Looks them up only when asked, so that `gpukmeans --help` imports no NumPy."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from gpukmeans.algorithms.variants import NEAREST_VARIANTS

        return (*NEAREST_VARIANTS,)


def _count(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None:
        return None
    if text.lower() == "auto":
        return "auto"
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise click.BadParameter(f"expected a whole number from 1, or auto, not {text!r}.")


@click.command("cluster", epilog=batch_jobs.EPILOG)
@click.argument("source", metavar="INPUT", type=batch_jobs.PathOrUrl(exists=True))
@click.option(
    "-k",
    "--clusters",
    "k",
    metavar="N|auto",
    callback=_count,
    help="How many clusters. auto takes the best of 2 to 10.",
)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=batch_jobs.PathOrUrl(),
    help="The folder for the labelled rows, model.npz and summary.json. Without it, only print.",
)
@click.option("--report", is_flag=True, help="Also write report.html, with plots and outliers.")
@click.option("--algorithm", type=_Algorithms(), default="kmeans", help="[default: kmeans]")
@click.option(
    "--init",
    metavar="MODEL",
    type=batch_jobs.PathOrUrl(exists=True),
    help="Start from the centres of an earlier run, whose clusters keep their numbers.",
)
@click.option("--n-init", metavar="N", type=click.IntRange(1), help="Keep the best of N fits.")
@click.option(
    "--max-iter", metavar="N", type=click.IntRange(1), help="[default: 300; 100 for minibatch]"
)
@click.option("--tol", metavar="X", type=click.FloatRange(0), help="0 runs until no label changes.")
@click.option(
    "--effort",
    type=click.Choice(["normal", "quick"]),
    help="quick gives up a little inertia for a much shorter fit. [default: normal]",
)
@click.option(
    "--max-samples", metavar="N", type=click.IntRange(1), help="Fit on N rows, and label all."
)
@shared.preparing_options
@shared.reading_options
@shared.together(*batch_jobs.running_options, batch_jobs.checkpoint_option)
@shared.output_options
@backend_option
def command(
    source: Path | str,
    output: Path | str | None,
    report: bool,
    force: bool,
    quiet: bool,
    memory: int | None,
    scheduler: str | None,
    progress: str | None,
    checkpoint_every: int | None,
    **options: Any,
) -> None:
    """Cluster the rows of a table, and name each cluster.

    INPUT is CSV or TSV (also compressed), a workbook, Parquet or .npy; or a folder of such shards,
    a quoted pattern or a URL. Columns of numbers become features; IDs, constants, dates and text
    are carried along. Every guess is printed, and an option overrides it.

    Shards, URLs and files too large for memory are streamed, to the same result. Such a job also
    writes labels.npy, and resumes when it is run again.
    """
    with shared.wrong_option("--tol"):
        FitOptions(tol=options["tol"])
    if options["k"] is None and options["init"] is None:
        raise click.UsageError("Missing option '-k' / '--clusters'.")
    if output is None and (report or quiet):
        raise click.UsageError(f"--{'report' if report else 'quiet'} needs -o DIR.")
    with batch_jobs.running(progress, quiet) as tell:
        with quick_imports():
            from gpukmeans.batch.clustering import run_cluster
            from gpukmeans.batch.opening import Running
            from gpukmeans.batch.request import Request
            from gpukmeans.sources.storage import locate
            from gpukmeans.tables.folder import Folder

        folder = Folder(locate(output), force, report) if output else None
        running = Running(memory, scheduler, bool(progress or checkpoint_every))
        result = run_cluster(source, Request.of(**options), folder, running, checkpoint_every, tell)
        if isinstance(result, dict):
            return
        if not quiet and progress != "json":
            names = (
                dict.fromkeys(name.partition("/")[0] for name in folder.written) if folder else {}
            )
            files = ", ".join(str(folder / name) for name in names if folder)
            for line in [
                *result.lines(),
                f"Wrote {files}" if files else "Pass -o DIR to save this.",
            ]:
                say(line)
        for place in folder.leftovers() if folder else []:
            tell("warning", message=f"{place} is not from this run.")
