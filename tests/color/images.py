"""Test images, and independent answers about them."""

import struct
import zlib

import numpy as np
from PIL import Image, ImageCms, ImageSequence


def photo(height=48, width=64, seed=0):
    """Smooth colour with a little noise."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(256, size=(4, 5, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.normal(0, 2, smooth.shape), 0, 255).astype(np.uint8)


def logo(height=48, width=64, seed=0):
    """An opaque middle, a soft edge, and noise hidden around it."""
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    alpha = np.clip((0.9 - np.hypot(x, y)) * 800, 0, 255).astype(np.uint8)
    pixels = np.dstack([photo(height, width, seed), alpha])
    hidden = np.random.default_rng(seed).integers(256, size=(np.sum(alpha == 0), 3))
    pixels[alpha == 0, :3] = hidden
    return pixels


def few_colors(count, channels=3, shape=(23, 37), seed=0):
    """Every one of `count` visible colours appears."""
    rng = np.random.default_rng(seed)
    colors = rng.integers(1, 256, size=(count, channels), dtype=np.uint8)
    colors[:, 0] = np.arange(count) % 256
    return colors[rng.permutation(np.prod(shape)) % count].reshape(*shape, channels)


def rgba(pixels):
    pixels = np.asarray(pixels)
    padding = [(0, 0)] * (pixels.ndim - 1) + [(0, 4 - pixels.shape[-1])]
    return np.pad(pixels, padding, constant_values=255)


def shown(result):
    return result.palette[result.indices]


def composited(pixels):
    """Six numbers a pixel: its colour over black, and over white."""
    pixels = rgba(pixels).astype(np.float64)
    on_black = pixels[..., :3] * pixels[..., 3:] / 255
    return np.concatenate([on_black, on_black + 255 - pixels[..., 3:]], axis=-1)


def mse(a, b):
    return np.mean((composited(a) - composited(b)) ** 2)


def psnr(a, b):
    return 10 * np.log10(255**2 / mse(a, b))


def frames_of(file):
    """RGBA frames and their durations, as Pillow reads them."""
    with Image.open(file) as image:
        found = [
            (np.asarray(frame.convert("RGBA")), frame.info.get("duration"))
            for frame in ImageSequence.Iterator(image)
        ]
    return np.stack([pixels for pixels, _ in found]), [duration for _, duration in found]


def png_bytes(width, height, depth, color_type, rows, interlace=0, **chunks):
    """A PNG of a kind that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, interlace)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return png_of({"IHDR": header, **chunks, "IDAT": data, "IEND": b""}.items())


def png_of(chunks):
    file = b"\x89PNG\r\n\x1a\n"
    for kind, body in chunks:
        tagged = kind.encode() + body
        file += struct.pack(">I", len(body)) + tagged + struct.pack(">I", zlib.crc32(tagged))
    return file


def chunks_of(file):
    """The last chunk of each kind in a PNG."""
    chunks, at = {}, 8
    while at < len(file):
        size, kind = struct.unpack_from(">I4s", file, at)
        chunks[kind.decode()] = file[at + 8 : at + 8 + size]
        at += size + 12
    return chunks


def swapped_profile():
    """sRGB with red and blue exchanged: a dropped profile shows at once."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def linear_grey_profile():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    curve = b"curv" + struct.pack(">4xIH2x", 1, 256)
    body = srgb[4:16] + b"GRAY" + srgb[20:128] + struct.pack(">I4sII", 1, b"kTRC", 144, 16) + curve
    return struct.pack(">I", len(body) + 4) + body
