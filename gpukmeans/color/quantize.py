"""Reducing an image to a palette: histogram, k-means, mapping, and perhaps dithering."""

import math
from collections.abc import Iterable
from functools import reduce
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpukmeans.arrays import like
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.select import select_backend
from gpukmeans.color.dither import Ditherer
from gpukmeans.color.formats.indexed import without_idle_alpha
from gpukmeans.color.given import MOST_COLORS, read_palette
from gpukmeans.color.histogram import Histogram
from gpukmeans.color.mapping import Mapping, map_colors
from gpukmeans.color.palette import fewest_entries, fit_palette
from gpukmeans.color.picture import Picture
from gpukmeans.color.pixels import open_pixels
from gpukmeans.color.quality import fewest_colors, psnr_of, quality_of
from gpukmeans.color.reading import read_picture
from gpukmeans.color.result import Quantized
from gpukmeans.color.spaces import SPACES, Space

_DITHER_METHODS = {"floyd-steinberg": Ditherer.floyd_steinberg, "ordered": Ditherer.ordered}


def quantize(
    image: Any,
    n_colors: int = 256,
    *,
    dither: float = 0.0,
    dither_method: str = "floyd-steinberg",
    space: str = "rgb",
    quality: int = 100,
    palette: Any = None,
    backend: str = "auto",
) -> Quantized:
    """Reduce an image, or all frames of an animation, to a palette.

    The same input always gives the same result. Alpha 0 stays 0 and alpha 255 stays 255, and an
    image with at most `n_colors` colours comes back exactly.

    Parameters
    ----------
    image : path, binary file, bytes, Pillow image, or NumPy or CuPy array
        An array is (height, width), (height, width, channels) or (frames, height, width,
        channels), with 1 to 4 channels: uint8, uint16, or floats from 0 to 1.
    n_colors : int
        The most palette entries, from 1 to 65,536. PNG and GIF hold 256.
    dither : float
        The strength of dithering, from 0 (none) to 1.
    dither_method : {"floyd-steinberg", "ordered"}
    space : {"rgb", "oklab"}
        Where colour differences are measured. "rgb" gives the highest PSNR.
    quality : int
        Use the fewest colours that reach this quality, from 0 to 100.
    palette : list or array of colours, palette file or image, optional
        Map to these sRGB colours, kept in their order. `n_colors` and `quality` then do nothing.
    backend : {"auto", "cuda", "cpu", "array-api"}

    Examples
    --------
    >>> result = quantize("photo.jpg", 16, dither=0.5)  # doctest: +SKIP
    >>> result.save("photo.png")  # doctest: +SKIP
    """
    _check_fit(n_colors, space, quality)
    _check_number("dither", dither, Real, 0, 1)
    _check_choice("dither_method", dither_method, _DITHER_METHODS)
    given = None if palette is None else read_palette(palette)
    picture = read_picture(image) if given is None else read_picture(image).in_srgb()
    *size, channels = picture.pixels.shape
    engine = _select(backend, picture)
    with engine.activate():
        pixels = open_pixels(engine, picture.pixels)
        histogram = pixels.histogram()
        if given is None:
            mapping = _choose(engine, histogram, n_colors, SPACES[space], quality)
        else:
            mapping = map_colors(engine, histogram, given, SPACES[space])

        tally = mapping.tally
        if dither and tally.error:
            ditherer = Ditherer(histogram, mapping, SPACES[space])
            shape = (math.prod(size[:-2]), size[-2], size[-1])
            indices = _DITHER_METHODS[dither_method](ditherer, pixels, shape, float(dither))
            tally = pixels.tally(engine.xp.reshape(indices, (-1,)), mapping.palette)
        else:
            indices = pixels.paint(histogram, mapping.labels)
        if mapping.palette[:, 3].min() < 255:
            channels = 4
        return Quantized(
            palette=like(mapping.palette[:, :channels].copy(), picture.pixels),
            indices=like(engine.xp.reshape(indices, tuple(size)), picture.pixels),
            shares=tally.counts / pixels.n_pixels,
            psnr=psnr_of(tally.mse),
            quality=quality_of(mapping.tally.mse),
            backend=engine.name,
            timing=picture.timing,
            appearance=picture.appearance,
        )


def shared_palette(
    images: Iterable[Any],
    n_colors: int = 256,
    *,
    space: str = "rgb",
    quality: int = 100,
    backend: str = "auto",
) -> np.ndarray:
    """One palette for many images, to give to `quantize` as `palette`.

    The images are read one at a time, and every pixel counts the same. The other parameters are
    those of `quantize`. Returns (k, 3) uint8 sRGB colours, or (k, 4) if any is not opaque.
    """
    _check_fit(n_colors, space, quality)
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    if is_one_array or isinstance(images, str | bytes) or not isinstance(images, Iterable):
        raise ValueError("images must be a list of images, not a single one.")
    engine, histograms = None, list[Histogram]()
    for image in images:
        picture = read_picture(image).in_srgb()
        engine = _select(backend, picture)
        with engine.activate():
            histograms.append(open_pixels(engine, picture.pixels).histogram())
        histograms = [reduce(Histogram.joined, histograms)]
    if engine is None:
        raise ValueError("A shared palette needs at least one image.")
    with engine.activate():
        palette = _choose(engine, histograms[0], n_colors, SPACES[space], quality).palette
    return without_idle_alpha(palette).copy()


def _select(backend: str, picture: Picture) -> Backend:
    # A few operations a pixel: too little to repay starting a GPU for an image on the host.
    return select_backend(backend, picture.pixels, math.prod(picture.pixels.shape))


def _choose(
    backend: Backend, histogram: Histogram, n_colors: int, space: Space, quality: int
) -> Mapping:
    def attempt(k: int) -> Mapping:
        if k < len(histogram.counts):
            return fit_palette(backend, histogram, k, space).tidied()
        return Mapping.exact(histogram).tidied()

    fewest = fewest_entries(histogram)
    if n_colors < fewest:
        raise ValueError("An image with both opaque and transparent pixels needs 2 colours.")
    if quality == 100:
        return attempt(n_colors)
    return fewest_colors(attempt, fewest, n_colors, quality)


def _check_fit(n_colors: int, space: str, quality: int) -> None:
    _check_number("n_colors", n_colors, Integral, 1, MOST_COLORS)
    _check_number("quality", quality, Integral, 0, 100)
    _check_choice("space", space, SPACES)


def _check_number(name: str, value: Any, kind: type, low: int, high: int) -> None:
    if not (isinstance(value, kind) and low <= value <= high):  # type: ignore[operator]
        what = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} must be {what} from {low} to {high}, not {value!r}.")


def _check_choice(name: str, value: Any, choices: dict[str, Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
