import io
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from gpukmeans import quantize
from gpukmeans.cli import main
from tests.color.images import chunks_of, few_colors, frames_of, logo, photo, png_bytes, psnr, shown


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)


def make(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo(seed=seed)).save(name)


def run(line, *more, code=0, stdin=None):
    result = CliRunner().invoke(main, ["quantize", *line.split(), *more], stdin, None, False)
    assert result.exit_code == code, result.stderr
    return result


def files(folder="."):
    return sorted(path.as_posix() for path in Path(folder).rglob("*") if path.is_file())


def expected_of(file, **options):
    return quantize(file, **{"dither": 1, "space": "ycc"} | options)


def pixels_of(file):
    return frames_of(file)[0][0, ..., :3]


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {}),
        ("-k 9 --dither 0.5 --space oklab", {"n_colors": 9, "dither": 0.5, "space": "oklab"}),
        ("--dither-method ordered", {"dither": 1, "dither_method": "ordered"}),
        ("--quality 5-20", {"quality": 20}),
        ("--nofs --space rgb -s1", {"dither": 0, "space": "rgb", "speed": 1}),
        ("--ordered --posterize 3", {"dither": 0, "posterize": 3}),
        ("--speed=11", {"dither": 0, "speed": 11}),
        ("--floyd=0.3 -Q0-20", {"dither": 0.3, "quality": 20}),
    ],
)
def test_the_command_writes_what_the_function_returns(line, options):
    make("a.png")
    assert "a.png -> a-quantized.png" in run(f"a.png {line}").stdout
    assert np.array_equal(pixels_of("a-quantized.png"), shown(expected_of("a.png", **options)))


def test_json_tells_the_truth_about_the_file():
    make("a.png")
    report = json.loads(run("a.png -k 16 --dither 1 -o new/b.webp --json").stdout)
    assert report["psnr"] == pytest.approx(psnr(pixels_of("a.png"), pixels_of("new/b.webp")))
    sizes = [Path(name).stat().st_size for name in ("a.png", "new/b.webp")]
    assert [report["input_bytes"], report["output_bytes"]] == sizes
    assert (report["status"], report["width"], len(report["palette"])) == ("written", 64, 16)


def test_nothing_is_replaced_without_force():
    make("a.png")
    before = Path("a.png").read_bytes()
    assert "a.png exists. Use --force" in run("a.png --ext .png", code=15).stderr
    assert Path("a.png").read_bytes() == before
    run("a.png --ext .png --force")
    assert Image.open("a.png").mode == "P" and files() == ["a.png"]


def test_inputs_with_one_stem_get_an_output_each():
    make("in/a.jpg", "in/a.png", "in/b.jpg")
    run("in -o out")
    assert files("out") == ["out/a.jpg.png", "out/a.png", "out/b.png"]
    for source, output in [("in/a.jpg", "out/a.jpg.png"), ("in/a.png", "out/a.png")]:
        assert np.array_equal(pixels_of(output), shown(expected_of(source)))
    for _ in range(2):
        run("in -f")
    assert len(files("in")) == 6 and "in/a.jpg-quantized.png" in files("in")


def test_even_force_does_not_let_outputs_collide():
    make("a.bmp", "a.png", "other/a.png")
    assert "also that of a.png" in run("a.png other/a.png -o out -f", code=1).stderr
    assert np.array_equal(pixels_of("out/a.png"), shown(expected_of("a.png")))
    expected = shown(expected_of("a.png"))
    assert "would replace the input a.png" in run("a.bmp a.png --ext .png -f", code=1).stderr
    assert np.array_equal(pixels_of("a.png"), expected)


def test_a_name_in_another_case_may_be_the_same_file():
    make("a.bmp", "a.PNG")
    assert "would replace the input a.PNG" in run("a.bmp a.PNG --ext .png -f", code=1).stderr


def test_an_empty_name_is_not_the_current_folder():
    make("a.png")
    assert "is empty" in run("--ext .png -f", "", code=2).stderr
    assert Image.open("a.png").mode == "RGB"


def test_a_folder_that_cannot_be_listed_is_reported(monkeypatch):
    make("in/a.png", "in/locked/b.png")

    def scandir(path, real=os.scandir):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    result = run("in -o out --json", code=1)
    assert "locked: Permission denied" in result.stderr and files("out") == ["out/a.png"]
    outputs = {json.loads(line)["output"] for line in result.stdout.splitlines()}
    assert outputs == {None, str(Path("out/a.png"))}


@pytest.mark.skipif(os.name != "posix", reason="the messages are the system's")
def test_impossible_paths_are_named():
    make("a.png")
    long = "x" * 300 + ".png"
    assert "name too long" in run(f"{long} a.png -o out", code=1).stderr
    assert "name too long" in run(f"a.png -o {long}", code=1).stderr
    assert "Not a directory: a.png/b.png" in run("a.png -o a.png/b.png", code=1).stderr
    assert files() == ["a.png", "out/a.png"]


def test_a_folder_is_mirrored_and_a_second_run_leaves_its_outputs_alone():
    make("in/a.JPG", "in/deep/a.png", "in/.hidden/b.png")
    Path("in/notes.txt").touch()
    for _ in range(2):
        run("in -o in/out -f --ext .gif")
    assert files("in/out") == ["in/out/a.gif", "in/out/deep/a.gif"]
    for _ in range(2):
        run("in/deep -f --compare")
    assert [Path(name).stem for name in files("in/deep")] == [
        *("a-quantized-compare", "a-quantized", "a")
    ]


def test_bad_files_are_named_and_the_rest_go_on():
    make("good.png")
    Path("cut.png").write_bytes(Path("good.png").read_bytes()[:2000])
    Path("huge.png").write_bytes(png_bytes(20_000, 20_000, 8, 0, []))
    Path("text.png").write_text("hello")
    Path("empty").mkdir()
    errors = run("cut.png huge.png text.png gone.png empty good.png -o out", code=1).stderr
    assert files("out") == ["out/good.png"]
    for message in [
        "cut.png: The image is damaged or truncated",
        "huge.png: The image is past the limit of 300 megapixels",
        "text.png: Not an image",
        "gone.png: No such file",
        "empty: The folder holds no images",
    ]:
        assert message in errors


def test_the_pixel_limit_lets_200_megapixels_reach_the_decoder():
    Path("a.png").write_bytes(png_bytes(20_000, 10_000, 1, 0, [b""])[:-20])
    assert "truncated" in run("a.png", code=1).stderr


def test_a_pipe_carries_only_the_image():
    make("a.png")
    result = run("- -k 8 --json", stdin=Path("a.png").read_bytes())
    assert result.stdout_bytes == expected_of("a.png", n_colors=8).to_bytes()
    assert json.loads(result.stderr)["colors"] == 8
    assert run("a.png -k 8 -o /dev/stdout").stdout_bytes == result.stdout_bytes
    assert Image.open(io.BytesIO(run("a.png -o - --ext .gif").stdout_bytes)).format == "GIF"


def test_too_low_a_quality_skips_the_file_and_passes_a_pipe_through():
    make("a.png")
    assert "is below 90" in run("a.png -k 4 --quality 90-100", code=99).stderr
    assert run("a.png -k 4 -Q 90- -o -", code=99).stdout_bytes == Path("a.png").read_bytes()
    assert files() == ["a.png"]


def test_skip_if_larger():
    make("a.png")
    quantize(few_colors(4)).save("tight.png")
    assert "worth writing" in run("a.png tight.png --skip-if-larger -o out", code=98).stderr
    assert files("out") == ["out/a.png"]
    # Smaller, but by less than it loses.
    report = json.loads(run("out/a.png -k 128 --skip-if-larger --json", code=98).stdout)
    assert report["output_bytes"] < report["input_bytes"]


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("--force --ext .png 64 a.png", "a.png"),
        ("--floyd 64 --ext -fs8.png -- a.png", "a-fs8.png"),
        ("64 a.png -o 64/a.png", "64/a.png"),
        ("-fv --output a.tmp --strip 64 a.png", "a.tmp"),
        ("--ext=_small --no-force --transbug 64 a.png", "a_small"),
        ("--quality=0-100 --speed=3 --output=b.png --skip-if-larger --force 64 -- a.png", "b.png"),
        ("64 --output out upload", "out"),
    ],
)
def test_pngquants_command_lines(line, output):
    make("a.png", "64/b.png")
    Path("upload").write_bytes(Path("a.png").read_bytes())
    run(line)
    with Image.open(output) as image:
        assert (image.format, len(image.getcolors())) == ("PNG", 64)


@pytest.mark.parametrize(
    "line", ["- --speed 4 --strip --quality 0-80 --floyd=1 --posterize 0", "16"]
)
def test_pngquants_pipes_say_nothing_unless_asked(line):
    make("a.png")
    quiet, verbose = (run(line, *more, stdin=Path("a.png").read_bytes()) for more in ([], ["-v"]))
    assert quiet.stdout_bytes == verbose.stdout_bytes and quiet.stdout_bytes[1:4] == b"PNG"
    assert not quiet.stderr and "colours" in verbose.stderr


def test_folders_named_by_numbers_are_inputs():
    make("16/a.png", "32/b.png")
    run("16 32 -o out")
    assert files("out") == ["out/a.png", "out/b.png"]


def test_transbug_puts_the_invisible_entry_last():
    Image.fromarray(logo()).save("a.png")
    first, last = (run(f"a.png -o - {flag}").stdout_bytes for flag in ("", "--transbug"))
    assert chunks_of(last)["tRNS"].index(0) == 255
    assert np.array_equal(*(frames_of(io.BytesIO(data))[0] for data in (first, last)))


@pytest.mark.parametrize("is_glow", [False, True])
def test_a_sky_or_a_glow_gets_no_bands_by_default(is_glow):
    y, x = np.mgrid[:160, :320]
    sky = np.dstack([60 + y + x // 8, 90 + x // 3, 230 - y // 2]).astype(np.uint8)
    if is_glow:
        sky[..., 0] = 255 - 1.4 * np.hypot(x - 160, y - 80)
    Image.fromarray(sky).save("a.png")
    errors = []
    for flag in "", "--nofs":
        error = pixels_of(io.BytesIO(run(f"a.png -o - {flag}").stdout_bytes)) - sky.astype(float)
        errors.append(error.reshape(40, 4, 80, 4, 3).mean(axis=(1, 3)).std())
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("output", ["out.gif", "out.apng", "out.webp"])
@pytest.mark.parametrize("inputs", ["in", "in/f1.png in/f10.png in/f2.png"])
def test_frames_become_an_animation_in_the_order_of_their_numbers(inputs, output):
    make(*(names := ["in/f1.png", "in/f2.png", "in/f10.png"]))
    for _ in range(2):
        run(f"{inputs} --fps 25 --plays 2 -f -o in/{output}")
    found, durations = frames_of(f"in/{output}")
    expected = expected_of(names)
    assert np.array_equal(found[..., :3], shown(expected)) and durations == [40] * 3
    assert quantize(f"in/{output}").timing.plays == 2


def test_a_bad_frame_is_named_and_no_frame_is_replaced():
    make("a.png", "b.png")
    Path("c.png").write_text("hello")
    assert "c.png: Not an image" in run("a.png c.png --fps 5 -o d.gif", code=1).stderr
    assert "one of its frames" in run("a.png b.png --fps 5 -f -o b.png", code=1).stderr
    assert files() == ["a.png", "b.png", "c.png"]


@pytest.mark.parametrize("output", ["out.gif", "out.apng", "out.webp"])
def test_memory_does_not_grow_with_the_frames(monkeypatch, output):
    monkeypatch.setattr("gpukmeans.color.picture._STACK_PIXELS", 1)
    Image.fromarray(photo(200, 300) // 64 * 64).save("a.bmp")
    peaks = []
    for n_frames in 2, 20, 68:
        tracemalloc.start()
        run(f"{'a.bmp ' * n_frames} -k 4 --fps 10 -f -o {output}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 48 * 200 * 300 / 2


def test_an_animated_gif_stays_a_gif():
    quantize([photo(), photo(seed=1)]).save("moving.gif")
    make("still.gif")
    for _ in range(2):
        run(". -f -k 8")
    assert files() == ["moving-quantized.gif", "moving.gif", "still-quantized.png", "still.gif"]
    assert run("-", stdin=Path("moving.gif").read_bytes()).stdout_bytes[:3] == b"GIF"


def test_strip_drops_the_resolution():
    Image.fromarray(photo()).save("a.png", dpi=(300, 300))
    run("a.png -o kept.png")
    run("a.png -o bare.png --strip")
    assert "dpi" in Image.open("kept.png").info and not Image.open("bare.png").info


def test_one_palette_for_many_files_is_saved_and_used_again():
    make("a.png", "b.png")
    Path("bad.png").touch()
    run("a.png bad.png b.png -k 10 --shared-palette --save-palette p.json -o one", code=1)
    both = np.vstack([pixels_of("one/a.png"), pixels_of("one/b.png")]).reshape(-1, 3)
    entries = json.loads(Path("p.json").read_text())["colors"]
    shares = [np.all(both == entry["rgb"], axis=1).mean() for entry in entries]
    assert len(entries) == 10 and [entry["share"] for entry in entries] == pytest.approx(shares)
    assert sum(shares) == pytest.approx(1)
    run("b.png --palette p.json -o again.png")
    assert Path("again.png").read_bytes() == Path("one/b.png").read_bytes()


def test_compare_shows_before_after_and_the_palette():
    Image.fromarray(photo(40, 400)).save("a.png")
    run("a.png -k 5 -o b.png --compare")
    sheet = pixels_of("b-compare.png")
    for name in ("a.png", "b.png"):
        assert all(row.tobytes() in sheet.tobytes() for row in pixels_of(name))
    swatches = {tuple(color) for color in sheet[-20]} - {(255, 255, 255)}
    assert swatches == {tuple(color) for color in pixels_of("b.png").reshape(-1, 3)}


@pytest.mark.skipif(os.name != "posix", reason="needs any character in a file name")
def test_a_file_name_cannot_steer_the_terminal():
    make(name := "a\x1b]0;x\x07\n.png")
    assert run("", name).stdout.startswith(r"a\x1b]0;x\x07\n.png -> ")
    assert json.loads(run("--json -f", name).stdout)["input"] == name


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.png -o b.jpg", "A .jpg file cannot hold the result"),
        ("a.png a.png -o b.png", "-o must be a folder"),
        ("a.png --quality 80-20", "expected MIN-MAX"),
        ("a.png --ext /b.png", "--ext is the end of a file name"),
        ("a.png -o b.png --ext .gif", "--ext and -o FILE exclude"),
        ("a.png -", "Standard input must be the only INPUT"),
        ("a.png --palette a.png -k 4", "exclude each other"),
        ("a.png b.png --save-palette p.css", "--save-palette needs one input"),
        ("a.png --save-palette p.txt", "A .txt file cannot hold"),
        ("-f --ext .png a.png 64", "'64' is neither a file nor a folder"),
        ("-f --ext .png --floyd 0.5 a.png", "'0.5' is neither"),
        ("-f --ext .png 300 a.png", "COLORS must be from 1 to 256"),
        ("a.png --fps 10", "--fps needs"),
        ("a.png --plays 1", "--plays needs --fps"),
        ("a.png --output=", "is empty"),
        ("a.png -o - --compare", "--compare needs an output file"),
    ],
)
def test_wrong_options_stop_before_any_work(line, message):
    make("a.png")
    assert message in run(line, code=2).stderr and files() == ["a.png"]


def test_files_that_grew_are_counted():
    make("a.jpg", "b.bmp")
    assert "1 file grew" in run("a.jpg b.bmp").stderr
    assert "grew" not in run("b.bmp -f").stderr + run("a.jpg -f -q").stderr
