"""Lossless WebP, which holds any number of colours."""

import io
from collections.abc import Iterator
from typing import Any

from PIL import Image

from gpukmeans.color.formats.indexed import Indexed, without_idle_alpha
from gpukmeans.color.settings import DEFAULT_SPEED


def encode(image: Indexed) -> bytes:
    image.check_fits("WebP", colors=1 << 24, side=16383)
    if not image.appearance.icc_profile:
        image = image.in_srgb()
    palette = without_idle_alpha(image.palette)
    ticks = image.ticks(1)
    frames = (Image.fromarray(palette.take(frame, axis=0)) for frame in image.shown(ticks))
    options: dict[str, Any] = {"icc_profile": image.appearance.icc_profile}
    if image.speed != DEFAULT_SPEED:
        options["method"] = max(8 - image.speed, 0) * 6 // 7
    first, durations = next(frames), [count for count in ticks if count]
    if image.timing and len(durations) > 1:
        rest = _Animation(first, frames, len(durations) - 1)
        plays = min(image.timing.plays, 65535)
        options |= {"save_all": True, "append_images": [rest], "duration": durations, "loop": plays}
    file = io.BytesIO()
    first.save(file, "WEBP", lossless=True, exact=True, **options)
    next(frames, None)  # lets the source of the frames finish
    return file.getvalue()


class _Animation(Image.Image):
    """Frames that are made as Pillow seeks them: it would hold all those of a list."""

    def __init__(self, like: Image.Image, frames: Iterator[Image.Image], n_frames: int) -> None:
        vars(self).update(vars(like.copy()))
        self._frames, self.n_frames = frames, n_frames

    def seek(self, frame: int) -> None:
        self.paste(next(self._frames))
