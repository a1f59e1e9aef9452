"""`gpukmeans predict`: label new rows with a saved model."""

from pathlib import Path
from typing import Any

import click

from gpukmeans.cli import batch_jobs
from gpukmeans.cli import table_options as shared
from gpukmeans.cli.terminal import backend_option, quick_imports, say

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npy")


@click.command("predict", epilog=batch_jobs.EPILOG)
@click.argument("model", type=batch_jobs.PathOrUrl(exists=True))
@click.argument("source", metavar="INPUT", type=batch_jobs.PathOrUrl(exists=True))
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=batch_jobs.PathOrUrl(),
    help="A .csv, .tsv or .parquet file for the labelled rows, .npy for the labels alone, or for "
    "shards a folder.",
)
@shared.missing_option(None)
@shared.reading_options
@shared.together(*batch_jobs.running_options)
@shared.output_options
@backend_option
def command(
    model: Path | str,
    source: Path | str,
    output: Path | str,
    force: bool,
    quiet: bool,
    memory: int | None,
    scheduler: str | None,
    progress: str | None,
    **options: Any,
) -> None:
    """Give each row of a table the nearest cluster of a saved model.

    MODEL is a model.npz, or the folder that holds it. INPUT is as for `gpukmeans cluster`. Columns
    are matched by name, then filled and scaled as in the fit.
    """
    if Path(model).suffix.lower() in _TABLE_SUFFIXES and _is_model(Path(source)):
        raise click.UsageError(f"{source} is a model. Give MODEL first, then INPUT.")
    # Standard output may be where the rows go.
    path = Path(output)
    is_stream = path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir()))
    with batch_jobs.running(progress, quiet or is_stream) as tell:
        with quick_imports():
            from gpukmeans.batch.opening import Running
            from gpukmeans.batch.predicting import run_predict
            from gpukmeans.sources.storage import redacted
            from gpukmeans.tables.display import labelling

        running = Running(memory, scheduler, bool(progress))
        tally = run_predict(model, source, output, running, force, tell, **options)
    if not quiet and progress != "json":
        n_rows = int(tally.sizes.sum()) + tally.missing.left_out
        lines = labelling(str(source), n_rows, tally.sizes.tolist(), tally.notes)
        for line in [*lines, f"Wrote {output}"]:
            say(redacted(line), err=is_stream)


def _is_model(path: Path) -> bool:
    return path.suffix == ".npz" or (path / "model.npz").is_file()
