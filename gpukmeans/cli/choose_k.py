"""`gpukmeans choose-k`: the evidence for each number of clusters."""

import json
import re
from pathlib import Path
from typing import Any

import click

from gpukmeans.cli import batch_jobs
from gpukmeans.cli import table_options as shared
from gpukmeans.cli.terminal import backend_option, quick_imports, say
from gpukmeans.tables.options import AUTO_KS

_LARGEST_K = 1000


def _range(_: click.Context, __: click.Parameter, text: str) -> range:
    found = re.fullmatch(r"([0-9]+) ?(?:-|\.\.|:) ?([0-9]+)", text)
    if found and 1 <= int(found[1]) < int(found[2]) <= _LARGEST_K:
        return range(int(found[1]), int(found[2]) + 1)
    raise click.BadParameter(f"expected MIN-MAX up to {_LARGEST_K}, such as 2-10, not {text!r}.")


@click.command("choose-k", epilog=shared.EPILOG)
@click.argument("source", metavar="INPUT", type=shared.FILE)
@click.option(
    "-k",
    "--clusters",
    "ks",
    metavar="MIN-MAX",
    default=f"{AUTO_KS[0]}-{AUTO_KS[-1]}",
    show_default=True,
    callback=_range,
    help="The numbers of clusters to try.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@shared.preparing_options
@shared.reading_options
@backend_option
def command(
    source: Path, ks: range, as_json: bool, seed: int, backend: str, **options: Any
) -> None:
    """Recommend a number of clusters for a table, or say that it has no clear ones.

    INPUT is read, filled and scaled as by `gpukmeans cluster`.
    """
    with batch_jobs.running(None, quiet=True), quick_imports():
        from gpukmeans.tables import display
        from gpukmeans.tables.choosing import choose_features_k, read_features
        from gpukmeans.tables.segmentation import plain

        features = read_features(source, options)
        choice = choose_features_k(features, ks, seed, backend)
    for line in display.preparation(features, features.notes):
        say(line, err=as_json)
    if as_json:
        table = [row._asdict() for row in choice.table]
        click.echo(json.dumps(plain(vars(choice) | {"table": table})))
        return
    for line in ["", *repr(choice).splitlines()]:
        say(line)
