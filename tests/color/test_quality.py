"""The quality score follows what a person sees, and flat colours come back exactly."""

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw

from gpukmeans import quantize
from tests.color.images import photo, psnr, rgba, shown

SERIES = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f"]
SPACES = pytest.mark.parametrize("space", ["rgb", "ycc"])


def drawing(colors, radius):
    """Smooth discs on a large white page."""
    image, rng = Image.new("RGB", (2400, 1500), "white"), np.random.default_rng(0)
    for color in colors * 6:
        ImageDraw.Draw(image).circle(rng.random(2) * image.size, 3 * radius, color)
    return np.array(image.reduce(3))


def is_kept(pixels, result, color):
    area = np.all(pixels[..., :3] == ImageColor.getrgb(color), axis=2)
    return area.any() and np.array_equal(shown(result)[area], pixels[area])


@pytest.mark.parametrize("quality", [5, 30])
def test_quality_takes_the_fewest_colours_that_reach_it(quality):
    pixels = photo()
    result = quantize(pixels, quality=quality)
    assert quantize(pixels, len(result.palette) - 1).quality < quality <= result.quality


@pytest.mark.parametrize("kind", ["invisible", "white", "shaded"])
def test_a_canvas_does_not_dilute_the_subject(kind):
    subject, canvas = photo() // 2 + 20, np.zeros((500, 700, 4), np.uint8)
    if kind != "invisible":
        canvas[:] = 255
    if kind == "shaded":
        noise = np.random.default_rng(0).integers(3, size=(500, 700, 3))
        canvas[..., :3] = 250 - np.arange(700)[:, None] // 30 + noise
    canvas[:48, :64] = rgba(subject)
    alone, placed = (quantize(pixels, quality=60, space="ycc") for pixels in (subject, canvas))
    assert psnr(subject, shown(placed)[:48, :64]) > alone.psnr - (3 if kind == "shaded" else 0.5)


@SPACES
@pytest.mark.parametrize("options", [{"quality": 80}, {"quality": 40}, {"n_colors": 16}], ids=str)
def test_a_charts_series_stay_distinct_and_exact(options, space):
    pixels = drawing(SERIES, 5)
    result = quantize(pixels, dither=1, space=space, **options)
    assert all(is_kept(pixels, result, color) for color in [*SERIES, "white"])
    assert len(result.palette) < 128


def test_close_shades_of_a_map_stay_distinct():
    shades = [f"rgb(40, {level}, 200)" for level in range(60, 180, 12)]
    pixels = drawing(shades[1:], 40)
    pixels[:12, :12] = ImageColor.getrgb(shades[0])
    result = quantize(pixels, quality=80, space="ycc")
    found = {
        tuple(shown(result)[np.all(pixels == ImageColor.getrgb(s), axis=2)][0]) for s in shades
    }
    assert len(found) == len(shades)


@pytest.mark.parametrize("noise", [0, 12])
def test_a_small_region_that_is_badly_wrong_counts(noise):
    pixels = drawing(["#3b6fb5", "#7b52a0", "#d8d8d8"], 60)
    pixels[:9, :9] = 214, 40, 40
    pixels[:9, :9] += np.random.default_rng(0).integers(noise + 1, size=(9, 9, 3), dtype=np.uint8)
    result = quantize(pixels, quality=65)
    assert np.abs(shown(result)[:9, :9] - pixels[:9, :9].astype(int)).max() < 16
    without_red = [color for color in result.palette if color[0] < 200 or color[1] > 100]
    assert quantize(pixels, palette=without_red).quality < 30


@SPACES
@pytest.mark.parametrize("k", [32, 256])
def test_black_white_and_a_flat_colour_beside_a_photo_come_back_exactly(k, space):
    pixels = photo(200, 300)
    pixels[:20, :100], pixels[:20, 100:200], pixels[:40, 200:] = 0, 255, pixels[100, 150] + 3
    result = quantize(pixels, k, dither=1, space=space)
    flat = "rgb({}, {}, {})".format(*pixels[0, -1])
    assert all(is_kept(pixels, result, color) for color in ("black", "white", flat))
