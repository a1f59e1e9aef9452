"""`gpukmeans cluster`: from a table to named segments."""

from pathlib import Path
from typing import Any

import click

from gpukmeans.algorithms.variants import VARIANTS
from gpukmeans.cli import batch_jobs
from gpukmeans.cli import table_options as shared
from gpukmeans.cli.terminal import backend_option, quick_imports, say
from gpukmeans.tables.options import FitOptions


def _count(_: click.Context, __: click.Parameter, text: str) -> int | str:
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
    required=True,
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
@click.option(
    "--algorithm", type=click.Choice([*VARIANTS]), default="kmeans", help="[default: kmeans]"
)
@click.option("--n-init", metavar="N", type=click.IntRange(1), help="Keep the best of N fits.")
@click.option(
    "--max-iter", metavar="N", type=click.IntRange(1), help="[default: 300; 100 for minibatch]"
)
@click.option("--tol", metavar="X", type=click.FloatRange(0), help="0 runs until no label changes.")
@shared.preparing_options
@shared.reading_options
@shared.together(*batch_jobs.running_options, batch_jobs.checkpoint_option)
@shared.output_options
@backend_option
def command(
    source: Path, output: Path | None, report: bool, force: bool, quiet: bool, **options: Any
) -> None:
    """Cluster the rows of a table, and name each cluster.

    INPUT is CSV or TSV (also compressed), a workbook, Parquet or .npy. Columns of numbers become
    features; IDs, constants, dates and text are carried along. Every guess is printed, and an
    option overrides it.

    A folder of shards, a quoted pattern, a URL, a .npy file over 1 GB or any batch option makes a
    batch job: it streams .npy or Parquet files, writes labels.npy, and resumes when run again.
    """
    with shared.wrong_option("--tol"):
        FitOptions(tol=options["tol"])
    if (job := batch_jobs.take_options(options, source, output)) is not None:
        batch_jobs.run("cluster", force, quiet, source=source, output=output, **job)
        if force and isinstance(output, Path):  # it may have replaced a table's run
            _warn_of_leftovers([output / "labels.npy"])
        return
    if output is None and (report or quiet):
        raise click.UsageError(f"--{'report' if report else 'quiet'} needs -o DIR.")
    with quick_imports(), shared.reported_errors():
        from gpukmeans.tables.clustering import cluster_table
        from gpukmeans.tables.folder import check_folder

        if output:
            check_folder(output, source, report, force)
        result = cluster_table(source, **options)
        written = result.save(output, report=report, overwrite=force) if output else []
    if not quiet:
        files = ", ".join(map(str, written))
        for line in [*result.lines(), f"Wrote {files}" if written else "Pass -o DIR to save this."]:
            say(line)
    if written:
        _warn_of_leftovers(written)


def _warn_of_leftovers(written: list[Path]) -> None:
    from gpukmeans.tables.folder import leftovers

    for path in leftovers(written):
        say(f"Warning: {path} is not from this run.", err=True)
