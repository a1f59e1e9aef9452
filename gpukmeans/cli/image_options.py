"""The options that the image commands share."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpukmeans.color.formats import PALETTE_FORMATS, format_of

Decorator = Callable[[Any], Any]


def colors(default: int) -> Decorator:
    kind = click.IntRange(1, 256)
    return click.option(
        "-k", "--colors", type=kind, default=default, show_default=True, help="The most colours."
    )


def palette_file(*names: str, help: str) -> Decorator:
    def check(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
        try:
            if path:
                format_of(path, PALETTE_FORMATS)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error
        return path

    kind = click.Path(dir_okay=False, path_type=Path)
    help += ", with each colour's share, as .json, .gpl or .css."
    return click.option(*names, type=kind, callback=check, help=help)


def common(command: Any) -> Any:
    for option in (
        click.option(
            "--json", "as_json", is_flag=True, help="Print a line of JSON for each input."
        ),
        click.option("-f", "--force/--no-force", help="Replace existing files."),
        click.option(
            "--max-megapixels",
            type=click.IntRange(1, 4000),
            default=300,
            show_default=True,
            help="Refuse larger files. The frames within one add up.",
        ),
        click.option(
            "--bit-depth",
            type=click.IntRange(8, 16),
            help="How many bits of a 16-bit image are in use.",
        ),
        click.option(
            "--space",
            type=click.Choice(["ycc", "rgb", "oklab"]),
            default="ycc",
            show_default=True,
            help="Where colour differences are measured. rgb gives the highest PSNR.",
        ),
    ):
        command = option(command)
    return command


def limit_pixels(megapixels: int) -> None:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = megapixels * 500_000  # Pillow warns here, and refuses twice as many
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
