import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from gpukmeans.cli import main
from gpukmeans.color.given import read_palette
from tests.color.images import photo


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    Path("in").mkdir()
    row = (
        [(9, 9, 9, 0)] * 9 + [(0, 0, 17, 255)] + [(255, 128, 0, 255)] * 2 + [(255, 128, 0, 51)] * 5
    )
    Image.fromarray(np.array([row], np.uint8)).save("in/logo.png")
    Image.fromarray(photo()).save("in/photo.png")


def run(line, code=0, **options):
    result = CliRunner().invoke(main, ["palette", *line.split()], catch_exceptions=False, **options)
    assert result.exit_code == code, result.stderr
    return result


def test_visible_colours_come_largest_first_and_nothing_is_written():
    assert run("in/logo.png").stdout.split() == ["#ff8000", "75.0%", "#000011", "25.0%"]
    assert (
        "\x1b[48;2;255;128;0m"
        in run("-", input=Path("in/logo.png").read_bytes(), color=True).stdout
    )
    assert len(list(Path().rglob("*"))) == 3


def test_a_folder_gives_each_images_colours_and_names_the_bad_ones():
    Image.new("RGBA", (3, 3)).save("in/empty.png")
    result = run("in --json", code=1)
    logo, picture = (json.loads(line)["colors"] for line in result.stdout.splitlines())
    shares = [color["share"] for color in picture]
    assert (len(logo), len(shares)) == (2, 5) and shares == sorted(shares, reverse=True)
    assert (
        sum(shares) == pytest.approx(1) and "empty.png: The image has no visible" in result.stderr
    )


@pytest.mark.parametrize("suffix", ["json", "gpl", "css"])
def test_one_palette_for_a_folder_is_exported(suffix):
    printed = run(f"in -k 3 -o colors.{suffix}").stdout.split()[::2]
    assert np.array_equal(read_palette(f"colors.{suffix}"), read_palette(printed))
    assert len(printed) == 3 and "Use --force" in run(f"in -o colors.{suffix}", code=1).stderr
