"""Turning whatever Pillow opens into a `Picture` that looks the same."""

import io
import os
import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from zlib_ng import zlib_ng

from gpukmeans.arrays import is_foreign, namespace, slabs
from gpukmeans.color.apng import composed_frames
from gpukmeans.color.appearance import Appearance, apply_profile, profile_mode
from gpukmeans.color.levels import DOUBTFUL_BITS, eight_bit, image_array
from gpukmeans.color.picture import DEFAULT_FRAME_MS, Picture, Timing
from gpukmeans.color.structure import check_intact, hdr_chunks
from gpukmeans.parallel import parallel_imap

_STILL_FORMATS = ("MPO", "PSD")
"""Their further frames are previews, depth maps or layers of the first."""
_FILES = str | os.PathLike | bytes | bytearray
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


def read_picture(image: Any, bit_depth: int | None = None) -> Picture:
    """From a path, a binary file, a file's bytes, a Pillow image, an array, or frames of those."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | os.PathLike):
        with Path(image).open("rb") as file:
            return _read_file(file, bit_depth)
    if isinstance(image, bytes | bytearray):
        return _read_file(io.BytesIO(image), bit_depth)
    if hasattr(image, "read"):
        return _read_file(image, bit_depth)
    if isinstance(image, Image.Image):
        return _read_opened(image, bit_depth)
    if isinstance(image, list | tuple) and image and _is_frame(image[0]):
        if not is_foreign(image[0]):
            return _read_sequence(image, bit_depth)
        xp = namespace(image[0])
        image = xp.stack([image_array(frame, bit_depth) for frame in image])
    elif isinstance(image, Iterator):
        # Pillow's iterator gives one image again and again, at its next frame.
        stills = (each.copy() if isinstance(each, Image.Image) else each for each in image)
        return _read_sequence(stills, bit_depth, ahead=0)
    pixels = image_array(image, bit_depth)
    if pixels.ndim == 3:
        return Picture([pixels[None, ...]], (1, *pixels.shape))
    return Picture(
        [pixels], (*pixels.shape,), timing=Timing((DEFAULT_FRAME_MS,) * pixels.shape[0], 0)
    )


def _is_frame(item: Any) -> bool:
    """As against a row of one image."""
    shape: tuple[int, ...] = getattr(item, "shape", ())
    is_array = len(shape) > 2 or (len(shape) == 2 and shape[1] > 4)
    return is_array or isinstance(item, _FILES | Image.Image) or hasattr(item, "read")


def _read_sequence(
    images: Iterable[Any], bit_depth: int | None, ahead: int | None = None
) -> Picture:
    def read(image: Any) -> Picture:
        try:
            return read_picture(image, bit_depth).in_srgb()
        except ValueError as error:
            if isinstance(image, str | os.PathLike):
                raise ValueError(f"{image}: {error}") from error
            raise

    # Only files are decoded side by side: one Pillow image may be in the list twice.
    in_turn = ahead == 0 or not all(isinstance(image, _FILES) for image in images)
    pictures: Any = (read(image) for image in images) if in_turn else parallel_imap(read, images)
    with closing(pictures):
        stacks = (stack for picture in pictures for stack in picture.stacks)
        frames = (stack[at, ...] for stack in stacks for at in range(stack.shape[0]))
        return Picture.of_frames(frames, Appearance())


def _read_opened(image: Any, bit_depth: int | None) -> Picture:
    frame, file = image.tell(), getattr(image, "fp", None)
    if image.format == "PNG" and (file or os.path.isfile(image.filename)):  # noqa: PTH113
        with nullcontext(file) if file else Path(os.fsdecode(image.filename)).open("rb") as source:
            image.info["hdr_chunks"] = hdr_chunks(source) or None
    try:
        return _read_frames(image, bit_depth)
    finally:
        image.seek(frame)


def _read_file(file: BinaryIO, bit_depth: int | None) -> Picture:
    if not (hasattr(file, "seekable") and file.seekable()):
        file = io.BytesIO(file.read())
    try:
        with Image.open(file) as image:
            if image.format == "PNG":
                image.info["hdr_chunks"] = hdr_chunks(file) or None
            _mend_levels(image, file, bit_depth)
            picture = _read_frames(image, bit_depth)
            check_intact(image, file)
            return picture
    except UnidentifiedImageError:
        raise ValueError("Not an image, or in a format that Pillow cannot read.") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    except _DAMAGE as error:
        raise ValueError(f"The image is damaged or truncated: {error}.") from error


def _too_large() -> ValueError:
    return ValueError(f"The image is past the limit of {_pixel_limit() / 1e6:.0f} megapixels.")


def _pixel_limit() -> float:
    """Where Pillow refuses a still image. Here it also bounds the sum of the frames."""
    return 2 * (Image.MAX_IMAGE_PIXELS or np.inf)


def _mend_levels(image: Any, file: BinaryIO, bit_depth: int | None) -> None:
    """Pillow drops the low bytes of 16-bit colour, and does not rescale a PNG's transparent colour
    along with its pixels."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return
    stored, key = _raw_mode(image.tile[0]), image.info.get("transparency")
    if stored in ("L;2", "L;4") and key is not None:
        top = 2 ** int(stored[2]) - 1
        image.info["transparency"] = (key & top) * (255 // top)
    if not re.fullmatch("RGBA?;16[BLN]", stored) or image.is_animated:
        return
    is_dark = max(high for _, high in image.getextrema()[:3]) < 2 ** (DOUBTFUL_BITS - 8)
    if is_dark or bit_depth or key is not None:
        is_big_endian = stored.endswith("B") or (stored.endswith("N") and sys.byteorder == "big")
        low_bytes: Any = Image.open(file)
        swapped = stored[:-1] + "BL"[is_big_endian]
        low_bytes.tile = [
            tile._replace(args=swapped if tile.args == stored else (swapped, *tile.args[1:]))
            for tile in low_bytes.tile
        ]
        levels = (np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes))[..., :3]
        pixels = np.array(image)
        pixels[..., :3] = eight_bit(levels, bit_depth)
        image.paste(Image.fromarray(pixels))
        if key is not None:
            del image.info["transparency"]
            image.putalpha(Image.fromarray(np.any(levels != key, axis=2)))


def _raw_mode(tile: Any) -> str:
    return tile.args if isinstance(tile.args, str) else tile.args[0]


def _read_frames(image: Image.Image, bit_depth: int | None) -> Picture:
    n_frames = 1 if image.format in _STILL_FORMATS else getattr(image, "n_frames", 1)
    if 0 in image.size:
        raise ValueError(f"The image has no pixels: its size is {image.size}.")
    in_rgb = partial(_in_rgb, bit_depth=bit_depth)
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


def _in_rgb(frame: Image.Image, bit_depth: int | None) -> Image.Image:
    """In mode RGB or RGBA."""
    frame.load()
    profile = _profile_to_apply(frame)
    if _is_deep_grey(frame):
        frame = _from_deep_grey(frame, bit_depth)
    if profile:
        frame = _from_profile(frame, profile)
    mode = "RGBA" if frame.has_transparency_data else "RGB"
    if frame.mode == mode:
        return frame
    return (frame.convert("LA") if frame.mode == "La" else frame).convert(mode)


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except _DAMAGE:  # viewers show the pixels all the same
        return 1


def _appearance_of(image: Image.Image) -> Appearance:
    appearance = Appearance.of(image.info)
    if image.mode == "LAB" or _profile_to_apply(image):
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


def _is_deep_grey(frame: Image.Image) -> bool:
    return frame.mode == "F" or frame.mode.startswith("I")


def _profile_to_apply(frame: Image.Image) -> bytes | None:
    """A grey or CMYK frame's own profile: an indexed file can hold only an RGB one."""
    profile = frame.info.get("icc_profile")
    mode = "L" if _is_deep_grey(frame) else frame.mode.removesuffix("A")
    return profile if profile_mode(profile) == mode != "RGB" else None


def _from_deep_grey(frame: Image.Image, bit_depth: int | None) -> Image.Image:
    """Pillow's own conversion clips at 255 instead of scaling."""
    levels = np.asarray(frame)
    if frame.mode == "I":
        if levels.min() < 0 or levels.max() > 65535:
            raise ValueError("The image has levels outside 0 to 65535, and no scale for them.")
        levels = levels.astype(np.uint16)
    # A PPM file says what is white, and Pillow has scaled it.
    grey = Image.fromarray(eight_bit(levels, bit_depth or (16 if frame.format == "PPM" else None)))
    if "transparency" in frame.info:
        grey.putalpha(Image.fromarray(levels != frame.info["transparency"]))
    return grey


def _from_profile(frame: Image.Image, profile: bytes) -> Image.Image:
    converted = apply_profile(frame.convert(frame.mode.removesuffix("A")), profile)
    if frame.has_transparency_data:
        converted.putalpha(frame.convert("LA").getchannel("A"))
    return converted
