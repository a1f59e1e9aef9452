"""What a file says about how to show its pixel values. No other metadata is ever kept."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

_SRGB_GAMMA = 0.45455
_PROFILE_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


@dataclass(frozen=True)
class Appearance:
    """The fields have the names and meanings of Pillow's `Image.info`."""

    icc_profile: bytes | None = None
    """Always an RGB profile."""
    srgb: int | None = None
    gamma: float | None = None
    chromaticity: tuple[float, ...] | None = None
    dpi: tuple[float, float] | None = None
    aspect: tuple[int, int] | None = None

    @classmethod
    def of(cls, info: dict[Any, Any]) -> "Appearance":
        # A PNG's text is in `info` too, under any name.
        facts = {name: value for name, value in info.items() if not isinstance(value, str)}
        found = cls(**{name: facts.get(name) for name in cls.__dataclass_fields__})
        if found.dpi == (1, 1):  # Pillow's stand-in for a TIFF without a resolution
            found = replace(found, dpi=None)
        if profile_mode(found.icc_profile) != "RGB":
            found = replace(found, icc_profile=None)
        return found

    def in_srgb(self) -> "Appearance":
        """What remains to be said of colours that went through `to_srgb`."""
        return Appearance(dpi=self.dpi, aspect=self.aspect)

    def to_srgb(self, colors: np.ndarray) -> np.ndarray:
        """(..., 3 or 4) uint8 colours as they must be written where no profile goes with them."""
        if self.icc_profile:
            image = Image.fromarray(colors.reshape(-1, *colors.shape[-2:]))
            return np.asarray(apply_profile(image, self.icc_profile)).reshape(colors.shape)
        if self.srgb is not None or not self.gamma or abs(self.gamma - _SRGB_GAMMA) < 0.001:
            return colors
        curve = np.rint(255 * np.linspace(0, 1, 256) ** (_SRGB_GAMMA / self.gamma))
        converted = colors.copy()
        converted[..., :3] = curve.astype(np.uint8)[colors[..., :3]]
        return converted


def profile_mode(profile: bytes | None) -> str | None:
    """The Pillow mode that an ICC profile describes."""
    return _PROFILE_MODES.get(profile[16:20]) if profile else None


def apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """`image` in sRGB."""
    from PIL import ImageCms

    mode = "RGBA" if image.mode == "RGBA" else "RGB"
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, image.mode, mode)
    except ImageCms.PyCMSError as error:
        raise ValueError(f"The image's colour profile is damaged: {error}.") from error
    return transform.apply(image)
