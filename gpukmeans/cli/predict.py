"""`gpukmeans predict`: label new rows with a saved model."""

from pathlib import Path
from typing import Any

import click

from gpukmeans.cli import table_options as shared
from gpukmeans.cli.terminal import backend_option, quick_imports, say
from gpukmeans.files import check_writable


@click.command("predict", epilog=shared.EPILOG)
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("source", metavar="INPUT", type=shared.FILE)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    required=True,
    type=click.Path(path_type=Path),
    help="A .csv, .tsv or .parquet file for the labelled rows, or .npy for the labels alone.",
)
@shared.missing_option(None)
@shared.reading_options
@shared.output_options
@backend_option
def command(
    model: Path, source: Path, output: Path, force: bool, quiet: bool, **options: Any
) -> None:
    """Give each row of a table the nearest cluster of a saved model.

    MODEL is a model.npz, or the folder that holds it. Columns are matched by name, then filled and
    scaled as in the fit.
    """
    with quick_imports():
        from gpukmeans.tables.display import labelling
        from gpukmeans.tables.model import TableModel
        from gpukmeans.tables.writing import check_not_input

    with shared.reported_errors():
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
