"""Pillow's modes as 8-bit RGB or RGBA, where its own conversion would give another picture."""

import re
import sys
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from gpukmeans.color.appearance import apply_profile, profile_mode
from gpukmeans.color.levels import DOUBTFUL_BITS, eight_bit


def to_rgb(frame: Image.Image, bit_depth: int | None) -> Image.Image:
    """In mode RGB or RGBA."""
    frame.load()
    profile = profile_to_apply(frame)
    if _is_deep_grey(frame):
        frame = _from_deep_grey(frame, bit_depth)
    if profile:
        frame = _from_profile(frame, profile)
    mode = "RGBA" if frame.has_transparency_data else "RGB"
    if frame.mode == mode:
        return frame
    return (frame.convert("LA") if frame.mode == "La" else frame).convert(mode)


def mend_levels(image: Any, file: BinaryIO, bit_depth: int | None) -> None:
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
    is_dark = image.mode == "RGB" and np.max(image.getextrema()) < 2 ** (DOUBTFUL_BITS - 8)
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


def _is_deep_grey(frame: Image.Image) -> bool:
    return frame.mode == "F" or frame.mode.startswith("I")


def profile_to_apply(frame: Image.Image) -> bytes | None:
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
