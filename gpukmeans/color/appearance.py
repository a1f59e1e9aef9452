"""What a file says about how to show its pixel values. No other metadata is ever kept."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from gpukmeans.color.spaces import from_light, to_light

_SRGB_GAMMA = 0.45455
_SRGB_CHROMATICITY = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
"""The x and y of white, red, green and blue."""
_CICP_PRIMARIES = {  # ITU-T H.273. Unspecified and BT.601 primaries are shown as sRGB's.
    **dict.fromkeys((1, 2, 5, 6), _SRGB_CHROMATICITY),
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_CICP_CURVES_LIKE_SRGB = (1, 2, 6, 13, 14, 15)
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
    hdr_chunks: tuple[tuple[bytes, bytes], ...] | None = None
    """Not Pillow's: see `structure.hdr_chunks`."""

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
        gamma, chromaticity = self._encoding()
        has_curve = abs(gamma - _SRGB_GAMMA) > 0.001
        has_primaries = not np.allclose(chromaticity, _SRGB_CHROMATICITY, atol=0.001)
        if not (has_curve or has_primaries):
            return colors
        levels = (255 * np.linspace(0, 1, 256) ** (_SRGB_GAMMA / gamma))[colors[..., :3]]
        if has_primaries:
            to_srgb = np.linalg.solve(_to_xyz(_SRGB_CHROMATICITY), _to_xyz(chromaticity))
            levels = from_light(to_light(levels) @ (to_srgb / to_srgb.sum(axis=1)[:, None]).T)
        return np.concatenate([np.rint(levels).astype(np.uint8), colors[..., 3:]], axis=-1)

    def _encoding(self) -> tuple[float, tuple[float, ...]]:
        """The gamma and the chromaticity, from the chunks that take precedence."""
        if code := dict(self.hdr_chunks or ()).get(b"cICP"):
            primaries, curve, _, full_range = code[:4].ljust(4)
            if primaries in _CICP_PRIMARIES and curve in _CICP_CURVES_LIKE_SRGB and full_range:
                return _SRGB_GAMMA, _CICP_PRIMARIES[primaries]
            name = {16: "HDR (PQ)", 18: "HDR (HLG)"}.get(curve, "-".join(map(str, code)))
            raise ValueError(
                f"The image's cICP colour space, {name}, cannot be converted to sRGB. Only a PNG "
                "with a fitted palette keeps it, without --strip."
            )
        if self.srgb is not None:
            return _SRGB_GAMMA, _SRGB_CHROMATICITY
        given = self.chromaticity or ()
        is_sound = (
            len(given) == 8 and min(given[1::2]) > 0 and np.linalg.cond(_corners(given)) < 1e3
        )
        return self.gamma or _SRGB_GAMMA, given if is_sound else _SRGB_CHROMATICITY


def _corners(chromaticity: tuple[float, ...]) -> np.ndarray:
    x, y = np.reshape(chromaticity, (4, 2)).T
    return np.array([x, y, 1 - x - y])[:, 1:]


def _to_xyz(chromaticity: tuple[float, ...]) -> np.ndarray:
    (x, y), corners = chromaticity[:2], _corners(chromaticity)
    return corners * np.linalg.solve(corners, [x / y, 1, (1 - x - y) / y])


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
