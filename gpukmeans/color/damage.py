"""Finding damage that Pillow would turn into a wrong picture without a word."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from PIL import Image
from zlib_ng import zlib_ng

_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_INFLATE_STEP = 1 << 14
"""Bytes of compressed data: few, since they may grow a thousandfold."""


def check_intact(image: Image.Image, file: BinaryIO) -> None:
    """Raise `OSError` unless the file, which was decoded into `image`, is whole."""
    if image.format == "GIF":
        _check_gif(file)
    elif image.format == "PNG":
        # Rows that the data does not reach are left as zeros. Only then is it worth measuring.
        # One black row is common in scans, and measuring takes nearly as long as decoding.
        last_rows = image.crop((0, max(image.height - 2, 0), *image.size))
        _check_png(file, measure=not any(last_rows.tobytes()))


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
    stream, missing = zlib.decompressobj(), 0
    for kind, body in _checked_chunks(file):
        if kind == b"IHDR" and measure:
            width, height, depth, color_type = struct.unpack_from(">IIBB", body)
            missing = height * (1 + -(-width * depth * _PNG_CHANNELS[color_type] // 8))
        elif kind == b"IDAT":
            for start in range(0, len(body), _INFLATE_STEP):
                if missing > 0:
                    missing -= len(stream.decompress(body[start : start + _INFLATE_STEP], missing))
    if missing > 0:
        raise OSError("its last rows are missing")


def _checked_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """A PNG's header and pixel data. Pillow ignores the checksums of the pixels."""
    file.seek(8)
    while len(head := file.read(8)) == 8 and (kind := head[4:]) != b"IEND":
        size = int.from_bytes(head[:4])
        if kind not in (b"IHDR", b"IDAT", b"fdAT"):
            file.seek(size + 4, os.SEEK_CUR)
            continue
        body = file.read(size)
        if zlib_ng.crc32(body, zlib_ng.crc32(kind)).to_bytes(4) != file.read(4):
            raise OSError("its pixels do not match their checksum")
        yield kind, body
