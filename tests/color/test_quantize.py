"""The palette and the mapping, against brute force."""

from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from sklearn.cluster import KMeans

from gpukmeans import quantize, shared_palette
from gpukmeans.color.spaces import SPACES
from tests import truth
from tests.color.images import composited, few_colors, logo, mse, photo, psnr, rgba, shown
from tests.cuda.rig import EmulatedGpu, real_gpu, unchecked_backend
from tests.cuda.rig.device_array import DeviceArray


@pytest.mark.parametrize("k", [1, 2, 16, 256, 700])
def test_pixels_get_their_nearest_entry_and_the_figures_are_true(k):
    pixels = photo()
    result = quantize(pixels, k)
    distances = truth.squared_distances(pixels.reshape(-1, 3), result.palette)
    indices = result.indices.ravel()
    assert np.array_equal(distances[np.arange(len(indices)), indices], distances.min(axis=1))
    assert len(np.unique(result.palette, axis=0)) == len(result.palette) == k
    assert result.indices.dtype == (np.uint8 if k <= 256 else np.uint16)
    assert result.psnr == pytest.approx(psnr(pixels, shown(result)))
    assert np.allclose(result.shares, np.bincount(indices) / len(indices))


def test_no_other_8_bit_colour_serves_an_entry_better():
    pixels = photo(96, 128) // 4  # small clusters, for which rounding matters
    result = quantize(pixels, 64)
    for index, entry in enumerate(result.palette):
        assert np.abs(pixels[result.indices == index].mean(axis=0) - entry).max() < 0.55


@pytest.mark.parametrize("k", [16, 128])
def test_the_error_is_below_that_of_plain_k_means(k):
    pixels = photo(96, 128)
    rows = pixels.reshape(-1, 3).astype(np.float64)
    plain = np.mean(
        [
            truth.inertia(rows, KMeans(k, random_state=seed).fit(rows).cluster_centers_.round())
            for seed in range(3)
        ]
    )
    assert truth.inertia(rows, quantize(pixels, k).palette) < plain


def test_grey_levels_come_close_to_the_true_optimum():
    levels = np.random.default_rng(0).choice(256, 14, replace=False)
    pixels = np.repeat(levels, np.arange(1, 15)).astype(np.uint8)[None]
    best = min(
        sum(
            np.sum((part - part.mean().round()) ** 2) for part in np.split(np.sort(pixels[0]), cuts)
        )
        for cuts in combinations(np.unique(np.sort(pixels[0]), return_index=True)[1][1:], 3)
    )
    assert np.sum((shown(quantize(pixels, 4))[..., 0] - pixels.astype(int)) ** 2) <= 1.02 * best


def test_a_small_patch_of_a_far_colour_gets_an_entry():
    pixels = photo(200, 200) // 8
    pixels[:4, :4] = (255, 0, 255)
    assert np.array_equal(shown(quantize(pixels, 16))[:4, :4], pixels[:4, :4])


@pytest.mark.parametrize("dither", [0, 1])
@pytest.mark.parametrize(("count", "channels"), [(1, 3), (200, 3), (256, 3), (256, 4)])
def test_few_colours_come_back_exactly(count, channels, dither):
    pixels = few_colors(count, channels)
    result = quantize(pixels, dither=dither, space="oklab")
    assert np.array_equal(shown(result), pixels)
    assert (len(result.palette), result.psnr, result.quality) == (count, np.inf, 100)


def test_one_colour_with_every_alpha_comes_back_exactly():
    pixels = np.array([[(200, 30, 90, alpha) for alpha in range(256)]], np.uint8)
    assert np.array_equal(shown(quantize(pixels)), pixels)


@pytest.mark.parametrize("k", [2, 3, 16, 256])
@pytest.mark.parametrize(
    "options",
    [{}, {"space": "oklab"}, {"dither": 1}, {"dither": 1, "dither_method": "ordered"}],
    ids=str,
)
def test_alpha_0_and_255_stay(k, options):
    pixels = logo()
    result = quantize(pixels, k, **options)
    alpha = shown(result)[..., 3]
    assert np.all(alpha[pixels[..., 3] == 0] == 0) and np.all(alpha[pixels[..., 3] == 255] == 255)
    assert np.count_nonzero(result.palette[:, 3] == 0) == 1
    assert len(result.palette) <= k
    assert result.psnr == pytest.approx(psnr(pixels, shown(result)))


def test_single_opaque_and_invisible_pixels_stay_among_translucent_ones():
    pixels = np.dstack([photo(200, 200), np.full((200, 200), 128, np.uint8)])
    pixels[0, :2, 3] = 0, 255
    alpha = shown(quantize(pixels, 4))[..., 3].ravel()
    assert alpha[:2].tolist() == [0, 255] and np.all(alpha[2:] == 128)


def test_soft_edges_get_the_entry_that_looks_nearest():
    pixels = logo()
    result = quantize(pixels, 64)
    soft = pixels[..., 3] < 255
    best = truth.squared_distances(composited(pixels[soft]), composited(result.palette)).min(axis=1)
    assert mse(pixels[soft], shown(result)[soft]) == pytest.approx(best.mean() / 6)
    assert result.psnr > 28


@pytest.mark.parametrize("k", [16, 4000], ids=["lossy", "exact"])
def test_hidden_colours_change_nothing(k):
    pixels = logo()
    cleaned = pixels * (pixels[..., 3:] > 0)
    result = quantize(pixels, k)
    assert np.array_equal(shown(result), shown(quantize(cleaned, k)))
    assert result.palette[0].tolist() == [0, 0, 0, 0] and (result.quality == 100) == (k > 16)


@pytest.mark.parametrize("pixels", [photo(24, 32), logo(24, 32)], ids=["opaque", "alpha"])
@pytest.mark.parametrize(
    "options",
    [{"space": "oklab"}, {"dither": 1, "dither_method": "ordered"}, {"dither": 1, "space": "ycc"}],
    ids=str,
)
def test_every_backend_gives_the_same_pixels(backend, pixels, options):
    expected = quantize(pixels, 6, backend="cpu", **options)
    resident = backend.asarray(pixels)
    result = quantize(resident, 6, backend=backend, **options)
    for ours, theirs in [(result.palette, expected.palette), (result.indices, expected.indices)]:
        assert type(ours) is type(resident) and ours.device == resident.device
        assert np.array_equal(backend.to_host(ours), theirs)
    assert result.psnr == pytest.approx(expected.psnr)
    assert result.to_bytes() == expected.to_bytes()


@pytest.mark.parametrize("options", [{}, {"dither": 1, "dither_method": "ordered"}], ids=str)
def test_an_image_on_a_device_never_visits_the_host(monkeypatch, options):
    xp = pytest.importorskip("array_api_strict")
    pixels = xp.asarray(few_colors(40, shape=(50, 50)), device=xp.Device("device1"))
    sizes, from_dlpack = [], np.from_dlpack
    monkeypatch.setattr(
        np, "from_dlpack", lambda x, **k: sizes.append(x.size) or from_dlpack(x, **k)
    )
    quantize(pixels, 8, **options)
    assert 0 < max(sizes) <= 4 * 40


def test_threads_do_not_change_the_result(monkeypatch):
    pixels = photo(400, 700)
    many = quantize(pixels, dither=1).to_bytes()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert quantize(pixels, dither=1).to_bytes() == many


def test_oklab_is_the_published_space_and_each_space_wins_in_its_own_measure():
    oklab = SPACES["oklab"]
    known = oklab.points(rgba([[255, 255, 255], [255, 0, 0], [0, 0, 255]]))[:, :3] / 255 + [
        0.5,
        0,
        0,
    ]
    assert np.allclose(
        known, [[1, 0, 0], [0.628, 0.225, 0.126], [0.452, -0.032, -0.312]], atol=1e-3
    )
    pixels = photo()
    ours, plain = (quantize(pixels, 16, space=space) for space in ("oklab", "rgb"))
    true, *found = (
        oklab.points(rgba(x).reshape(-1, 4)) for x in (pixels, shown(ours), shown(plain))
    )
    errors = [np.sum((points - true) ** 2) for points in found]
    assert errors[0] < errors[1] and ours.psnr < plain.psnr


@pytest.mark.parametrize("space", SPACES)
def test_colours_survive_the_trip_through_a_space(space):
    colors = np.random.default_rng(0).integers(1, 256, size=(5000, 4), dtype=np.uint8)
    assert np.array_equal(SPACES[space].colors(SPACES[space].points(colors)), colors)


def test_a_given_palette_keeps_its_order_and_exact_matches():
    palette = [(252, 252, 252), "white", "#000", (200, 0, 0), "#0000ff"]
    pixels = photo()
    pixels[0] = 255
    result = quantize(pixels, palette=palette)
    assert result.palette.tolist() == [[252] * 3, [255] * 3, [0] * 3, [200, 0, 0], [0, 0, 255]]
    assert np.array_equal(
        result.indices.ravel(), truth.nearest(pixels.reshape(-1, 3), result.palette)
    )


def test_a_given_palette_gains_an_entry_for_invisible_pixels():
    pixels = logo()
    result = quantize(pixels, palette=["red", "blue"])
    assert len(result.palette) == 3 and not shown(result)[pixels[..., 3] == 0, 3].any()


def test_a_shared_palette_is_that_of_the_images_side_by_side():
    images = [photo(seed=1), photo(seed=2), photo(seed=1)]
    shared = shared_palette((Image.fromarray(image) for image in images), 12)
    assert np.array_equal(shared, quantize(np.hstack(images), 12).palette)


@pytest.mark.parametrize("bits", [1, 4])
@pytest.mark.parametrize("pixels", [logo(), few_colors(9)], ids=["many", "few"])
def test_posterized_entries_repeat_their_high_bits(pixels, bits):
    result = quantize(pixels, 64, posterize=bits)
    assert np.array_equal(result.palette % (1 << bits), result.palette >> 8 - bits)
    assert result.psnr == pytest.approx(psnr(pixels, shown(result))) and result.psnr > 26


def test_a_lower_speed_gives_a_better_palette_and_a_smaller_file():
    slow, fast = (quantize(photo(200, 300), 64, speed=speed) for speed in (1, 11))
    assert slow.psnr > fast.psnr and len(slow.to_bytes()) < 0.95 * len(fast.to_bytes())


@pytest.mark.gpu
def test_bfloat16_on_a_gpu():
    cupy, ml_dtypes = real_gpu().cupy, pytest.importorskip("ml_dtypes")
    pixels = (photo() / 255).astype(ml_dtypes.bfloat16)
    found = quantize(cupy.asarray(pixels), 8).indices.get()
    assert np.array_equal(found, quantize(pixels.astype(np.float32), 8).indices)


@pytest.mark.emulated
@pytest.mark.parametrize("shape", [(1, 30, 40), (3, 90, 120)])
def test_a_resident_stack_takes_few_launches_and_sends_back_only_its_cells(monkeypatch, shape):
    backend, sizes, get = unchecked_backend(EmulatedGpu()), [], DeviceArray.get
    pixels = np.stack([photo(*shape[1:], seed) for seed in range(shape[0])])
    resident = backend.asarray(pixels)
    monkeypatch.setattr(DeviceArray, "get", lambda self: sizes.append(self.nbytes) or get(self))
    result = quantize(resident, backend=backend)
    assert backend.gpu.cupy.card.operations <= 60 and sum(sizes) <= 200_000
    assert np.array_equal(result.indices.get(), quantize(pixels).indices)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda pixels: np.repeat(pixels, 2, axis=1)[:, ::2],
        lambda pixels: pixels / 255,
        lambda pixels: (pixels / 255).astype(np.float16),
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: pixels.astype(np.uint16),
        list,
        np.ndarray.tolist,
        Image.fromarray,
    ],
)
def test_other_forms_of_one_image_give_the_same_result(convert):
    pixels = photo()
    pixels.flags.writeable = False
    assert np.array_equal(shown(quantize(convert(pixels), 8)), shown(quantize(pixels, 8)))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (photo(), {"n_colors": 0}, "n_colors must be a whole number from 1"),
        (photo(), {"n_colors": 2.5}, "n_colors must be a whole number"),
        (photo(), {"dither": np.nan}, "dither must be a number from 0 to 1"),
        (photo(), {"space": "lab"}, "space must be one of rgb, ycc, oklab"),
        (photo(), {"dither_method": "noise"}, "dither_method must be one of"),
        (photo(), {"palette": []}, "needs 1 to"),
        (photo(), {"palette": ["#12"]}, "'#12' is not a colour"),
        (photo(), {"palette": [(0, 0, 256)]}, "integers from 0 to 255"),
        (photo(), {"palette": ["#ffffff80"]}, "no opaque colour"),
        (logo(), {"n_colors": 1}, "needs 2 colours"),
        (photo() * 1.0, {}, "between 0 and 1, but these run from"),
        (photo() * np.nan, {}, "from nan to nan"),
        (photo().astype(int) - 300, {}, "between 0 and 255"),
        (photo().transpose(2, 0, 1), {}, r"not \(3, 48, 64\).*channel-first"),
        (photo().transpose(2, 0, 1)[None], {}, "channel-first"),
        (np.tile(photo(), 3), {}, "KMeans"),
        (photo().reshape(-1, 3), {}, r"shape \(3072, 3\) may be a list of colours"),
        (photo().astype(np.uint16) * 16, {}, "nearly black.*bit_depth=12"),
        (photo().astype(np.uint16) * 16, {"bit_depth": 10}, "between 0 and 1023"),
        (photo(), {"speed": 0}, "speed must be a whole number from 1 to 11"),
        (photo(), {"durations": 40}, "A still image has no durations"),
        ([photo()] * 2, {"durations": [40]}, "2 frames, but 1 durations"),
        ([photo()] * 2, {"durations": -1}, "A duration in milliseconds must be"),
        ([photo(), photo(9, 8)], {}, "number 2 is 8 x 9 pixels"),
        (iter([]), {}, "at least one frame"),
        (np.zeros((0, 4, 3), np.uint8), {}, r"not \(0, 4, 3\)"),
    ],
)
def test_bad_input_is_refused_with_its_cause(image, options, message):
    with pytest.raises(ValueError, match=message):
        quantize(image, **options)
