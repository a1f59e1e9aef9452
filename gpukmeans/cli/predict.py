"""`gpukmeans predict`: label new rows with a saved model."""

from pathlib import Path
from typing import Any

import click

from gpukmeans.cli import batch_jobs
from gpukmeans.cli import table_options as shared
from gpukmeans.cli.terminal import backend_option, quick_imports, say
from gpukmeans.files import check_not_input, check_writable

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
    help="A .csv, .tsv or .parquet file for the labelled rows, or .npy for the labels alone.",
)
@shared.missing_option(None)
@shared.reading_options
@shared.together(*batch_jobs.running_options)
@shared.output_options
@backend_option
def command(
    model: Path, source: Path, output: Path, force: bool, quiet: bool, **options: Any
) -> None:
    """Give each row of a table the nearest cluster of a saved model.

    MODEL is a model.npz, or the folder that holds it. Columns are matched by name, then filled and
    scaled as in the fit.

    A folder of shards, a quoted pattern, a URL, a .npy file over 1 GB or any batch option makes a
    batch job: it streams .npy or Parquet files, and writes the labels alone as .npy.
    """
    is_local = isinstance(model, Path) and isinstance(source, Path)
    if is_local and model.suffix.lower() in _TABLE_SUFFIXES and _is_model(source):
        raise click.UsageError(f"{source} is a model. Give MODEL first, then INPUT.")
    if (job := batch_jobs.take_options(options, source, output, model)) is not None:
        batch_jobs.run("predict", force, quiet, model=model, source=source, output=output, **job)
        return
    with quick_imports(), shared.reported_errors():
        from gpukmeans.tables.display import labelling
        from gpukmeans.tables.model import TableModel

        model = model / "model.npz" if model.is_dir() else model
        loaded = TableModel.load(model)
        for path in (model, source):
            check_not_input(output, path)
        check_writable(output, force)
        result = loaded.label(source, **options)
        result.write(output, overwrite=force)
    if not quiet:
        # Standard output may be where the rows went.
        for line in [*labelling(result.table, result.labels, result.notes), f"Wrote {output}"]:
            say(line, err=not output.is_file() or output.is_symlink())


def _is_model(path: Path) -> bool:
    return path.suffix == ".npz" or (path / "model.npz").is_file()
