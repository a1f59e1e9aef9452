"""`gpukmeans quantize`: its options. `image_jobs` plans the files; `image_batch` runs them."""

import re
from pathlib import Path
from typing import Any

import click

from gpukmeans.cli.image_jobs import DEFAULT_ENDING, plan
from gpukmeans.cli.terminal import backend_option, quick_imports
from gpukmeans.color.formats import PALETTE_FORMATS, format_of

MEGAPIXEL_LIMIT = 300


def _quality_range(_: click.Context, __: click.Parameter, text: str) -> tuple[int, int]:
    """As pngquant reads it: MIN-MAX, MIN-, -MAX, or N for 90% of N to N."""
    found = re.fullmatch(r"([0-9]*)(-?)([0-9]*)", text)
    if found and (found[1] or found[3]):
        low, high = int(found[1] or 0), int(found[3] or 100)
        if not found[2]:
            low, high = low * 9 // 10, low
        if low <= high <= 100:
            return low, high
    raise click.BadParameter(f"expected MIN-MAX from 0 to 100, such as 65-80, not {text!r}.")


def _palette_file(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    try:
        if path:
            format_of(path, PALETTE_FORMATS)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error
    return path


@click.command(
    "quantize",
    epilog="Exit status: 0 if every file was written, 1 if any failed or would have replaced a "
    "file, else 99 for too low a quality or 98 for --skip-if-larger; 2 for a wrong option.",
)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "-k",
    "--colors",
    type=click.IntRange(1, 256),
    default=256,
    show_default=True,
    help="The most colours.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE_OR_DIR",
    help="A .png, .apng, .gif or .webp file, a folder, or - for standard output.",
)
@click.option(
    "--ext",
    metavar="ENDING",
    help=f"What follows an input's stem in its output's name. [default: {DEFAULT_ENDING}; .png "
    "in the folder of -o]",
)
@click.option(
    "--dither", type=click.FloatRange(0, 1), default=0.0, help="Strength. [default: 0, off]"
)
@click.option(
    "--dither-method",
    type=click.Choice(["floyd-steinberg", "ordered"]),
    default="floyd-steinberg",
    help="Ordered dithering does not flicker in animations. Implies --dither 1.",
)
@click.option(
    "--space",
    type=click.Choice(["rgb", "oklab"]),
    default="rgb",
    show_default=True,
    help="Where colour differences are measured.",
)
@click.option(
    "-Q",
    "--quality",
    metavar="MIN-MAX",
    default="0-100",
    callback=_quality_range,
    help="Use the fewest colours that reach MAX, and skip a file that stays below MIN.",
)
@click.option(
    "--palette",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Map to the colours of this .json, .gpl or .css file, or image.",
)
@click.option("--shared-palette", is_flag=True, help="Fit one palette to all inputs.")
@click.option(
    "--save-palette",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_palette_file,
    help="Also write the palette, with each colour's share, as .json, .gpl or .css.",
)
@click.option(
    "--compare", is_flag=True, help="Also write NAME-compare.png: before, after and the palette."
)
@click.option("--skip-if-larger", is_flag=True, help="Write a file only if it is smaller.")
@click.option("--strip", is_flag=True, help="Convert to sRGB; drop the profile and resolution.")
@click.option("-f", "--force", is_flag=True, help="Replace existing files.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each input.")
@click.option("-q", "--quiet", is_flag=True, help="Print only what went wrong.")
@click.option(
    "--max-megapixels",
    type=click.IntRange(1, 4000),
    default=MEGAPIXEL_LIMIT,
    show_default=True,
    help="Refuse larger images. An animation's frames add up.",
)
@backend_option
@click.pass_context
def command(
    context: click.Context,
    inputs: tuple[str, ...],
    output: str | None,
    ext: str | None,
    **rest: Any,
) -> None:
    """Reduce images to a palette, and write them as indexed PNG, GIF or lossless WebP.

    An INPUT is an image, a folder to search for images, or - for standard input. Without -o,
    photo.jpg becomes photo-quantized.png beside it, and standard input goes to standard output.
    """

    def is_given(name: str) -> bool:
        return context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT

    for name in ("colors", "shared_palette"):
        if rest["palette"] and is_given(name):
            raise click.UsageError(f"--palette and --{name.replace('_', '-')} exclude each other.")
    if is_given("dither_method") and not is_given("dither"):
        rest["dither"] = 1.0
    jobs = plan(inputs, output, ext, rest["compare"])
    if rest["save_palette"] and len(jobs) > 1 and not (rest["palette"] or rest["shared_palette"]):
        raise click.UsageError(
            "--save-palette needs one input, or --shared-palette. --json lists the palette of "
            "each file."
        )

    with quick_imports():
        from gpukmeans.cli.image_batch import Batch, Options

    context.exit(Batch(jobs, Options(**rest)).run())
