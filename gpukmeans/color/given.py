"""A palette that the user brings."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpukmeans.arrays import is_foreign, to_host
from gpukmeans.color.formats import PALETTE_FORMATS, palettes
from gpukmeans.color.levels import eight_bit
from gpukmeans.color.reading import read_picture
from gpukmeans.color.settings import MOST_COLORS


def read_palette(given: Any) -> np.ndarray:
    """(k, 4) uint8 sRGB colours, from a list or array of them, a palette file or an image."""
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in PALETTE_FORMATS:
        given = palettes.read_colors(Path(given))
    elif (
        isinstance(given, str | os.PathLike | bytes | Image.Image) or getattr(given, "ndim", 0) > 2
    ):
        given = _colors_of(given)
    if is_foreign(given) or isinstance(given, np.ndarray):
        given = to_host(given)
        given = eight_bit(given) if given.dtype.kind in "uf" and given.size else given
    if not isinstance(given, Collection):
        raise ValueError(
            f"palette must be a list of colours, a file or an image, not a {type(given).__name__}."
        )
    if not 1 <= len(given) <= MOST_COLORS:
        raise ValueError(f"A palette needs 1 to {MOST_COLORS:,} colours, not {len(given):,}.")
    return np.array([palettes.parse_color(color) for color in given], np.uint8)


def _colors_of(image: Any) -> np.ndarray:
    """In the order in which they first appear."""
    picture = read_picture(image).in_srgb()
    pixels = np.concatenate([to_host(stack) for stack in picture.stacks])
    pixels = pixels.reshape(-1, picture.shape[-1])
    _, first = np.unique(pixels @ 256 ** np.arange(pixels.shape[1]), return_index=True)
    return pixels[np.sort(first)]
