"""Lossless WebP, which holds any number of colours."""

import io
from typing import Any

from PIL import Image

from gpukmeans.color.formats.indexed import Indexed, without_idle_alpha


def encode(image: Indexed) -> bytes:
    image.check_fits("WebP", colors=1 << 24, side=16383)
    if not image.appearance.icc_profile:
        image = image.in_srgb()
    palette = without_idle_alpha(image.palette)
    first, *rest = (Image.fromarray(palette.take(frame, axis=0)) for frame in image.frames)
    options: dict[str, Any] = {"icc_profile": image.appearance.icc_profile}
    if image.timing:
        options |= {"append_images": rest, "duration": image.ticks(1), "loop": image.timing.plays}
    file = io.BytesIO()
    first.save(file, "WEBP", lossless=True, exact=True, save_all=bool(rest), **options)
    return file.getvalue()
