"""The public functions of colour quantization. `quantizer.py` has the pipeline."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from gpukmeans.arrays import like
from gpukmeans.backends.protocol import Backend
from gpukmeans.color.cells import count_colors
from gpukmeans.color.formats.indexed import without_idle_alpha
from gpukmeans.color.given import read_palette
from gpukmeans.color.quantizer import Quantizer, backend_for, choose_mapping
from gpukmeans.color.reading import read_picture
from gpukmeans.color.result import Quantized
from gpukmeans.color.settings import DEFAULT_SPEED, Settings


def quantize(
    image: Any,
    n_colors: int = 256,
    *,
    dither: float = 0.0,
    dither_method: str = "floyd-steinberg",
    space: str = "rgb",
    quality: int = 100,
    speed: int = DEFAULT_SPEED,
    posterize: int = 0,
    palette: Any = None,
    durations: float | Sequence[float] | None = None,
    plays: int | None = None,
    bit_depth: int | None = None,
    backend: str | Backend = "auto",
) -> Quantized:
    """Reduce an image, or all frames of an animation, to a palette.

    The same input always gives the same result. Alpha 0 stays 0 and alpha 255 stays 255, and an
    image with at most `n_colors` colours comes back exactly.

    Parameters
    ----------
    image : path, binary file, bytes, Pillow image, array, or a list or iterator of frames
        An array is (height, width), (height, width, channels) or (frames, height, width,
        channels), with 1 to 4 channels: uint8, uint16, or floats from 0 to 1. It may be on a GPU.
        Other integers go from 0 to 255, or as `bit_depth` says. A file may have as many pixels as
        Pillow allows, twice ``PIL.Image.MAX_IMAGE_PIXELS``.
    n_colors : int, default=256
        The most palette entries, from 1 to 65,536. PNG and GIF hold 256.
    dither : float, default=0
        The strength of dithering, from 0 to 1. With 0, every pixel gets its nearest entry.
    dither_method : {"floyd-steinberg", "ordered"}, default="floyd-steinberg"
        Error diffusion, or a Bayer pattern, which also runs on a GPU.
    space : {"rgb", "ycc", "oklab"}, default="rgb"
        Where colour differences are measured. "rgb" gives the highest PSNR, and "ycc", which the
        command uses, the best dithered picture for its size.
    quality : int, default=100
        Use the fewest colours that reach this quality, from 0 to 100.
    speed : int, default=4
        From 1, for the best palette and the smallest file, to 11, for the least time.
    posterize : int, default=0
        How many low bits of each channel a shallow display drops, from 0 to 4.
    palette : list or array of colours, palette file or image, optional
        Map to these sRGB colours, kept in their order, in place of a fitted palette. It gains an
        invisible entry if the image needs one.
    durations : float or sequence of float, optional
        An animation's milliseconds a frame. By default they are the file's own, or else 100.
    plays : int, optional
        How often an animation plays, where 0 is for ever. By default as in the file, or else 0.
    bit_depth : int, optional
        How many bits of a 16-bit image are in use, from 8 to 16. By default, levels up to 255
        are kept as they are, and others that stay below 16,384 are refused as ambiguous.
    backend : {"auto", "cuda", "cpu", "array-api"} or Backend, default="auto"
        Where to compute. With "auto", only an image that is already on a GPU uses it.

    Returns
    -------
    Quantized
        The palette, each pixel's index in it, and the ways to save them.

    Notes
    -----
    Flat colours and pure black and white come back exactly, unless they are rare beside similar
    colours or the palette is very small. Colour hidden under alpha 0 is dropped. Grey, 16-bit, CMYK
    and Lab become 8-bit RGB through their profile, and errors are measured from there.

    Floyd-Steinberg dithering fades where texture already hides the bands, and repeats the entry to
    the left where that is nearly as good, to compress better. It always runs on the host.

    Examples
    --------
    >>> import numpy as np
    >>> ramp = np.tile(np.arange(10, 250, dtype=np.uint8), (20, 1))
    >>> result = quantize(ramp, 4)
    >>> result.palette.shape, result.indices.shape
    ((4, 3), (20, 240))
    >>> quantize([ramp, 255 - ramp], dither=1, durations=40).save("blink.gif")
    """
    settings = Settings(n_colors, dither, dither_method, space, quality, speed, posterize, backend)
    given = None if palette is None else read_palette(palette)
    picture = read_picture(image, bit_depth).timed(durations, plays)
    quantizer = Quantizer(picture, settings, given)
    engine, model = quantizer.backend, picture.first_stack
    has_alpha = picture.shape[-1] == 4 or quantizer.palette[:, 3].min() < 255
    with engine.activate():
        stacks = list(quantizer.indices())
        indices = engine.xp.concat(stacks) if len(stacks) > 1 else stacks[0]
        return Quantized(
            palette=like(quantizer.palette[:, : 3 + has_alpha].copy(), model),
            indices=like(indices if picture.timing else indices[0, ...], model),
            shares=quantizer.shares,
            psnr=quantizer.psnr,
            quality=quantizer.quality,
            backend=engine.name,
            timing=picture.timing,
            appearance=quantizer.picture.appearance,
            speed=speed,
        )


def shared_palette(
    images: Iterable[Any],
    n_colors: int = 256,
    *,
    space: str = "rgb",
    quality: int = 100,
    speed: int = DEFAULT_SPEED,
    posterize: int = 0,
    backend: str | Backend = "auto",
) -> np.ndarray:
    """Fit one palette to many images, to give to `quantize` as `palette`.

    Parameters
    ----------
    images : iterable of images
        They are read one at a time and may differ in size. Every pixel counts the same.
    n_colors, space, quality, speed, posterize, backend
        As for `quantize`.

    Returns
    -------
    ndarray of shape (k, 3), or (k, 4) if any colour is not opaque
        The uint8 sRGB colours.

    Examples
    --------
    >>> from PIL import Image
    >>> shared_palette([Image.new("RGB", (8, 8), color) for color in ("teal", "gold")]).tolist()
    [[0, 128, 128], [255, 215, 0]]
    """
    settings = Settings(
        n_colors, space=space, quality=quality, speed=speed, posterize=posterize, backend=backend
    )
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    if is_one_array or isinstance(images, str | bytes) or not isinstance(images, Iterable):
        raise ValueError("images must be a list of images, not a single one.")
    stacks = (stack for image in images for stack in read_picture(image).in_srgb().stacks)
    if (first := next(stacks, None)) is None:
        raise ValueError("A shared palette needs at least one image.")
    engine = backend_for(first, settings)
    with engine.activate():
        mapping, _ = choose_mapping(engine, count_colors(engine, chain([first], stacks)), settings)
    return without_idle_alpha(mapping.palette).copy()
