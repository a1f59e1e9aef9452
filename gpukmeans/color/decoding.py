"""Turning whatever Pillow opens into a `Picture` that looks the same."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from zlib_ng import zlib_ng

from gpukmeans.arrays import slabs
from gpukmeans.color.apng import composed_frames
from gpukmeans.color.appearance import Appearance
from gpukmeans.color.modes import mend_levels, profile_to_apply, to_rgb
from gpukmeans.color.picture import DEFAULT_FRAME_MS, Picture, Timing
from gpukmeans.color.structure import check_intact, hdr_chunks

_STILL_FORMATS = ("MPO", "PSD")
"""Their further frames are previews, depth maps or layers of the first."""
_STRIP_PIXELS = 1 << 16
_DAMAGE: tuple[Any, ...] = (
    OSError,
    SyntaxError,
    EOFError,
    IndexError,
    struct.error,
    zlib.error,
    zlib_ng.error,
)
"""What Pillow's decoders raise on a broken file."""


def read_file(file: BinaryIO, bit_depth: int | None) -> Picture:
    if not (hasattr(file, "seekable") and file.seekable()):
        file = io.BytesIO(file.read())
    try:
        with Image.open(file) as image:
            mend_levels(image, file, bit_depth)
            picture = _read_frames(image, bit_depth)
            check_intact(image, file)
            return _with_hdr_chunks(picture, file) if image.format == "PNG" else picture
    except UnidentifiedImageError:
        raise ValueError("Not an image, or in a format that Pillow cannot read.") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    except _DAMAGE as error:
        raise ValueError(f"The image is damaged or truncated: {error}.") from error


def read_opened(image: Any, bit_depth: int | None) -> Picture:
    frame, file = image.tell(), getattr(image, "fp", None)
    try:
        picture = _read_frames(image, bit_depth)
    finally:
        image.seek(frame)
    with suppress(OSError, ValueError):  # the file may be gone or closed by now
        if image.format == "PNG" and image.filename:
            with Path(os.fsdecode(image.filename)).open("rb") as named:
                return _with_hdr_chunks(picture, named)
        if image.format == "PNG" and file:
            return _with_hdr_chunks(picture, file)
    return picture


def _with_hdr_chunks(picture: Picture, png: BinaryIO) -> Picture:
    return replace(
        picture, appearance=replace(picture.appearance, hdr_chunks=hdr_chunks(png) or None)
    )


def _too_large() -> ValueError:
    return ValueError(f"The image is past the limit of {_pixel_limit() / 1e6:.0f} megapixels.")


def _pixel_limit() -> float:
    """Where Pillow refuses a still image. Here it also bounds the sum of the frames."""
    return 2 * (Image.MAX_IMAGE_PIXELS or np.inf)


def _read_frames(image: Image.Image, bit_depth: int | None) -> Picture:
    n_frames = 1 if image.format in _STILL_FORMATS else getattr(image, "n_frames", 1)
    if 0 in image.size:
        raise ValueError(f"The image has no pixels: its size is {image.size}.")
    in_rgb = partial(to_rgb, bit_depth=bit_depth)
    if n_frames == 1:
        pixels = _upright_pixels(image, in_rgb(image))[None]
        return Picture([pixels], (*pixels.shape,), _appearance_of(image))
    if n_frames * image.width * image.height > _pixel_limit():
        raise _too_large()

    def frames() -> Iterator[np.ndarray]:
        each = map(in_rgb, ImageSequence.Iterator(image))
        for frame in composed_frames(image, in_rgb) if image.format == "PNG" else each:
            duration = float(image.info.get("duration", 0))
            # Browsers take a GIF's 10 ms, too, for no duration at all.
            durations.append(duration if duration > 10 * is_gif else DEFAULT_FRAME_MS)
            yield _upright_pixels(image, frame)

    image.seek(0)
    loop, is_gif, durations = image.info.get("loop"), image.format == "GIF", list[float]()
    # A GIF counts repeats, and without a count it plays once.
    plays = (1 if loop is None else loop and loop + 1) if is_gif else loop or 0
    appearance = _appearance_of(image)
    return replace(Picture.of_frames(frames(), appearance), timing=Timing(tuple(durations), plays))


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except _DAMAGE:  # viewers show the pixels all the same
        return 1


def _appearance_of(image: Image.Image) -> Appearance:
    appearance = Appearance.of(image.info)
    if image.mode == "LAB" or profile_to_apply(image):
        appearance = appearance.in_srgb()
    if _orientation(image) in (5, 6, 7, 8):
        dpi, aspect = (pair and pair[::-1] for pair in (appearance.dpi, appearance.aspect))
        appearance = replace(appearance, dpi=dpi, aspect=aspect)  # type: ignore[arg-type]
    return appearance


def _upright_pixels(source: Image.Image, frame: Image.Image) -> np.ndarray:
    """An RGB or RGBA `frame`, turned as the metadata of its `source` says."""
    if (orientation := _orientation(source)) != 1:
        frame = frame.copy()
        frame.info = {}  # or Pillow would write the EXIF again, and fail on a damaged one
        frame.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(frame, in_place=True)
    # Strips stay in the cache, which makes this three times as fast as one conversion.
    pixels = np.empty((frame.height, frame.width, len(frame.mode)), np.uint8)
    for rows in slabs(frame.height, _STRIP_PIXELS // frame.width):
        pixels[rows] = np.asarray(frame.crop((0, rows.start, frame.width, rows.stop)))
    return pixels
