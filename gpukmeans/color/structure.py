"""What Pillow does not tell of a file: its colour code points, and damage that it would turn into
a wrong picture without a word."""

import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from PIL import Image
from zlib_ng import zlib_ng

_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_ONE_PASS: list[tuple[int, ...]] = [(0, 0, 1, 1)]
"""The first column and row of each pass over the pixels, and its steps across and down."""
_ADAM7: list[tuple[int, ...]] = [
    *((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4)),
    *((0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)),
]
_INFLATE_STEP = 1 << 14
"""Bytes of compressed data: few, since they may grow a thousandfold."""


def check_intact(image: Image.Image, file: BinaryIO) -> None:
    """Raise `OSError` unless the file, which was decoded into `image`, is whole."""
    if image.format == "GIF":
        _check_gif(file)
    elif image.format == "PNG":
        _check_png(file, measure=_may_lack_rows(image))


def hdr_chunks(file: BinaryIO) -> tuple[tuple[bytes, bytes], ...]:
    """A PNG's cICP chunk, and those that describe its display and brightness."""
    return tuple(sorted(_checked_chunks(file, (b"cICP", b"mDCV", b"cLLI"), until=b"IDAT")))


def _may_lack_rows(image: Any) -> bool:
    """Measuring takes half as long as decoding, so it is spared where the last row is seen to be
    there. Pillow leaves rows that the data does not reach as zeros."""
    if image.is_animated or image.info.get("interlace"):
        return True
    last_row = image.crop((0, image.height - 1, *image.size))
    return not any(last_row.split()[0].tobytes())  # alpha may have been added since


def _check_gif(file: BinaryIO) -> None:
    """Follow the blocks to the trailer. Cut between two frames, a GIF passes for a shorter one."""

    def byte() -> int:
        if not (found := file.read(1)):
            raise OSError("its end is missing")
        return found[0]

    def skip_header(before_flags: int, after_flags: int) -> None:
        file.seek(before_flags, os.SEEK_CUR)
        flags = byte()
        file.seek(after_flags + (6 << (flags & 7) if flags & 0x80 else 0), os.SEEK_CUR)

    file.seek(0)
    skip_header(10, 2)
    while (kind := chr(byte())) != ";":
        if kind == ",":
            skip_header(8, 1)
        elif kind == "!":
            byte()
        while kind in ",!" and (size := byte()):
            file.seek(size, os.SEEK_CUR)


def _check_png(file: BinaryIO, measure: bool) -> None:
    """With `measure`, inflate each frame's data to see that it covers the frame."""
    stream, missing = zlib_ng.decompressobj(), 0
    for kind, body in _checked_chunks(file, (b"IHDR", b"IDAT", b"fcTL", b"fdAT")):
        if not measure:
            continue
        if kind == b"IHDR":
            width, height, depth, color_type, interlaced = struct.unpack_from(">IIBB2xB", body)
            layout = depth * _PNG_CHANNELS[color_type], _ADAM7 if interlaced else _ONE_PASS
            missing = _inflated_size(width, height, *layout)
        elif kind == b"fcTL":
            if missing and stream.eof:
                break
            stream = zlib_ng.decompressobj()
            width, height = struct.unpack_from(">4xII", body)
            missing = _inflated_size(width, height, *layout)
        else:
            for start in range(4 if kind == b"fdAT" else 0, len(body), _INFLATE_STEP):
                if missing:
                    missing -= len(stream.decompress(body[start : start + _INFLATE_STEP], missing))
    if missing:
        raise OSError("its last rows are missing")


def _inflated_size(width: int, height: int, pixel_bits: int, passes: list[tuple[int, ...]]) -> int:
    sizes = (
        (len(range(left, width, across)), len(range(top, height, down)))
        for left, top, across, down in passes
    )
    return sum(rows * (1 + -(-columns * pixel_bits // 8)) for columns, rows in sizes if columns)


def _checked_chunks(
    file: BinaryIO, kinds: tuple[bytes, ...], until: bytes = b"IEND"
) -> Iterator[tuple[bytes, bytes]]:
    """Pillow skips the checksums of the pixels, and its `verify` refuses a mere missing end."""
    file.seek(8)
    while len(head := file.read(8)) == 8 and (kind := head[4:]) != until:
        size = int.from_bytes(head[:4])
        if kind not in kinds:
            file.seek(size + 4, os.SEEK_CUR)
            continue
        body = file.read(size)
        if zlib_ng.crc32(body, zlib_ng.crc32(kind)).to_bytes(4) != file.read(4):
            raise OSError("its pixels do not match their checksum")
        yield kind, body
