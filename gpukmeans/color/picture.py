"""An image of any origin as 8-bit RGB or RGBA pixels."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import array_api_compat
import numpy as np

from gpukmeans.arrays import Array, is_foreign, to_host
from gpukmeans.color.appearance import Appearance

DEFAULT_FRAME_MS = 100.0


class Timing(NamedTuple):
    durations: tuple[float, ...]
    """Milliseconds for each frame."""
    plays: int
    """How often the animation runs; 0 is for ever."""


@dataclass(frozen=True)
class Picture:
    pixels: Array
    """(height, width, 3 or 4) uint8, with a first axis of frames if there is a `timing`."""
    appearance: Appearance = field(default_factory=Appearance)
    timing: Timing | None = None

    @classmethod
    def of_array(cls, array: Array) -> "Picture":
        if not is_foreign(array):
            given, array = type(array).__name__, np.asarray(array)
            if array.dtype.kind in "OSU":
                raise ValueError(
                    "Expected one image: a path, a file's bytes, a Pillow image or an array of "
                    f"numbers, not this {given}."
                )
        xp = array_api_compat.array_namespace(array)
        shape = tuple(array.shape)
        if len(shape) == 2:
            array = array[..., None]
        if array.ndim not in (3, 4) or array.shape[-1] > 4 or 0 in shape:
            raise ValueError(
                "An image array must have the shape (height, width), (height, width, channels) or "
                f"(frames, height, width, channels), with 1 to 4 channels, not {shape}."
            )
        pixels = eight_bit(array)
        if pixels.shape[-1] < 3:
            pixels = xp.concat([pixels[..., :1], pixels[..., :1], pixels], axis=-1)
        timing = Timing((DEFAULT_FRAME_MS,) * shape[0], 0) if len(shape) == 4 else None
        return cls(pixels, timing=timing)

    def in_srgb(self) -> "Picture":
        pixels = self.appearance.to_srgb(self.pixels)
        return replace(self, pixels=pixels, appearance=self.appearance.in_srgb())


def eight_bit(array: Array) -> Array:
    """Levels of 0 to 255, from uint16, from floats of 0 to 1, or from other integers in range."""
    xp = array_api_compat.array_namespace(array)
    if array.dtype == xp.uint8:
        return array
    if xp.isdtype(array.dtype, "bool"):
        return xp.astype(array, xp.uint8) * 255
    if xp.isdtype(array.dtype, "unsigned integer") and xp.iinfo(array.dtype).bits == 16:
        return xp.astype((xp.astype(array, xp.uint32) + 128) // 257, xp.uint8)
    is_float = xp.isdtype(array.dtype, "real floating")
    if not (is_float or xp.isdtype(array.dtype, "integral")):
        raise ValueError(f"Colours must be integers or floats, not {array.dtype}.")
    low, high = (to_host(extreme(array)).item() for extreme in (xp.min, xp.max))
    # Resampling and colour conversion leave floats a hair outside their range.
    if not (low > -0.001 and high < (1.001 if is_float else 256)):
        raise ValueError(
            f"Colours of type {array.dtype} must lie between 0 and {1 if is_float else 255}, but "
            f"these run from {low:g} to {high:g}. Scale them, or convert them to uint8."
        )
    return xp.astype(xp.round(xp.astype(array, xp.float32) * 255) if is_float else array, xp.uint8)
