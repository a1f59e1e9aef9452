"""Arrays of any type and layout that hold an image, as 8-bit RGB or RGBA."""

import numpy as np

from gpukmeans.arrays import Array, as_bits, dtype_name, is_foreign, namespace, to_host
from gpukmeans.color.settings import check_number

DOUBTFUL_BITS = 14
"""Cameras and scanners keep 10 to 14 bits in 16, which would come out nearly black."""


def image_array(array: Array, bit_depth: int | None) -> Array:
    """(height, width, 3 or 4) uint8, or that after an axis of frames, on the array's device."""
    if not is_foreign(array):
        given, array = type(array).__name__, np.asarray(array)
        if array.dtype.kind in "OSU":
            raise ValueError(
                "Expected an image: a path, a file's bytes, a Pillow image, an array of numbers or "
                f"a list of frames, not this {given}."
            )
    _check_shape(tuple(array.shape))
    pixels = eight_bit(array[..., None] if array.ndim == 2 else array, bit_depth)
    if pixels.shape[-1] < 3:
        xp = namespace(pixels)
        pixels = xp.concat([pixels[..., :1], pixels[..., :1], pixels], axis=-1)
    return pixels


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) == 2 and shape[1] in (3, 4) and shape[0] > 4:
        raise ValueError(
            f"An array of shape {shape} may be a list of colours or a narrow grey image. Pass "
            "array[None] for colours, or array[..., None] for grey levels."
        )
    if len(shape) in (2, 3, 4) and 0 not in shape and (len(shape) == 2 or shape[-1] <= 4):
        return
    if len(shape) not in (3, 4) or 0 in shape:
        advice = ""
    elif shape[-3] <= 4:
        advice = " This one seems channel-first (CHW): use moveaxis(array, -3, -1)."
    else:
        advice = (
            " For grey frames pass array[..., None]. To cluster more bands, use "
            "KMeans(k).fit_predict(array.reshape(-1, bands))."
        )
    raise ValueError(
        "An image array must have the shape (height, width), (height, width, channels) or "
        f"(frames, height, width, channels), with 1 to 4 channels, not {shape}.{advice}"
    )


def eight_bit(array: Array, bit_depth: int | None = None) -> Array:
    """Levels of 0 to 255, from floats of 0 to 1 or from integers of `bit_depth` bits."""
    xp, name = namespace(array), dtype_name(array)
    if name in ("uint8", "bool"):
        return array if name == "uint8" else xp.astype(array, xp.uint8) * 255
    is_float = "float" in name
    if not (is_float or "int" in name):
        raise ValueError(f"Colours must be integers or floats, not {name}.")
    if name == "bfloat16":  # the high half of a float32, which needs no library to know the type
        array = (xp.astype(as_bits(array), xp.int32) << 16).view(xp.float32)
    levels = xp.astype(array, xp.float32)
    low, high = (to_host(extreme(levels)).item() for extreme in (xp.min, xp.max))
    if bit_depth is None:
        bit_depth = _depth_of(levels, high) if name == "uint16" else 8
    check_number("bit_depth", bit_depth, 8, 16)
    white = 1 if is_float else 2**bit_depth - 1
    # Resampling and colour conversion leave floats a hair outside their range.
    if not (low > -0.001 and high < white + 0.001):
        advice = "Scale them" if is_float or low < 0 else "Give their bit_depth (--bit-depth)"
        raise ValueError(
            f"Colours of type {name} must lie between 0 and {white}, but these run from {low:g} to "
            f"{high:g}. {advice}, or convert them to uint8."
        )
    return xp.astype(xp.round(levels * (255 / white)), xp.uint8)


def _depth_of(levels: Array, high: float) -> int:
    if high < 256:
        return 8
    xp = namespace(levels)
    if high < 2**DOUBTFUL_BITS and bool(xp.any(levels % 257 != 0)):  # else 8 bits, scaled up
        likely = max(10, int(high).bit_length() + 1 & ~1)
        raise ValueError(
            f"The 16-bit levels reach only {high:.0f}, and would be nearly black. Say how many "
            f"bits are in use with bit_depth={likely} (--bit-depth {likely}), or 16 if it is dark."
        )
    return 16
