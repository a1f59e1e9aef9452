"""Whatever the user gives as an image, or as frames, turned into a `Picture`."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from PIL import Image

from gpukmeans.arrays import is_foreign, namespace
from gpukmeans.color.appearance import Appearance
from gpukmeans.color.decoding import read_file, read_opened
from gpukmeans.color.levels import image_array
from gpukmeans.color.picture import DEFAULT_FRAME_MS, Picture, Timing
from gpukmeans.parallel import parallel_imap

_FILES = str | os.PathLike | bytes | bytearray


def read_picture(image: Any, bit_depth: int | None = None) -> Picture:
    """From a path, a binary file, a file's bytes, a Pillow image, an array, or frames of those."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, str | os.PathLike):
        with Path(image).open("rb") as file:
            return read_file(file, bit_depth)
    if isinstance(image, bytes | bytearray):
        return read_file(io.BytesIO(image), bit_depth)
    if hasattr(image, "read"):
        return read_file(image, bit_depth)
    if isinstance(image, Image.Image):
        return read_opened(image, bit_depth)
    if isinstance(image, list | tuple) and image and _is_frame(image[0]):
        if not is_foreign(image[0]):
            return _read_sequence(image, bit_depth)
        xp = namespace(image[0])
        image = xp.stack([image_array(frame, bit_depth) for frame in image])
    elif isinstance(image, Iterator):
        # Pillow's iterator gives one image again and again, at its next frame.
        stills = (each.copy() if isinstance(each, Image.Image) else each for each in image)
        return _read_sequence(stills, bit_depth)
    pixels = image_array(image, bit_depth)
    if pixels.ndim == 3:
        return Picture([pixels[None, ...]], (1, *pixels.shape))
    timing = Timing((DEFAULT_FRAME_MS,) * pixels.shape[0], 0)
    return Picture([pixels], tuple(pixels.shape), timing=timing)


def _is_frame(item: Any) -> bool:
    """As against a row of one image."""
    shape: tuple[int, ...] = getattr(item, "shape", ())
    is_array = len(shape) > 2 or (len(shape) == 2 and shape[1] > 4)
    return is_array or isinstance(item, _FILES | Image.Image) or hasattr(item, "read")


def _read_sequence(images: Iterable[Any], bit_depth: int | None) -> Picture:
    def read(image: Any) -> Picture:
        try:
            return read_picture(image, bit_depth).in_srgb()
        except ValueError as error:
            if isinstance(image, str | os.PathLike):
                raise ValueError(f"{image}: {error}") from error
            raise

    # Only files are decoded side by side: one Pillow image may be in the list twice.
    in_turn = isinstance(images, Iterator) or not all(isinstance(image, _FILES) for image in images)
    pictures: Any = (read(image) for image in images) if in_turn else parallel_imap(read, images)
    with closing(pictures):
        stacks = (stack for picture in pictures for stack in picture.stacks)
        frames = (stack[at, ...] for stack in stacks for at in range(stack.shape[0]))
        return Picture.of_frames(frames, Appearance())
