"""Inputs and a quality score for the image suites. `datasets.py` lists the folders of `--data`."""

import io
from pathlib import Path

import numpy as np
import skimage
from PIL import Image
from ssimulacra2 import compute_ssimulacra2

GROUPS = ("kodak", "wallpapers", "charts", "screenshots", "sprites", "icons")


def image_groups(data: Path | None) -> dict[str, list[Path]]:
    """Without any, one of scikit-image's samples stands in."""
    groups = {name: sorted(data.glob(f"{name}/*.png")) for name in GROUPS if data}
    groups = {name: paths for name, paths in groups.items() if paths}
    return groups or {"samples": [Path(skimage.data_dir, "chelsea.png")]}


def read_pixels(file: Path | bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
    pixels = np.asarray(image.convert("RGBA"))
    return pixels if pixels[..., 3].min() < 255 else pixels[..., :3].copy()


def over_grey(pixels: np.ndarray, grey: int) -> np.ndarray:
    layer = Image.fromarray(pixels).convert("RGBA")
    background = Image.new("RGBA", layer.size, (grey, grey, grey))
    return np.asarray(Image.alpha_composite(background, layer).convert("RGB"))


def ssimulacra2(true: np.ndarray, shown: np.ndarray) -> float:
    """With alpha, the worse over a dark and a light grey, as the metric's authors do it."""

    def file(pixels: np.ndarray, grey: int) -> io.BytesIO:
        Image.fromarray(over_grey(pixels, grey)).save(written := io.BytesIO(), "BMP")
        return written

    greys = (26, 230)[: true.shape[2] - 2]
    return min(compute_ssimulacra2(file(true, grey), file(shown, grey)) for grey in greys)
