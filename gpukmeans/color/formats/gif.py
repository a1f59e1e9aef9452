"""GIF, a frame at a time: Pillow's `save` would hold all frames, and rebuild the palette."""

import struct
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

from gpukmeans.color.formats.indexed import Indexed, changed_box
from gpukmeans.parallel import parallel_imap

_KEEP, _CLEAR = 1, 2


def encode(image: Indexed) -> bytes:
    image.check_fits("GIF", colors=256, side=65535)
    alphas = image.palette[:, 3]
    if np.any((alphas > 0) & (alphas < 255)):
        raise ValueError("GIF cannot hold partly transparent colours. Save it as PNG or WebP.")
    # Of several invisible entries, pixels use only the first.
    invisible = int(alphas.argmin()) if alphas.min() == 0 else None
    bits = max(1, (len(alphas) - 1).bit_length())
    height, width = image.size
    parts = [
        b"GIF89a",
        struct.pack("<HHBBx", width, height, 0xF0 | bits - 1, invisible or 0),
        image.in_srgb().palette[:, :3].tobytes().ljust(3 << bits, b"\0"),
    ]
    if image.timing and image.timing.plays != 1:
        repeats = min(max(image.timing.plays - 1, 0), 65535)
        parts.append(b"!\xff\x0bNETSCAPE2.0" + struct.pack("<BBHx", 3, 1, repeats))
    ticks = image.ticks(10)
    if max(ticks) > 65535:
        raise ValueError("GIF cannot show a frame for more than 655 seconds. Save it as PNG.")
    delays = (10 * count if image.timing else 0 for count in ticks if count)

    def block(delay: int, before: np.ndarray | None, frame: np.ndarray, disposal: int) -> bytes:
        corner, transparent = (0, 0), invisible
        if before is not None:
            changed = frame != before
            if disposal == _KEEP:  # only a frame's own box is cleared
                rows, columns = box = changed_box(changed)
                frame, changed, corner = frame[box], changed[box], (columns.start, rows.start)
            if transparent is None:
                transparent = (
                    len(alphas) if len(alphas) < 1 << bits else _unused(frame[changed], bits)
                )
            if transparent is not None:
                frame = np.where(changed, frame, transparent)
        options: dict[str, Any] = {} if transparent is None else {"transparency": transparent}
        data = GifImagePlugin.getdata(
            Image.fromarray(frame), corner, duration=delay, disposal=disposal, **options
        )
        return b"".join(data)

    steps = zip(delays, _steps(image.shown(ticks), invisible), strict=True)
    blocks = parallel_imap(lambda step: block(step[0], *step[1]), steps)
    return b"".join([*parts, *blocks, b";"])


def _steps(
    frames: Iterator[np.ndarray], invisible: int | None
) -> Iterator[tuple[np.ndarray | None, np.ndarray, int]]:
    """What is on the screen before each frame, that frame, and what then becomes of it.

    A transparent pixel shows the frame before. Where that would be wrong, that frame is cleared.
    """
    before, first = None, next(frames)
    for frame, after in pairwise(chain([first], frames, [first])):
        clears = invisible is not None and np.any((after == invisible) & (frame != invisible))
        yield before, frame, _CLEAR if clears else _KEEP
        before = None if clears else frame


def _unused(indices: np.ndarray, bits: int) -> int | None:
    uses = np.bincount(indices, minlength=1 << bits)
    return None if uses.min() else int(uses.argmin())
