"""GIF, a frame at a time: Pillow's `save` would merge repeated frames and rebuild the palette."""

import struct
from itertools import pairwise

import numpy as np
from PIL import GifImagePlugin, Image

from gpukmeans.color.formats.indexed import Indexed

_KEEP, _CLEAR = 1, 2


def encode(image: Indexed) -> bytes:
    image.check_fits("GIF", colors=256, side=65535)
    alphas = image.palette[:, 3]
    if np.any((alphas > 0) & (alphas < 255)):
        raise ValueError("GIF cannot hold partly transparent colours. Save it as PNG or WebP.")
    # Of several invisible entries, pixels use only the first.
    invisible = int(alphas.argmin()) if alphas.min() == 0 else None
    bits = max(1, (len(alphas) - 1).bit_length())
    n_frames, height, width = image.frames.shape
    parts = [
        b"GIF89a",
        struct.pack("<HHBBx", width, height, 0xF0 | bits - 1, invisible or 0),
        image.in_srgb().palette[:, :3].tobytes().ljust(3 << bits, b"\0"),
    ]
    if image.timing and image.timing.plays != 1:
        repeats = min(max(image.timing.plays - 1, 0), 65535)
        parts.append(b"!\xff\x0bNETSCAPE2.0" + struct.pack("<BBHx", 3, 1, repeats))
    ticks = image.ticks(10) if image.timing else [0]
    if max(ticks) > 65535:
        raise ValueError("GIF cannot show a frame for more than 655 seconds. Save it as PNG.")
    # A transparent pixel shows the frame before. If that would be wrong, each frame is cleared.
    clears = invisible is not None and any(
        np.any((after == invisible) & (before != invisible))
        for before, after in pairwise(image.frames)
    )
    for frame in range(n_frames):
        rows, columns = image.changed_box(0 if clears else frame)
        indices, transparent = image.frames[frame, rows, columns], invisible
        if frame and not clears:
            # Unchanged pixels compress best as an index that no changed one has, made transparent.
            changed = indices != image.frames[frame - 1, rows, columns]
            uses = np.bincount(indices[changed], minlength=1 << bits)
            if uses.min() == 0:
                transparent = int(uses.argmin()) if invisible is None else invisible
                indices = np.where(changed, indices, transparent)
        parts += GifImagePlugin.getdata(
            Image.fromarray(indices),
            (columns.start, rows.start),
            duration=10 * ticks[frame],
            disposal=_CLEAR if clears else _KEEP,
            **({} if transparent is None else {"transparency": transparent}),
        )
    return b"".join([*parts, b";"])
