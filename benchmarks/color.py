"""Colour quantization beside libimagequant, in process, and beside the pngquant command.

`--data` names a folder with `kodak/` and `photos/`, and optionally `screenshots/`, `icons/`
and `wallpapers/`. The other inputs ship with scikit-image. `--only` takes a group of images,
"command" or "sizes".
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import imagequant
import numpy as np
import skimage
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import structural_similarity

import gpukmeans
from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import quantize
from gpukmeans.parallel import thread_count

SETTINGS = ((16, 0.0), (64, 0.0), (256, 0.0), (256, 1.0))
SAMPLES = Path(skimage.data_dir)
OTHER_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png")
PERCEPTUAL_PIXELS = 400_000
"""SSIM and CIEDE2000 are slow, so of a larger image they see evenly spaced strips."""


class Score(NamedTuple):
    seconds: float
    psnr: float
    ssim: float
    delta_e: float


def run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        groups = dict(_inputs(options, scratch))
        _in_process({name: paths for name, paths in groups.items() if options.only in name})
        if shutil.which("pngquant") is None:
            print("\npngquant is not installed: commands and file sizes are not compared.")
            return
        if options.only in ("", "command"):
            _commands(groups, scratch, 2 if options.quick else 24)
        if options.only in ("", "sizes"):
            _sizes(groups, scratch)


def _inputs(options: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, list[Path]]]:
    if options.quick:
        yield "other photos", [SAMPLES / "chelsea.png"]
        return
    if options.data:
        yield "kodak", sorted(options.data.glob("kodak/*.png"))
        for path in sorted(options.data.glob("photos/*")):
            yield f"large: {path.stem}", [path]
        for name in ("wallpapers", "screenshots", "icons"):
            if paths := sorted(options.data.glob(f"{name}/*.png")):
                yield name, paths
    yield "other photos", [SAMPLES / name for name in OTHER_PHOTOS]
    # A camera at high ISO: about a million distinct colours.
    smooth = np.asarray(Image.open(SAMPLES / "astronaut.png").resize((3500, 3500)))
    noise = np.random.default_rng(0).integers(-6, 7, smooth.shape, dtype=np.int16)
    Image.fromarray((smooth + noise).clip(0, 255).astype(np.uint8)).save(scratch / "noisy.bmp")
    yield "noisy, 12 megapixels", [scratch / "noisy.bmp"]
    logos = ("images/penguins_logo.png", "images/transparent.png") if options.data else ()
    yield "logos", [SAMPLES / "logo.png", *(options.data / name for name in logos)]


def _in_process(groups: dict[str, list[Path]]) -> None:
    if not groups:
        return
    table = Table(
        "Pixels in memory to palette and indices. Pairs are gpukmeans / libimagequant; means over "
        "each group.",
        *("images", "colours", "dither", "ms", "speed-up", "PSNR gain, dB (least)"),
        *("SSIM", "CIEDE2000"),
    )
    verdicts = []
    for name, paths in groups.items():
        for colors, dither in SETTINGS:
            scores = np.array([_both(path, colors, dither) for path in paths])
            ours, theirs = (Score(*side) for side in scores.mean(axis=0))
            gains = scores[:, 0, 1] - scores[:, 1, 1]
            speed_up = theirs.seconds / ours.seconds
            table.add(
                *(f"{name} ({len(paths)})", colors, dither or "no"),
                f"{milliseconds(ours.seconds)} / {milliseconds(theirs.seconds)}",
                f"{speed_up:.1f}x",
                f"{gains.mean():+.2f} ({gains.min():+.2f})",
                f"{ours.ssim:.4f} / {theirs.ssim:.4f}",
                f"{ours.delta_e:.3f} / {theirs.delta_e:.3f}",
            )
            if name.startswith(("kodak", "large")):
                what = f"{name}, {colors} colours{', dithered' if dither else ''}"
                target = 4 if dither else 3 if name == "kodak" else 10
                verdicts.append((f"Speed-up, {what}", speed_up, target))
                if name == "kodak" and not dither:
                    target = 0.4 if colors == 256 else 0.25
                    verdicts.append((f"PSNR gain, {what}", gains.mean(), target))
    for each in verdicts:
        verdict(*each)


def _both(path: Path, colors: int, dither: float) -> tuple[Score, Score]:
    """Each side gets the pixels as it likes them best."""
    image = Image.open(path)
    rgba = np.asarray(image.convert("RGBA"))
    pixels = rgba if image.has_transparency_data else np.asarray(image.convert("RGB"))
    job = partial(quantize, pixels, colors, dither=dither)
    job()
    seconds, result = best_time(job)
    ours = _score(seconds, rgba, result.palette, result.indices)
    job = partial(imagequant.quantize_raw_rgba_bytes, rgba.tobytes(), *image.size, dither, colors)
    seconds, (indices, palette) = best_time(job)
    indices = np.frombuffer(indices, np.uint8).reshape(rgba.shape[:2])
    return ours, _score(seconds, rgba, np.reshape(palette, (-1, 4)).astype(np.uint8), indices)


def _score(seconds: float, rgba: np.ndarray, palette: np.ndarray, indices: np.ndarray) -> Score:
    """Of the pictures over black, above the pictures over white if they have any transparency."""
    pictures = [Image.fromarray(pixels) for pixels in (rgba, palette.take(indices, axis=0))]
    backgrounds = ("black",) if rgba[..., 3].min() == 255 else ("black", "white")
    true, shown = (
        np.concatenate([_over(picture, color) for color in backgrounds]) for picture in pictures
    )
    errors = np.maximum(true, shown) - np.minimum(true, shown)
    psnr = 10 * np.log10(255**2 / max(np.square(errors, dtype=np.uint16).mean(), 1e-9))
    strips = np.arange(len(true)) // 32 % -(-true.size // (3 * PERCEPTUAL_PIXELS)) == 0
    true, shown = true[strips], shown[strips]
    ssim = structural_similarity(true, shown, channel_axis=2)
    return Score(seconds, psnr, ssim, deltaE_ciede2000(rgb2lab(true), rgb2lab(shown)).mean())


def _over(picture: Image.Image, color: str) -> np.ndarray:
    background = Image.new("RGBA", picture.size, color)
    return np.asarray(Image.alpha_composite(background, picture.convert("RGBA")).convert("RGB"))


def _as_png(path: Path, scratch: Path) -> Path:
    copy = scratch / f"{path.stem}.png"
    if path.suffix != ".png" and not copy.exists():
        Image.open(path).save(copy, icc_profile=None)
    return path if path.suffix == ".png" else copy


def _commands(groups: dict[str, list[Path]], scratch: Path, n_files: int) -> None:
    table = Table(
        "The whole command on PNG files, 256 colours. For a folder, pngquant runs as one command, "
        "and as a process a core.",
        *("input", "dither", "gpukmeans, ms", "pngquant, ms", "speed-up"),
    )
    compileall.compile_dir(Path(gpukmeans.__file__).parent, quiet=1)  # as installing does
    small = groups.get("kodak") or groups["other photos"]
    (folder := scratch / "folder").mkdir()
    for number, path in zip(range(n_files), cycle(small)):
        shutil.copy(path, folder / f"{number}.png")
    cases = {name: _as_png(paths[0], scratch) for name, paths in groups.items() if "large" in name}
    cases |= {f"{n_files} photos": folder, "one small photo": folder / "0.png"}
    verdicts = []
    for name, path in cases.items():
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        for dither in (0, 1):
            ours = [sys.executable, "-m", "gpukmeans", "quantize", path, "-qf", "--ext", "-a.png"]
            ours += ["--dither", str(dither)]
            theirs = ["pngquant", "-f", "--ext", "-b.png", *["--nofs"] * (1 - dither)]
            seconds = best_time(partial(_together, [ours]), repeats=4, budget=5)[0]
            for n_processes in sorted({1, min(thread_count(), len(files))}):
                commands = [theirs + files[part::n_processes] for part in range(n_processes)]
                peer = best_time(partial(_together, commands))[0]
                label = name if n_processes == 1 else f"{name}, {n_processes} pngquants"
                times = map(milliseconds, (seconds, peer))
                table.add(label, dither or "no", *times, f"{peer / seconds:.2f}x")
                if name != "one small photo":
                    verdicts.append((f"Speed-up, {label}, dither {dither}", peer / seconds, 2))
            for output in folder.glob("*-?.png"):
                output.unlink()
    for each in verdicts:
        verdict(*each)


def _together(commands: list[list]) -> None:
    """Several processes get a thread each: pngquant's OpenMP threads would fight for the cores."""
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if len(commands) > 1 else {})
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    if sum(abs(process.wait()) for process in processes):
        raise RuntimeError(f"A command failed: {commands}")


def _sizes(groups: dict[str, list[Path]], scratch: Path) -> None:
    columns = (f"{colors} colours{', dithered' * bool(dither)}" for colors, dither in SETTINGS)
    table = Table("File size over pngquant's: all files (the worst).", "images", *columns)
    for name, paths in groups.items():
        cells = []
        for colors, dither in SETTINGS:
            sizes = []
            for path in map(partial(_as_png, scratch=scratch), paths):
                command = ["pngquant", "--strip", *["--nofs"] * (not dither), str(colors), "-"]
                theirs = subprocess.check_output(command, input=path.read_bytes())
                ours = quantize(path, colors, dither=dither).to_bytes(strip=True)
                sizes.append((len(ours), len(theirs)))
            ours, theirs = np.transpose(sizes)
            cells.append(f"{ours.sum() / theirs.sum():.3f} ({max(ours / theirs):.3f})")
        table.add(f"{name} ({len(paths)})", *cells)
