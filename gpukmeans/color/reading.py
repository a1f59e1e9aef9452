"""Turning whatever Pillow opens into a `Picture` that looks the same."""

import io
import os
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError
from zlib_ng import zlib_ng

from gpukmeans.arrays import slabs
from gpukmeans.color.apng import composed_frames
from gpukmeans.color.appearance import Appearance, apply_profile, profile_mode
from gpukmeans.color.damage import check_intact
from gpukmeans.color.picture import DEFAULT_FRAME_MS, Picture, Timing, eight_bit

_STILL_FORMATS = ("MPO", "PSD")
"""Their further frames are previews, depth maps or layers of the first."""
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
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


def read_picture(image: Any) -> Picture:
    """From a path, a binary file, a file's bytes, a Pillow image or an array."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | os.PathLike):
        with Path(image).open("rb") as file:
            return _read_file(file)
    if isinstance(image, bytes | bytearray):
        return _read_file(io.BytesIO(image))
    if hasattr(image, "read"):
        return _read_file(image)
    if not isinstance(image, Image.Image):
        return Picture.of_array(image)
    frame = image.tell()
    try:
        return _read_frames(image)
    finally:
        image.seek(frame)


def _read_file(file: BinaryIO) -> Picture:
    if not (hasattr(file, "seekable") and file.seekable()):
        file = io.BytesIO(file.read())
    try:
        with Image.open(file) as image:
            if image.format == "PNG" and "transparency" in image.info:
                _fix_transparent_color(image, file)
            picture = _read_frames(image)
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


def _fix_transparent_color(image: Any, file: BinaryIO) -> None:
    """Pillow rescales the pixels of some PNGs, but not the colour that they mark as transparent."""
    stored, key = image.tile[0].args, image.info["transparency"]
    if stored in ("L;2", "L;4"):
        top = 2 ** int(stored[2]) - 1
        image.info["transparency"] = (key & top) * (255 // top)
    elif stored == "RGB;16B" and not image.is_animated:
        high = np.asarray(image).astype(np.uint16)
        low_bytes: Any = Image.open(file)
        low_bytes.tile = [low_bytes.tile[0]._replace(args="RGB;16L")]
        visible = np.any(high << 8 | np.asarray(low_bytes) != key, axis=2)
        del image.info["transparency"]
        image.putalpha(Image.fromarray(visible))


def _read_frames(image: Image.Image) -> Picture:
    n_frames = 1 if image.format in _STILL_FORMATS else getattr(image, "n_frames", 1)
    if 0 in image.size:
        raise ValueError(f"The image has no pixels: its size is {image.size}.")
    if n_frames == 1:
        return _picture_of(image, _in_rgb(image))
    if n_frames * image.width * image.height > _pixel_limit():
        raise _too_large()

    image.seek(0)
    loop = image.info.get("loop")
    # A GIF counts repeats, and without a count it plays once.
    plays = (1 if loop is None else loop and loop + 1) if image.format == "GIF" else loop or 0
    is_apng = image.format == "PNG"
    frames, durations = list[np.ndarray](), []
    for shown in (
        composed_frames(image, _in_rgb) if is_apng else map(_in_rgb, ImageSequence.Iterator(image))
    ):
        picture = _picture_of(image, shown)
        if not frames:
            appearance = picture.appearance
        frames.append(picture.pixels)
        durations.append(float(image.info.get("duration", DEFAULT_FRAME_MS)))
    if len({frame.shape[:2] for frame in frames}) > 1:
        raise ValueError("The file's pages differ in size. Save each page as a file of its own.")
    channels = max(frame.shape[2] for frame in frames)
    pixels = np.full((len(frames), *frames[0].shape[:2], channels), 255, np.uint8)
    for place, source in zip(pixels, frames, strict=True):
        place[..., : source.shape[2]] = source
    return Picture(pixels, appearance, Timing(tuple(durations), plays))


def _in_rgb(frame: Image.Image) -> Image.Image:
    """In mode RGB or RGBA."""
    frame.load()
    profile = _profile_to_apply(frame)
    if _is_deep_grey(frame):
        frame = _from_deep_grey(frame)
    if profile:
        frame = _from_profile(frame, profile)
    mode = "RGBA" if frame.has_transparency_data else "RGB"
    if frame.mode == mode:
        return frame
    return (frame.convert("LA") if frame.mode == "La" else frame).convert(mode)


def _picture_of(source: Image.Image, frame: Image.Image) -> Picture:
    """An RGB or RGBA `frame`, turned and described as the metadata of its `source` says."""
    appearance = Appearance.of(source.info)
    if source.mode == "LAB" or _profile_to_apply(source):
        appearance = appearance.in_srgb()
    try:
        turn = _UPRIGHT.get(source.getexif().get(ExifTags.Base.Orientation, 1))
    except _DAMAGE:  # viewers show the pixels all the same
        turn = None
    if turn is not None:
        if turn.name.startswith("TRANS") or turn.name.endswith(("90", "270")):
            dpi, aspect = (pair and pair[::-1] for pair in (appearance.dpi, appearance.aspect))
            appearance = replace(appearance, dpi=dpi, aspect=aspect)  # type: ignore[arg-type]
        frame = frame.transpose(turn)

    # Strips stay in the cache, which makes this three times as fast as one conversion.
    pixels = np.empty((frame.height, frame.width, len(frame.mode)), np.uint8)
    for rows in slabs(frame.height, _STRIP_PIXELS // frame.width):
        pixels[rows] = np.asarray(frame.crop((0, rows.start, frame.width, rows.stop)))
    return Picture(pixels, appearance)


def _is_deep_grey(frame: Image.Image) -> bool:
    return frame.mode == "F" or frame.mode.startswith("I")


def _profile_to_apply(frame: Image.Image) -> bytes | None:
    """A grey or CMYK frame's own profile: an indexed file can hold only an RGB one."""
    profile = frame.info.get("icc_profile")
    mode = "L" if _is_deep_grey(frame) else frame.mode.removesuffix("A")
    return profile if profile_mode(profile) == mode != "RGB" else None


def _from_deep_grey(frame: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255 instead of scaling."""
    levels = np.asarray(frame)
    if frame.mode == "I":
        if levels.min() < 0 or levels.max() > 65535:
            raise ValueError("The image has levels outside 0 to 65535, and no scale for them.")
        # Only a PPM file says what is white. Pillow's `convert("I")` keeps 8-bit levels.
        is_deep = frame.format == "PPM" or levels.max() > 255
        levels = levels.astype(np.uint16 if is_deep else np.uint8)
    grey = Image.fromarray(eight_bit(levels))
    if "transparency" in frame.info:
        grey.putalpha(Image.fromarray(levels != frame.info["transparency"]))
    return grey


def _from_profile(frame: Image.Image, profile: bytes) -> Image.Image:
    converted = apply_profile(frame.convert(frame.mode.removesuffix("A")), profile)
    if frame.has_transparency_data:
        converted.putalpha(frame.convert("LA").getchannel("A"))
    return converted
