import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

import gpukmeans
from gpukmeans.backends.select import BACKEND_NAMES
from gpukmeans.cli import main, terminal
from tests.color.images import photo


def modules_imported_by(*args):
    command = [sys.executable, "-X", "importtime", "-m", "gpukmeans", *args]
    root = Path(gpukmeans.__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_needs_no_numpy_and_quantizing_no_scikit_learn(tmp_path):
    assert modules_imported_by("--help") & {"click", "numba", "numpy"} == {"click"}
    Image.fromarray(photo()).save(tmp_path / "a.png")
    imported = modules_imported_by("quantize", tmp_path / "a.png")
    assert imported & {"numba", "sklearn", "rich"} == {"numba"}


def test_info_gives_the_version_the_backend_and_why_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr("gpukmeans.backends.cuda.availability.unusable_reason", lambda: "Because.")
    monkeypatch.setenv("GPUKMEANS_BACKEND", "array-api")
    lines = CliRunner().invoke(main, ["info"]).stdout.splitlines()
    assert lines[0] == f"gpukmeans {gpukmeans.__version__}"
    assert lines[-2:] == ["GPU       not usable. Because.", "Backend   array-api"]


@pytest.mark.parametrize("args", [["info"], ["quantize", "a.png"]])
def test_a_wrong_backend_setting_is_one_clear_error(monkeypatch, args):
    monkeypatch.setenv("GPUKMEANS_BACKEND", "gpu")
    result = CliRunner().invoke(main, args)
    assert result.exit_code == 1 and "Error: GPUKMEANS_BACKEND must be one of" in result.stderr


def test_the_backend_option_offers_every_backend():
    option = terminal.backend_option(lambda: None).__click_params__[0]
    assert tuple(option.type.choices) == BACKEND_NAMES


def test_progress_shows_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.progress("Working", 2, quiet=False) as advance:
        advance()
    assert "1/2" in capsys.readouterr().err
