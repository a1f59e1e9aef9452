"""A quantized image, and the ways to get it out."""

import os
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpukmeans.arrays import Array, to_host
from gpukmeans.color.appearance import Appearance
from gpukmeans.color.formats import IMAGE_FORMATS, PALETTE_FORMATS, format_of, palettes
from gpukmeans.color.formats.indexed import Indexed, without_idle_alpha
from gpukmeans.color.picture import Timing
from gpukmeans.files import atomic_write


@dataclass(frozen=True, eq=False)
class Quantized:
    """What `quantize` returns. `palette[indices]` is the picture.

    Attributes
    ----------
    palette : (k, 3) or, for an image with an alpha channel, (k, 4) uint8 array
    indices : (height, width) or (frames, height, width) array
        uint8, or uint16 above 256 colours. Both arrays are on the input's device.
    shares : (k,) NumPy array
        The fraction of the pixels that each entry got.
    psnr : float
        Of the returned pixels, in decibels; infinite if they are exact. With transparency it is
        that of the picture over a black and over a white background.
    quality : int
        0 to 100, on a scale like pngquant's. It rates the palette, so it ignores dithering.
    backend : str
        The backend that ran.
    timing : Timing or None
        An animation's `durations` in milliseconds, and its number of `plays`.
    """

    palette: Array = field(repr=False)
    indices: Array = field(repr=False)
    shares: np.ndarray = field(repr=False)
    psnr: float
    quality: int
    backend: str
    timing: Timing | None = field(repr=False)
    appearance: Appearance = field(repr=False)

    def to_pil(self, frame: int = 0) -> Image.Image:
        """One frame as a Pillow image of mode P; of mode RGB or RGBA above 256 colours."""
        indexed = self._indexed()
        palette = without_idle_alpha(indexed.palette)
        if len(palette) > 256:
            image = Image.fromarray(palette.take(indexed.frames[frame], axis=0))
        else:
            image = Image.fromarray(indexed.frames[frame])
            image.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
        known = {
            name: value for name, value in asdict(self.appearance).items() if value is not None
        }
        image.info.update(known.items())
        return image

    def to_bytes(self, format: str = "png", *, strip: bool = False) -> bytes:
        """The contents of a "png", "gif" or "webp" file.

        `strip` leaves out the colour profile and the resolution, converting the palette to sRGB.
        """
        name = IMAGE_FORMATS.get("." + format.lower())
        if name is None:
            raise ValueError(f"format must be png, gif or webp, not {format!r}.")
        indexed = self._indexed()
        if strip:
            indexed = indexed.in_srgb()._replace(appearance=Appearance())
        return import_module(f"gpukmeans.color.formats.{name}").encode(indexed)

    def save(
        self, path: str | os.PathLike[str], *, strip: bool = False, overwrite: bool = True
    ) -> None:
        """Write a .png, .apng, .gif or .webp file, whole or not at all."""
        data = self.to_bytes(format_of(Path(path)), strip=strip)
        with atomic_write(path, overwrite=overwrite) as file:
            file.write(data)

    def colors(self) -> list[dict[str, Any]]:
        """Each entry in sRGB, as a record of `hex`, `rgb`, `alpha` and `share`."""
        return palettes.describe(self.appearance.to_srgb(self._rgba()), self.shares)

    def save_palette(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Write `colors()` as a .json, GIMP .gpl or .css file."""
        data = palettes.encode(self.colors(), format_of(Path(path), PALETTE_FORMATS))
        with atomic_write(path, overwrite=overwrite) as file:
            file.write(data)

    def _rgba(self) -> np.ndarray:
        palette = to_host(self.palette)
        return np.pad(palette, ((0, 0), (0, 4 - palette.shape[1])), constant_values=255)

    def _indexed(self) -> Indexed:
        frames = to_host(self.indices).reshape(-1, *self.indices.shape[-2:])
        return Indexed(self._rgba(), frames, self.appearance, self.timing)
