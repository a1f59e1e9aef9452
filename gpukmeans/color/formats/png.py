"""Indexed PNG and APNG. Pillow would compress on one thread, and merge repeated frames."""

import struct
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, count, pairwise
from typing import Any

import deflate
import numpy as np
from zlib_ng import zlib_ng

from gpukmeans.arrays import slabs
from gpukmeans.color.appearance import Appearance
from gpukmeans.color.formats.indexed import Indexed, changed_box
from gpukmeans.color.settings import DEFAULT_SPEED
from gpukmeans.parallel import parallel_imap, parallel_map

_WINDOW = 1 << 15
_PIECE = 1 << 18
_LONG_MATCHES = 6
"""Data that shrinks this many times is a drawing."""
_SAMPLE = 1 << 14
_STRIP = 4
_FILTER_UP = 2
_LEVELS = (12, 11, 10, 7, 6, 5, 4, 3, 2, 1, 1)
"""libdeflate's level for each speed."""


def encode(image: Indexed) -> bytes:
    image.check_fits("PNG", colors=256, side=2**31 - 1)
    height, width = image.size
    depth = next(bits for bits in (1, 2, 4, 8) if len(image.palette) <= 1 << bits)
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 3, 0, 0, 0)),
        *_appearance_chunks(image.appearance),
        (b"PLTE", image.palette[:, :3].tobytes()),
    ]
    if alphas := image.palette[:, 3].tobytes().rstrip(b"\xff"):
        chunks.append((b"tRNS", alphas))
    if image.timing:
        chunks.append(
            (b"acTL", struct.pack(">II", len(image.timing.durations), image.timing.plays))
        )

    def compress(step: tuple[Any, Any]) -> tuple[tuple[int, ...], bytes]:
        before, indices = step
        left = top = 0
        if before is not None:
            rows, columns = changed_box(indices != before)
            indices, left, top = indices[rows, columns], columns.start, rows.start
        return (*indices.shape[::-1], left, top), _compress(_scanlines(indices, depth), image.speed)

    sequence, steps = count(), pairwise(chain([None], image.frames))
    for frame, (box, data) in enumerate((parallel_imap if image.timing else map)(compress, steps)):
        if image.timing:
            delay = _delay(image.timing.durations[frame])
            chunks.append((b"fcTL", struct.pack(">5I2H2x", next(sequence), *box, *delay)))
        if frame == 0:
            chunks.append((b"IDAT", data))
        else:
            chunks.append((b"fdAT", struct.pack(">I", next(sequence)) + data))
    chunks.append((b"IEND", b""))

    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, body in chunks:
        checksum = zlib_ng.crc32(body, zlib_ng.crc32(kind))
        parts += [struct.pack(">I", len(body)), kind, body, struct.pack(">I", checksum)]
    return b"".join(parts)


def _appearance_chunks(appearance: Appearance) -> Iterator[tuple[bytes, bytes]]:
    yield from appearance.hdr_chunks or ()
    if appearance.icc_profile:
        yield b"iCCP", b"ICC\0\0" + zlib_ng.compress(appearance.icc_profile, 9)
    elif appearance.srgb is not None:
        yield b"sRGB", bytes([appearance.srgb])
    else:
        if appearance.gamma:
            yield b"gAMA", struct.pack(">I", round(appearance.gamma * 1e5))
        if appearance.chromaticity:
            yield (
                b"cHRM",
                b"".join(struct.pack(">I", round(x * 1e5)) for x in appearance.chromaticity),
            )
    if appearance.dpi and all(0 < dots < 1e7 for dots in appearance.dpi):
        yield b"pHYs", struct.pack(">IIB", *(round(dots / 0.0254) for dots in appearance.dpi), 1)
    elif appearance.aspect:
        yield b"pHYs", struct.pack(">IIB", *appearance.aspect, 0)


def _delay(milliseconds: float) -> tuple[int, int]:
    """Seconds as a fraction of two 16-bit numbers."""
    seconds = min(milliseconds / 1000, 65535)
    return Fraction(seconds).limit_denominator(int(65535 / max(seconds, 1))).as_integer_ratio()


def _scanlines(indices: np.ndarray, depth: int) -> np.ndarray:
    """Each row packed at `depth` bits a pixel, after a zero byte that means "no filter"."""
    height, width = indices.shape
    per_byte = 8 // depth
    lines = np.zeros((height, 1 + -(-width // per_byte)), np.uint8)
    for place in range(per_byte):
        pixels = indices[:, place::per_byte]
        lines[:, 1 : 1 + pixels.shape[1]] |= pixels << (8 - depth * (place + 1))
    return lines


def _compress(lines: np.ndarray, speed: int) -> bytes:
    """As they are, or as differences from the row above if that is smaller.

    It is in a picture of nearly one hue, because the palette is ordered by brightness. A few
    strips flatter the differences, so they serve only to rule them out.
    """
    plain = _deflate(lines.reshape(-1), speed)
    rows = np.arange(1, len(lines))
    period = min(max(lines.size // _SAMPLE, 1), 64)
    rows = rows[rows // _STRIP % period == period // 2]
    before, after = (
        len(zlib_ng.compress(sample.tobytes(), 4))
        for sample in (lines[rows], lines[rows] - lines[rows - 1])
    )
    if after > 0.84 * before:
        return plain
    lines[1:] -= lines[:-1]
    lines[1:, 0] = _FILTER_UP
    return min(plain, _deflate(lines.reshape(-1), speed), key=len)


def _deflate(data: np.ndarray, speed: int) -> bytes:
    """libdeflate packs 3% tighter than zlib in the same time, but cannot share out one stream."""
    if len(data) > 4 * _PIECE and speed >= DEFAULT_SPEED:
        return _in_pieces(data, min(_LEVELS[speed - 1], 6), speed == DEFAULT_SPEED)
    # The slowest levels repay their time in a small picture, or one with long matches to find.
    is_small = len(data) <= _PIECE // 4 and speed <= DEFAULT_SPEED
    packed = bytes(deflate.zlib_compress(data.data, 12 if is_small else _LEVELS[speed - 1]))
    if speed == DEFAULT_SPEED and not is_small and _LONG_MATCHES * len(packed) < len(data):
        return min(packed, _in_pieces(data, 9, False), key=len)
    return packed


def _in_pieces(data: np.ndarray, level: int, tries_harder: bool) -> bytes:
    """One zlib stream from pieces compressed side by side, each knowing the bytes before it."""

    def compress(piece: slice, level: int = level) -> bytes:
        before = data[max(0, piece.start - _WINDOW) : piece.start].tobytes()
        # Little memory ends blocks early, so that their codes follow the parts of a drawing.
        stream = zlib_ng.compressobj(
            level, wbits=-15, memLevel=5 if level == 9 else 8, zdict=before
        )
        ending = zlib_ng.Z_FINISH if piece.stop == len(data) else zlib_ng.Z_SYNC_FLUSH
        packed = stream.compress(data[piece].data) + stream.flush(ending)
        if tries_harder and level < 9 and _LONG_MATCHES * len(packed) < piece.stop - piece.start:
            return min(packed, compress(piece, 9), key=len)
        return packed

    pieces = parallel_map(compress, slabs(len(data), _PIECE))
    return b"".join([b"\x78\xda", *pieces, struct.pack(">I", zlib_ng.adler32(data.data))])
