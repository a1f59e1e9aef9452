"""A picture of an image before and after quantizing, above its palette."""

import io

import numpy as np
from PIL import Image, ImageDraw

from gpukmeans.color.quantizer import Quantizer

_PANEL_WIDTHS = (320, 1600)
_MARGIN = 12
_CAPTION = 28
_SWATCH = 28
_SQUARE = 8


def comparison_png(result: Quantizer, indices: np.ndarray) -> bytes:
    """In sRGB, of the first frame and its `indices`. Swatches run from the most used colour."""
    picture, (height, width) = result.picture, indices.shape
    palette = picture.appearance.to_srgb(result.palette)
    before, after = picture.first_stack[0], palette.take(indices, axis=0)
    # Whole steps, without blending: that would invent colours and hide the bands.
    zoom = -(-_PANEL_WIDTHS[0] // max(width, height))
    step = -(-max(width, height) // _PANEL_WIDTHS[1])
    panels = [
        pixels[::step, ::step].repeat(zoom, axis=0).repeat(zoom, axis=1)
        for pixels in (picture.appearance.to_srgb(before), after)
    ]
    column = max(panels[0].shape[1], _PANEL_WIDTHS[0]) + _MARGIN
    swatches = _swatches(palette[np.argsort(-result.shares, kind="stable")], 2 * column - _MARGIN)
    bottom = _CAPTION + len(panels[0]) + _MARGIN

    sheet = Image.new("RGB", (2 * column + _MARGIN, bottom + len(swatches) + _MARGIN), "white")
    error = f"PSNR {result.psnr:.1f} dB" if np.isfinite(result.psnr) else "exact"
    captions = ("Before", f"After: {len(palette)} colours, {error}")
    for left, panel, caption in zip((_MARGIN, _MARGIN + column), panels, captions, strict=True):
        sheet.paste(_on_checkers(panel), (left, _CAPTION))
        ImageDraw.Draw(sheet).text((left, 5), caption, "black", font_size=15)
    sheet.paste(_on_checkers(swatches), (_MARGIN, bottom))
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def _swatches(colors: np.ndarray, width: int) -> np.ndarray:
    rows = np.array_split(colors, -(-len(colors) // 64))
    return np.stack([row[np.arange(width) * len(row) // width] for row in rows]).repeat(_SWATCH, 0)


def _on_checkers(pixels: np.ndarray) -> Image.Image:
    y, x = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    checkers = np.where((y // _SQUARE + x // _SQUARE) % 2, 204, 255).astype(np.uint8)
    layers = (Image.fromarray(layer).convert("RGBA") for layer in (checkers, pixels))
    return Image.alpha_composite(*layers)
