"""A quantized image, and the ways to get it out."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpukmeans.arrays import Array, to_host
from gpukmeans.color.appearance import Appearance
from gpukmeans.color.formats import IMAGE_FORMATS, PALETTE_FORMATS, format_of, palettes
from gpukmeans.color.formats.indexed import Indexed, without_idle_alpha
from gpukmeans.color.picture import Timing
from gpukmeans.color.settings import DEFAULT_SPEED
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
        Only an exact result scores 100.
    backend : str
        The backend that ran.
    timing : Timing or None
        An animation's `durations` in milliseconds, and its number of `plays`.

    Examples
    --------
    >>> from gpukmeans import quantize
    >>> result = quantize([[(255, 128, 0), (255, 128, 0), (0, 0, 64), (255, 128, 0)]])
    >>> result.indices.tolist(), result.shares.tolist()
    ([[1, 1, 0, 1]], [0.25, 0.75])
    >>> [color["hex"] for color in result.colors()]
    ['#000040', '#ff8000']
    >>> result.to_pil().mode, result.to_bytes("gif")[:6]
    ('P', b'GIF89a')
    >>> result.save("dots.png")
    >>> result.save_palette("dots.css")
    """

    palette: Array = field(repr=False)
    indices: Array = field(repr=False)
    shares: np.ndarray = field(repr=False)
    psnr: float
    quality: int
    backend: str
    timing: Timing | None = field(repr=False)
    appearance: Appearance = field(repr=False)
    speed: int = field(default=DEFAULT_SPEED, repr=False)

    def to_pil(self, frame: int = 0) -> Image.Image:
        """Make a Pillow image of one frame.

        Parameters
        ----------
        frame : int, default=0
            The frame of an animation.

        Returns
        -------
        PIL.Image.Image
            Of mode P; of mode RGB or RGBA above 256 colours.
        """
        indices, palette = self._frames()[frame], without_idle_alpha(self._rgba())
        if len(palette) > 256:
            image = Image.fromarray(palette.take(indices, axis=0))
        else:
            image = Image.fromarray(indices)
            image.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
        known = {
            name: value for name, value in asdict(self.appearance).items() if value is not None
        }
        image.info.update(known.items())
        return image

    def to_bytes(self, format: str = "png", *, strip: bool = False) -> bytes:
        """Encode the picture as a file.

        Parameters
        ----------
        format : {"png", "gif", "webp"}, default="png"
            An animated PNG is an APNG, and WebP is lossless.
        strip : bool, default=False
            Leave out the colour profile and the resolution, converting the palette to sRGB.

        Returns
        -------
        bytes
            The file's contents.
        """
        name = IMAGE_FORMATS.get("." + format.lower())
        if name is None:
            raise ValueError(f"format must be png, gif or webp, not {format!r}.")
        frames = self._frames()
        image = Indexed(
            self._rgba(), frames, frames.shape[1:], self.appearance, self.timing, self.speed
        )
        return image.encode(name, strip)

    def save(
        self, path: str | os.PathLike[str], *, strip: bool = False, overwrite: bool = True
    ) -> None:
        """Write the picture, whole or not at all.

        Parameters
        ----------
        path : path
            A .png, .apng, .gif or .webp file.
        strip : bool, default=False
            As for `to_bytes`.
        overwrite : bool, default=True
            Whether to replace a file that exists.
        """
        data = self.to_bytes(format_of(Path(path)), strip=strip)
        with atomic_write(path, overwrite=overwrite) as file:
            file.write(data)

    def colors(self) -> list[dict[str, Any]]:
        """Describe the palette in sRGB.

        Returns
        -------
        list of dict
            Each entry's `hex`, `rgb`, `alpha` and `share`.
        """
        return palettes.describe(self.appearance.to_srgb(self._rgba()), self.shares)

    def save_palette(self, path: str | os.PathLike[str], *, overwrite: bool = True) -> None:
        """Write `colors()`, whole or not at all.

        Parameters
        ----------
        path : path
            A .json, GIMP .gpl or .css file.
        overwrite : bool, default=True
            Whether to replace a file that exists.
        """
        data = palettes.encode(self.colors(), format_of(Path(path), PALETTE_FORMATS))
        with atomic_write(path, overwrite=overwrite) as file:
            file.write(data)

    def _rgba(self) -> np.ndarray:
        palette = to_host(self.palette)
        return np.pad(palette, ((0, 0), (0, 4 - palette.shape[1])), constant_values=255)

    def _frames(self) -> np.ndarray:
        return to_host(self.indices).reshape(-1, *self.indices.shape[-2:])
