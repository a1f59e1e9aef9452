import numpy as np
import pytest

from gpukmeans import quantize
from tests.color.images import photo, psnr, shown

METHODS = ["floyd-steinberg", "ordered"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("level", [30, 100, 200])
def test_a_flat_grey_keeps_its_brightness(method, level):
    pixels = np.full((64, 64), level, np.uint8)
    palette = ["black", "#010101", "#020202", "white"]
    result = quantize(pixels, palette=palette, dither=1, dither_method=method)
    assert shown(result).mean() == pytest.approx(level, abs=2.5)


@pytest.mark.parametrize("method", METHODS)
def test_strength_trades_bands_for_grain(method):
    def blurred(pixels):
        return pixels.reshape(12, 8, 16, 8, 3).mean(axis=(1, 3))

    pixels = photo(96, 128)
    results = [quantize(pixels, 32, dither=d, dither_method=method) for d in (0, 0.5, 1)]
    from_afar = [psnr(blurred(pixels), blurred(shown(result))) for result in results]
    assert from_afar[0] < from_afar[1] < from_afar[2]
    assert results[0].psnr > results[1].psnr > results[2].psnr
    assert results[2].psnr == pytest.approx(psnr(pixels, shown(results[2])))
    assert np.allclose(results[2].shares * 96 * 128, np.bincount(results[2].indices.ravel()))


@pytest.mark.parametrize("method", METHODS)
def test_areas_in_a_palette_colour_stay_clean(method):
    pixels = photo()
    pixels[:, 32:] = 128
    palette = ["black", "white", "#808080", "#828282", "red"]
    result = quantize(pixels, palette=palette, dither=1, dither_method=method)
    assert np.all(result.indices[:, 32:] == 2)


def test_a_colour_out_of_the_palettes_reach_does_not_bleed():
    pixels = np.full((60, 60), 110, np.uint8)
    pixels[:30] = 255
    result = quantize(pixels, palette=[(100,) * 3, (120,) * 3], dither=1)
    assert shown(result)[34:38].mean() == pytest.approx(110, abs=1)


def test_noise_gets_little_dithering():
    pixels = np.random.default_rng(0).integers(256, size=(100, 100, 3), dtype=np.uint8)
    plain, dithered = (quantize(pixels, 64, dither=strength).indices for strength in (0, 1))
    assert 0 < np.mean(plain != dithered) < 0.1


@pytest.mark.parametrize("noise", [0, 1])
def test_still_areas_do_not_shimmer_beside_a_moving_one(noise):
    rng = np.random.default_rng(0)
    frames = np.stack([photo(60, 90) // 2 + 60] * 6)
    frames += rng.integers(noise + 1, size=frames.shape, dtype=np.uint8)
    for number, frame in enumerate(frames):
        frame[5:15, 9 * number : 9 * number + 10] = photo(10, 10, number)
    indices = quantize(frames, 16, dither=1).indices
    assert np.mean(indices[1:, 15:] != indices[:-1, 15:]) <= 0.002 * noise


def test_a_slow_fade_is_followed():
    frames = np.arange(40, 140, dtype=np.uint8)[:, None, None, None].repeat(40, 1).repeat(40, 2)
    result = quantize(frames, palette=["black", "#444", "#999", "white"], dither=1)
    assert np.abs(shown(result).mean(axis=(1, 2, 3)) - frames[:, 0, 0, 0]).max() < 5


def test_an_area_one_level_from_an_entry_stays_clean():
    palette = [(100,) * 3, (110,) * 3]
    near, far = (np.full((40, 40), level, np.uint8) for level in (101, 102))
    assert not quantize(near, palette=palette, dither=1).indices.any()
    assert quantize(far, palette=palette, dither=1).indices.mean() == pytest.approx(0.2, abs=0.03)
