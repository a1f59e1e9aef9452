"""People's real files come out looking as they went in."""

import io
import struct
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, ImageSequence

from gpukmeans import quantize, shared_palette
from tests.color.images import (
    chunks_of,
    few_colors,
    linear_grey_profile,
    photo,
    png_bytes,
    png_of,
    rgba,
    shown,
    swapped_profile,
)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "mode", ["1", "I", "L", "LA", "P", "PA", "RGBX", "YCbCr", "HSV", "CMYK", "LAB"]
)
def test_every_mode_of_pillow(mode):
    image = Image.fromarray(few_colors(50)).convert(mode)
    assert np.array_equal(rgba(shown(quantize(image))), rgba(image.convert("RGB")))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_a_16_bit_grey_ramp_is_a_ramp(format):
    ramp = np.linspace(0, 65535, 1000).astype(np.uint16)[None]
    result = quantize(saved(Image.fromarray(ramp), format))
    assert np.abs(shown(result) - ramp[..., None] / 257).max() <= 0.5


@pytest.mark.parametrize(
    ("depth", "color_type", "row", "key", "expected"),
    [
        (2, 0, bytes([0b10010000]), [2], 85),
        (4, 0, bytes([0xF1]), [15], 17),
        (16, 0, struct.pack(">2H", 0x5234, 0x5235), [0x5234], 0x52),
        (16, 2, struct.pack(">6H", *[0x5234] * 5, 0x5235), [0x5234] * 3, 0x52),
    ],
)
def test_a_transparent_colour_is_matched_at_the_files_depth(depth, color_type, row, key, expected):
    file = png_bytes(2, 1, depth, color_type, [row], tRNS=struct.pack(f">{len(key)}H", *key))
    first, second = shown(quantize(file))[0].tolist()
    assert first[3] == 0 and second == [expected] * 3 + [255]


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(orientation, format):
    image = Image.fromarray(few_colors(50))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    result = quantize(saved(image, format, exif=image.getexif(), lossless=True))
    assert np.array_equal(shown(result), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("format", ["png", "gif", "webp"])
def test_private_metadata_is_left_behind(format):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "SECRET"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSAreaInformation: b"SECRET"}
    file = saved(Image.fromarray(photo()), "JPEG", exif=exif, comment="SECRET", xmp=b"SECRET")
    assert file.count(b"SECRET") == 4
    result = quantize(file)
    assert b"SECRET" not in result.to_bytes(format) + saved(result.to_pil())


def test_a_profile_is_kept_where_the_format_can_and_applied_elsewhere():
    pixels, profile = few_colors(50), swapped_profile()
    file = saved(Image.fromarray(pixels), icc_profile=profile, dpi=(300, 150))
    result = quantize(file)
    for kept in (result.to_bytes(), result.to_bytes("webp"), saved(result.to_pil())):
        image = Image.open(io.BytesIO(kept))
        assert image.info["icc_profile"] == profile
        assert np.array_equal(image.convert("RGB"), pixels)
    assert Image.open(io.BytesIO(result.to_bytes())).info["dpi"] == pytest.approx((300, 150), 0.01)

    given = quantize(file, palette=pixels.reshape(-1, 3)[:200, ::-1])
    for applied in (result.to_bytes("gif"), result.to_bytes(strip=True), given.to_bytes()):
        image = Image.open(io.BytesIO(applied))
        assert "icc_profile" not in image.info
        assert np.abs(image.convert("RGB") - pixels[..., ::-1].astype(int)).max() <= 1
    assert np.allclose(result.colors()[0]["rgb"], result.palette[0, ::-1], atol=1)


def test_a_grey_profile_is_applied_and_alpha_kept():
    image = Image.new("LA", (2, 2), (128, 77))
    result = quantize(saved(image, icc_profile=linear_grey_profile()))
    assert np.allclose(result.palette, [[188, 188, 188, 77]], atol=1)
    assert b"iCCP" not in result.to_bytes()


def test_gamma_is_kept_or_applied():
    result = quantize(png_bytes(1, 1, 8, 0, [b"\x80"], gAMA=struct.pack(">I", 100000)))
    assert Image.open(io.BytesIO(result.to_bytes())).info["gamma"] == 1
    stripped = Image.open(io.BytesIO(result.to_bytes(strip=True)))
    assert not stripped.info and stripped.convert("L").getpixel((0, 0)) == 186


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("kind", ["grey TIFF", "grey PNG", "colour PNG"])
def test_a_cameras_levels_in_16_bits_need_their_depth(kind, bits):
    ramp = np.linspace(0, 2**bits - 1, 256).round().astype(np.uint16)
    if kind == "colour PNG":
        file = png_bytes(256, 1, 16, 2, [ramp.repeat(3).astype(">u2").tobytes()])
    else:
        file = saved(Image.fromarray(ramp[None]), kind.split()[1])
    with pytest.raises(ValueError, match=f"--bit-depth {bits}"):
        quantize(file)
    assert np.array_equal(shown(quantize(file, bit_depth=bits))[0, :, 1], np.arange(256))
    assert shown(quantize(file, bit_depth=16)).max() == 2 ** (bits - 8)


P3_CHROMATICITY = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


@pytest.mark.parametrize("chunk", [{"cICP": bytes([12, 13, 0, 1])}, {"cHRM": P3_CHROMATICITY}])
def test_display_p3_is_kept_or_converted(chunk):
    file = png_bytes(1, 1, 8, 2, [bytes([234, 51, 35])], **chunk)  # sRGB's red
    for image in (file, Image.open(io.BytesIO(file))):
        result = quantize(image)
        assert chunk.items() <= chunks_of(result.to_bytes()).items()
    for data in (result.to_bytes("gif"), result.to_bytes("webp"), result.to_bytes(strip=True)):
        assert np.allclose(Image.open(io.BytesIO(data)).convert("RGB"), [255, 0, 0], atol=2)


def test_hdr_is_kept_or_refused_by_name():
    chunks = {"cICP": bytes([9, 16, 0, 1]), "cLLI": struct.pack(">2I", 10**7, 10**6)}
    result = quantize(png_bytes(1, 1, 8, 2, [b"abc"], **chunks))
    assert chunks.items() <= chunks_of(result.to_bytes()).items()
    with pytest.raises(ValueError, match=r"HDR \(PQ\), cannot be converted"):
        result.to_bytes("webp")


def test_frames_in_any_form_give_one_animation(tmp_path):
    frames = np.stack([rgba(few_colors(9, seed=seed)) for seed in range(3)])
    frames[2, :5] = 0
    images = [Image.fromarray(frame[..., : 3 + number // 2]) for number, frame in enumerate(frames)]
    images[0].save(tmp_path / "0.png")
    apng = saved(images[0].convert("RGBA"), save_all=True, append_images=images[1:])
    forms = [
        *(list(frames), iter(frames), images, [tmp_path / "0.png", *map(saved, images[1:])]),
        ImageSequence.Iterator(Image.open(io.BytesIO(apng))),
    ]
    for form in forms:
        result = quantize(form, durations=[20, 30, 40], plays=2)
        assert np.array_equal(shown(result), frames) and result.timing == ((20, 30, 40), 2)


def test_a_gifs_missing_durations_are_those_that_browsers_play():
    first, *rest = (Image.new("L", (2, 2), level) for level in range(3))
    file = saved(first, "GIF", save_all=True, append_images=rest, duration=[0, 10, 20])
    assert quantize(file).timing.durations == (100, 100, 20)


def test_a_cmyk_jpeg():
    result = quantize(saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"))
    assert np.allclose(result.palette, [[0, 255, 255]], atol=2)


def test_a_phones_second_picture_is_not_an_animation():
    first, second = (Image.fromarray(photo(seed=seed)) for seed in (1, 2))
    file = saved(first, "MPO", save_all=True, append_images=[second])
    assert quantize(file).indices.shape == (48, 64)


def test_an_apngs_cover_is_not_a_frame_and_the_callers_image_keeps_its_place():
    cover, *frames = (Image.new("RGB", (4, 4), (level,) * 3) for level in (0, 100, 200))
    file = saved(cover, save_all=True, append_images=frames, default_image=True)
    image = Image.open(io.BytesIO(file))
    assert shown(quantize(image))[:, 0, 0, 0].tolist() == [100, 200] and image.tell() == 0


def apng(color_type, frames, height=1, **chunks):
    """Two pixels wide. A frame is its pixels' bytes, its width, its disposal and its blending."""
    parts = [("IHDR", struct.pack(">2I2B3x", 2, height, 8, color_type)), *chunks.items()]
    parts.append(("acTL", struct.pack(">2I", len(frames), 0)))
    for number, (row, width, *operations) in enumerate(frames):
        control = max(2 * number - 1, 0), width, height, 0, 0, 1, 10, *operations
        parts.append(("fcTL", struct.pack(">5I2H2B", *control)))
        data = zlib.compress(bytes([0, *row]))
        parts.append(("fdAT", struct.pack(">I", 2 * number) + data) if number else ("IDAT", data))
    return png_of([*parts, ("IEND", b"")])


RED, VEIL, MIXED, CLEAR = [255, 0, 0, 255], [0, 0, 255, 128], [127, 0, 128, 255], [0, 0, 0, 0]
INDEXED = {"PLTE": bytes(RED[:3] + VEIL[:3]), "tRNS": bytes([255, 128])}


@pytest.mark.parametrize(
    ("file", "last_frame"),
    [
        (apng(6, [(RED + CLEAR, 2, 0, 0), (VEIL * 2, 2, 0, 1)]), [MIXED, VEIL]),
        (apng(6, [(RED * 2, 2, 0, 0), (VEIL, 1, 0, 0)]), [VEIL, RED]),
        (apng(6, [(RED * 2, 2, 0, 0), (VEIL * 2, 2, 2, 1), (VEIL, 1, 0, 1)]), [MIXED, RED]),
        (apng(3, [([0, 0], 2, 0, 0), ([1], 1, 0, 1)], **INDEXED), [MIXED, RED]),
        (apng(3, [([0, 0], 2, 1, 0), ([0], 1, 0, 0)], **INDEXED), [RED, CLEAR]),
        (apng(2, [(RED[:3] * 2, 2, 1, 0), (RED[:3], 1, 0, 0)]), [RED, CLEAR]),
    ],
    ids=["over", "source", "previous", "indexed over", "indexed cleared", "RGB cleared"],
)
def test_an_apngs_frames_are_blended_and_disposed_of_as_the_standard_says(file, last_frame):
    for image in (file, Image.open(io.BytesIO(file))):
        assert shown(quantize(image))[-1, 0].tolist() == last_frame


def test_a_png_with_a_flipped_bit_is_refused():
    file = saved(Image.fromarray(photo()))
    for at in range(len(file) - 150, len(file) - 12):
        with pytest.raises(ValueError, match="damaged"):
            quantize(file[:at] + bytes([file[at] ^ 4]) + file[at + 1 :])


@pytest.mark.parametrize(
    ("height", "interlace", "rows"),
    [
        (3, 0, [b"ab", b"cd", b"ef"]),
        (3, 0, [b"ab", b"\0\0", b"\0\0"]),
        (3, 1, [b"a", b"e", b"b", b"f", b"cd"]),
        (1, 1, [b"a", b"b"]),
    ],
)
def test_a_png_that_lacks_one_row_is_refused(height, interlace, rows):
    assert quantize(png_bytes(2, height, 8, 0, rows, interlace)).indices.shape == (height, 2)
    with pytest.raises(ValueError, match="last rows are missing"):
        quantize(png_bytes(2, height, 8, 0, rows[:-1], interlace))


@pytest.mark.parametrize("short", range(3))
def test_an_apng_with_a_frame_that_lacks_a_row_is_refused(short):
    frames = [(b"ab" if number == short else b"ab\0cd", 2, 0, 0) for number in range(3)]
    with pytest.raises(ValueError, match="last rows are missing"):
        quantize(apng(0, frames, height=2))


def test_a_gif_may_come_from_a_pipe_and_have_bytes_after_its_end():
    file = saved(Image.fromarray(photo()), "GIF")
    for image in (SimpleNamespace(read=lambda: file), bytearray(file + b"<!-- served by -->")):
        assert quantize(image).to_bytes() == quantize(file).to_bytes()


@pytest.mark.parametrize(
    "chunk", [{"eXIf": b"not a TIFF header"}, {"tEXt": b"gamma\0high"}, {"tEXt": b"dpi\0300"}]
)
def test_senseless_metadata_is_ignored(chunk):
    plain, tagged = (png_bytes(1, 1, 8, 0, [b"a"], **chunks) for chunks in ({}, chunk))
    assert quantize(tagged).to_bytes() == quantize(plain).to_bytes()


def test_a_tiff_without_a_resolution_is_given_none():
    assert b"pHYs" not in quantize(saved(Image.fromarray(photo()), "TIFF")).to_bytes()


def test_one_image_and_many_are_not_mistaken_for_each_other():
    with pytest.raises(ValueError, match="Expected an image"):
        quantize({"a.png", "b.png"})
    with pytest.raises(ValueError, match="not a single one"):
        shared_palette(photo())


def test_any_image_can_be_a_palette():
    pixels = few_colors(5)
    for palette in (pixels, saved(Image.fromarray(pixels))):
        assert np.array_equal(shown(quantize(pixels, palette=palette)), pixels)
    with pytest.raises(ValueError, match="palette must be a list"):
        quantize(pixels, palette=5)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP", "TIFF"])
def test_a_truncated_file_is_refused(format):
    file = saved(Image.fromarray(photo()), format)
    with pytest.raises(ValueError, match="damaged or truncated"):
        quantize(file[: len(file) * 2 // 3])


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_an_animation_cut_anywhere_is_refused_or_whole(format):
    first, *rest = (Image.fromarray(photo(3, 3, seed)) for seed in range(3))
    file = saved(first, format, save_all=True, append_images=rest)
    whole = shown(quantize(file))
    for length in range(len(file)):
        try:
            result = quantize(file[:length])
        except ValueError:
            continue
        assert np.array_equal(shown(result), whole), length


def test_what_cannot_be_a_picture_is_refused_by_name(monkeypatch):
    with pytest.raises(ValueError, match="Not an image"):
        quantize(b"hello")
    with pytest.raises(ValueError, match=r"past the limit of \d+ megapixels"):
        quantize(png_bytes(50_000, 50_000, 8, 0, []))
    pages = {"save_all": True, "append_images": [Image.new("L", (3, 3))]}
    with pytest.raises(ValueError, match="pages differ in size"):
        quantize(saved(Image.new("L", (2, 2)), "TIFF", **pages))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 30)
    with pytest.raises(ValueError, match="past the limit"):
        frames = [Image.new("L", (5, 5), level) for level in range(3)]
        quantize(saved(frames[0], save_all=True, append_images=frames[1:]))
