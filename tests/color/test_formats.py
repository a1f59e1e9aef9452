"""Written files, as Pillow and the standard library read them."""

import io
import json
import zlib

import numpy as np
import pytest
from PIL import Image

from gpukmeans import quantize
from gpukmeans.color.formats import png
from gpukmeans.color.given import read_palette
from tests.color.images import chunks_of, few_colors, frames_of, logo, mse, photo, rgba, shown


@pytest.mark.parametrize(("count", "depth"), [(1, 1), (2, 1), (3, 2), (5, 4), (16, 4), (17, 8)])
def test_png_has_the_smallest_depth(count, depth):
    pixels = few_colors(count)
    data = quantize(pixels).to_bytes()
    assert (data[24], data[25]) == (depth, 3) and b"tRNS" not in data
    assert np.array_equal(Image.open(io.BytesIO(data)).convert("RGB"), pixels)


def test_pieces_compressed_apart_make_one_stream_that_is_barely_larger(monkeypatch):
    result = quantize(np.tile(photo(), (8, 1, 1)))
    whole = result.to_bytes()
    monkeypatch.setattr(png, "_PIECE", 5000)
    monkeypatch.setattr(png, "_LONG_MATCHES", 1)
    pieces = result.to_bytes()
    assert np.array_equal(Image.open(io.BytesIO(pieces)), result.indices)
    assert len(whole) < len(pieces) < 1.15 * len(whole)


def test_a_grey_picture_is_stored_as_differences():
    result = quantize(Image.fromarray(photo(200, 300) // 2 * 2).convert("L").resize((900, 600)))
    data = result.to_bytes()
    assert np.array_equal(Image.open(io.BytesIO(data)), result.indices)
    assert len(data) < 0.85 * len(zlib.compress(result.indices.tobytes(), 9))


def test_png_lists_alpha_only_for_entries_that_have_it():
    result = quantize(logo(), 64)
    alphas = result.palette[:, 3]
    assert chunks_of(result.to_bytes())["tRNS"] == alphas[alphas < 255].tobytes()


@pytest.mark.parametrize(
    ("name", "pixels", "k"),
    [
        ("a.png", logo(), 40),
        ("a.GIF", photo(), 256),
        ("a.gif", logo(), 2),
        ("a.webp", logo(), 40),
        ("a.webp", photo(), 600),
    ],
)
def test_a_saved_file_holds_the_result(tmp_path, name, pixels, k):
    result = quantize(pixels, k)
    result.save(tmp_path / name)
    assert np.array_equal(frames_of(tmp_path / name)[0][0], rgba(shown(result)))
    assert np.array_equal(result.to_pil().convert("RGBA"), rgba(shown(result)))


def moving_square(alpha):
    """Its second and third frames are the same."""
    frames = np.stack([rgba(few_colors(9))] * 4)
    frames[..., 3] = alpha
    for frame, left in zip(frames, (2, 10, 10, 20), strict=True):
        frame[5:12, left : left + 6] = (250, 10, 10, 255)
    return frames


@pytest.mark.parametrize("format", ["png", "gif"])
@pytest.mark.parametrize(
    "frames",
    [
        moving_square(255),
        moving_square(0),
        np.maximum.accumulate(moving_square(0)),
        np.maximum.accumulate(moving_square(0))[[0, 1, 3, 1]],
        np.stack([few_colors(4, seed=seed) for seed in (0, 0, 1, 1)]),
    ],
    ids=["opaque", "pixels vanish", "pixels appear", "both", "no spare index"],
)
def test_every_frame_is_written_even_a_repeated_one(format, frames):
    found, durations = frames_of(io.BytesIO(quantize(frames).to_bytes(format)))
    assert durations == [100] * 4 and mse(found, frames) == 0


@pytest.mark.parametrize("target", ["png", "gif", "webp"])
@pytest.mark.parametrize(
    ("source", "loop", "plays"), [("PNG", 3, 3), ("GIF", 2, 3), ("GIF", None, 1), ("WEBP", 0, 0)]
)
def test_timing_survives_any_conversion(source, loop, plays, target):
    frames = moving_square(255)[[0, 1, 3]]
    first, *rest = (Image.fromarray(frame[..., :3]) for frame in frames)
    options = {"save_all": True, "append_images": rest, "duration": [30, 500, 70], "lossless": True}
    first.save(file := io.BytesIO(), source, **options, **({} if loop is None else {"loop": loop}))
    data = quantize(file.getvalue()).to_bytes(target)
    found, durations = frames_of(io.BytesIO(data))
    assert durations == [30, 500, 70] and np.array_equal(found, frames)
    expected = {3: 2, 1: None, 0: 0}[plays] if target == "gif" else plays
    assert Image.open(io.BytesIO(data)).info.get("loop") == expected


@pytest.mark.parametrize(
    ("name", "pixels", "k", "message"),
    [
        ("a.jpg", photo(), 8, r"A \.jpg file cannot hold the result"),
        ("a.gif", logo(), 16, "GIF cannot hold partly transparent"),
        ("a.png", photo(), 257, "PNG holds at most 256"),
        ("a.webp", np.zeros((1, 16384), np.uint8), 2, "WebP holds at most 16,383 pixels"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused(tmp_path, name, pixels, k, message):
    with pytest.raises(ValueError, match=message):
        quantize(pixels, k).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("format", "fps", "shortest"), [("gif", 60, 20), ("webp", 120, 11)])
@pytest.mark.parametrize("n_frames", [30, 31, 32])
def test_a_fast_animation_plays_in_the_same_total_time(format, fps, shortest, n_frames):
    frames = [np.full((8, 8), 7 * number, np.uint8) for number in range(n_frames)]
    found, durations = frames_of(
        io.BytesIO(quantize(frames, durations=1000 / fps).to_bytes(format))
    )
    assert min(durations) >= shortest and abs(sum(durations) - 1000 * n_frames / fps) <= 5
    starts = np.cumsum(durations) - durations
    assert np.abs(found[:, 0, 0, 0] / 7 * 1000 / fps - starts).max() <= 40
    assert found[-1, 0, 0, 0] == frames[-1][0, 0] and len(found) >= n_frames // 2 - 1


def test_the_most_loops_of_a_gif_fit_a_webp():
    gif = quantize(moving_square(255), plays=65536).to_bytes("gif")
    assert Image.open(io.BytesIO(quantize(gif).to_bytes("webp"))).info["loop"] == 65535


def test_palette_files_hold_each_colour_and_its_share(tmp_path):
    result = quantize(np.array([[(255, 128, 0)] * 3 + [(0, 0, 17)]], np.uint8))
    for suffix in ("json", "css", "gpl"):
        result.save_palette(tmp_path / f"a.{suffix}")
    assert json.loads((tmp_path / "a.json").read_text())["colors"] == [
        {"hex": "#000011", "rgb": [0, 0, 17], "alpha": 255, "share": 0.25},
        {"hex": "#ff8000", "rgb": [255, 128, 0], "alpha": 255, "share": 0.75},
    ]
    assert "  --color-1: #ff8000; /* 75.00% */\n" in (tmp_path / "a.css").read_text()
    header, *_, first, second = (tmp_path / "a.gpl").read_text().splitlines()
    assert (header, first) == ("GIMP Palette", "  0   0  17\t#000011 25.00%")
    assert second == "255 128   0\t#ff8000 75.00%"


@pytest.mark.parametrize("suffix", ["json", "css", "gpl"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_palette_reads_back_as_windows_saves_it(tmp_path, suffix, encoding):
    result, path = quantize(logo(), 20), tmp_path / f"a.{suffix}"
    result.save_palette(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert np.array_equal(read_palette(path), result.palette)


def test_a_style_sheet_gives_the_colours_among_its_properties(tmp_path):
    text = "a { --x: Red !important; /* --y: #111; */ --gap: calc(1px + 2em); --z: rgb(1, 2, 3) }"
    (tmp_path / "a.css").write_text(text)
    assert read_palette(tmp_path / "a.css").tolist() == [[255, 0, 0, 255], [1, 2, 3, 255]]


def test_an_image_gives_its_colours_as_a_palette():
    swatches = Image.fromarray(np.array([[(9, 9, 9), (1, 2, 3), (9, 9, 9)]], np.uint8))
    assert read_palette(swatches).tolist() == [[9, 9, 9, 255], [1, 2, 3, 255]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.gpl", "GIMP Palette\n1 2 3\n4 5 red\n", "Line 3 does not start with 3 numbers"),
        ("a.json", '["rgba(0, 0, 0, 1)"]', "as '#rrggbbaa'"),
        ("a.json", '["red",]', "not valid JSON"),
        ("a.json", '{"palette": 1}', "a list of colours"),
        ("a.css", ":root { --a: #123; --b: oklch(0.5 0.1 20); }", r"'oklch.*' is not a colour"),
    ],
)
def test_a_bad_palette_file_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_palette(tmp_path / name)
