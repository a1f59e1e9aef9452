"""`gpukmeans quantize`: its options. `image_jobs` plans the files; `image_batch` runs them."""

import re
from pathlib import Path
from typing import Any

import click

from gpukmeans import __version__
from gpukmeans.cli import image_options
from gpukmeans.cli.image_jobs import plan, plan_animation, starts_with_count
from gpukmeans.cli.terminal import backend_option, quick_imports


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


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A bare --floyd takes no value, where click would give it the next word."""
        end = args.index("--") if "--" in args else len(args)
        options = ["--floyd=1" if word == "--floyd" else word for word in args[:end]]
        return super().parse_args(ctx, options + args[end:])


@click.command(
    "quantize",
    cls=_Command,
    epilog="Exit status: 0 if every file was written; 1 if any failed; else 15 if an output "
    "exists, 99 for too low a quality or 98 for --skip-if-larger; 2 for a wrong command line.",
)
@click.argument("inputs", metavar="[COLORS] INPUT...", nargs=-1, required=True)
@image_options.colors(default=256)
@click.option(
    "-o",
    "--output",
    metavar="FILE_OR_DIR",
    help="A .png, .apng, .gif or .webp file, a folder, or - for standard output.",
)
@click.option(
    "--ext",
    metavar="ENDING",
    help="What follows an input's stem in its output's name. [default: -quantized.png; .png in "
    "the folder of -o; .gif for an animated GIF]",
)
@click.option(
    "--dither",
    "--floyd",
    type=click.FloatRange(0, 1),
    default=1.0,
    help="The strength of dithering. Write --floyd=N with the equals sign. [default: 1]",
)
@click.option("--nofs", "--ordered", is_flag=True, help="Do not dither, as with --dither 0.")
@click.option(
    "--dither-method",
    type=click.Choice(["floyd-steinberg", "ordered"]),
    default="floyd-steinberg",
    help="Error diffusion, or a regular pattern.",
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
    "-s",
    "--speed",
    type=click.IntRange(1, 11),
    default=4,
    show_default=True,
    help="1 gives the best and smallest file. 11 is the fastest, and does not dither.",
)
@click.option(
    "--posterize",
    metavar="BITS",
    type=click.IntRange(0, 4),
    default=0,
    help="Use only the colours of a display that drops this many low bits.",
)
@click.option(
    "--fps",
    type=click.FloatRange(0.01, 1000),
    help="Take the inputs as the frames of one animation, at this many a second.",
)
@click.option(
    "--plays",
    type=click.IntRange(0, 65535),
    help="How often the animation of --fps plays. [default: 0, for ever]",
)
@click.option(
    "--palette",
    "--map",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Map to the colours of this .json, .gpl or .css file, or image.",
)
@click.option("--shared-palette", is_flag=True, help="Fit one palette to all inputs.")
@image_options.palette_file("--save-palette", help="Also write the palette")
@click.option(
    "--compare", is_flag=True, help="Also write NAME-compare.png: before, after and the palette."
)
@click.option(
    "--skip-if-larger", is_flag=True, help="Write a file only if it saves more than it loses."
)
@click.option("--strip", is_flag=True, help="Convert to sRGB; drop the profile and resolution.")
@click.option("--transbug", is_flag=True, help="Put the invisible colour last in the palette.")
@click.option(
    "-v/-q",
    "--verbose/--quiet",
    default=None,
    help="Report even on an image that goes to standard output, or only on what went wrong.",
)
@image_options.common
@backend_option
@click.version_option(__version__, "-V", "--version", message="%(version)s")
@click.pass_context
def command(
    context: click.Context,
    inputs: tuple[str, ...],
    output: str | None,
    ext: str | None,
    nofs: bool,
    **rest: Any,
) -> None:
    """Reduce images to a palette, and write them as indexed PNG, GIF or lossless WebP.

    An INPUT is an image, a folder to search for images, or - for standard input. Without -o,
    photo.jpg becomes photo-quantized.png beside it, and standard input goes to standard output.
    pngquant's command lines work as they are.
    """
    has_count = context.get_parameter_source("colors") is not click.core.ParameterSource.DEFAULT
    if not has_count and starts_with_count(inputs):
        has_count, rest["colors"], inputs = True, int(inputs[0]), inputs[1:] or ("-",)
        if not 1 <= rest["colors"] <= 256:
            raise click.UsageError(f"COLORS must be from 1 to 256, not {rest['colors']}.")
    if rest["palette"] and (has_count or rest["shared_palette"]):
        other = "--colors" if has_count else "--shared-palette"
        raise click.UsageError(f"--palette and {other} exclude each other.")
    if rest["plays"] is not None and not rest["fps"]:
        raise click.UsageError("--plays needs --fps.")
    if nofs or rest["speed"] == 11:
        rest["dither"] = 0.0
    jobs = (plan_animation if rest["fps"] else plan)(inputs, output, ext, rest["compare"])
    if rest["save_palette"] and len(jobs) > 1 and not (rest["palette"] or rest["shared_palette"]):
        raise click.UsageError(
            "--save-palette needs one input, or --shared-palette. --json lists the palette of "
            "each file."
        )

    image_options.limit_pixels(rest.pop("max_megapixels"))
    with quick_imports():
        from gpukmeans.cli.image_batch import Batch, Options

    context.exit(Batch(jobs, Options(**rest)).run())
