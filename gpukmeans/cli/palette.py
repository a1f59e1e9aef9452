"""`gpukmeans palette`: the main colours of images."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from gpukmeans.cli import image_options
from gpukmeans.cli.image_jobs import listed_images
from gpukmeans.cli.terminal import explain, quick_imports, say
from gpukmeans.color.formats import PALETTE_FORMATS, format_of
from gpukmeans.files import atomic_write, check_writable


@click.command("palette", epilog="Exit status: 1 if any image failed; 2 for a wrong option.")
@click.argument("inputs", metavar="IMAGE...", nargs=-1, required=True)
@image_options.colors(default=5)
@image_options.palette_file("-o", "--output", "--save-palette", help="Also write the palette")
@click.option(
    "--shared-palette",
    is_flag=True,
    help="Give one palette for all the images together, as -o does.",
)
@image_options.common
@click.pass_context
def command(
    context: click.Context,
    inputs: tuple[str, ...],
    output: Path | None,
    shared_palette: bool,
    as_json: bool,
    force: bool,
    **options: Any,
) -> None:
    """Print the main colours of images, the largest share first.

    An IMAGE is a file, a folder to search for images, or - for standard input. Invisible pixels do
    not count.
    """
    with quick_imports():
        from gpukmeans.color.formats import palettes
        from gpukmeans.color.reading import read_picture
        from gpukmeans.color.settings import Settings
        from gpukmeans.color.swatches import main_colors
        from gpukmeans.parallel import parallel_imap

    def read(path: Path) -> Any:
        source = sys.stdin.buffer if str(path) == "-" else path
        try:
            return read_picture(source, options["bit_depth"]).in_srgb()
        except ValueError as error:
            raise ValueError(f"{path}: {error}" if is_shared else error) from error

    def attempt(paths: list[Path]) -> Any:
        try:
            return main_colors(map(read, paths), settings)
        except Exception as error:  # whatever one file does, the others go on
            return error

    settings = Settings(options["colors"], space=options["space"])
    image_options.limit_pixels(options["max_megapixels"])
    try:
        paths = listed_images(inputs)
        is_shared = bool(shared_palette or output) and len(paths) > 1
        groups = [paths] if is_shared else [[path] for path in paths]
        if output:
            check_writable(output, force)
        has_failed = False
        for group, colors in zip(groups, parallel_imap(attempt, groups), strict=True):
            name = " ".join(inputs) if is_shared else str(group[0])
            if isinstance(colors, Exception):
                has_failed = True
                say(f"Skipped {name}: {explain(colors)}", err=True)
                continue
            _show(name, colors, as_json, has_heading=len(groups) > 1)
            if output:
                with atomic_write(output, overwrite=force) as file:
                    file.write(palettes.encode(colors, format_of(output, PALETTE_FORMATS)))
    except (ValueError, OSError) as error:
        raise click.ClickException(explain(error)) from error
    context.exit(has_failed)


def _show(name: str, colors: list[dict[str, Any]], as_json: bool, has_heading: bool) -> None:
    if as_json:
        say(json.dumps({"input": name, "colors": colors}))
        return
    if has_heading:
        say(name)
    for color in colors:
        swatch = click.style(" " * 6, bg=tuple(color["rgb"]))  # plain spaces, except on a terminal
        click.echo(f"{color['hex']} {color['share']:6.1%} {swatch}")
