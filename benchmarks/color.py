"""Colour quantization beside libimagequant, the pngquant command and ffmpeg.

docs/performance.md lists the folders of `--data`. Without them, scikit-image's samples stand in.
`--only` takes "function", "sizes", "command" or "animation".
"""

import argparse
import compileall
import io
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import imagequant
import numpy as np
import skimage
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab
from ssimulacra2 import compute_ssimulacra2

import gpukmeans
from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import quantize
from gpukmeans.parallel import thread_count

GROUPS = ("kodak", "wallpapers", "charts", "screenshots", "sprites", "icons")
COMMAND = [sys.executable, "-m", "gpukmeans", "quantize", "-qf"]
GIF_FILTER = "split[a][b];[a]palettegen[p];[b][p]paletteuse"


def run(options: argparse.Namespace) -> None:
    data = None if options.quick else options.data
    groups = {name: sorted(data.glob(f"{name}/*.png")) for name in GROUPS if data}
    groups = {name: paths for name, paths in groups.items() if paths}
    groups = groups or {"samples": [Path(skimage.data_dir, "chelsea.png")]}
    large = sorted(data.glob("photos/*")) if data else []
    compileall.compile_dir(Path(gpukmeans.__file__).parent, quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, peer, section in (
            ("function", None, partial(_function, groups | {path.stem: [path] for path in large})),
            ("sizes", "pngquant", partial(_sizes, groups)),
            ("command", "pngquant", partial(_commands, groups, large, scratch, options.quick)),
            ("animation", "ffmpeg", partial(_animations, data, scratch)),
        ):
            if options.only in name and peer and not shutil.which(peer):
                print(f"\n{peer} is not installed, so '{name}' is left out.")
            elif options.only in name:
                section()


def _pixels(file: Path | bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
    pixels = np.asarray(image.convert("RGBA"))
    return pixels if pixels[..., 3].min() < 255 else pixels[..., :3].copy()


def _over(pixels: np.ndarray, grey: int) -> np.ndarray:
    layer = Image.fromarray(pixels).convert("RGBA")
    background = Image.new("RGBA", layer.size, (grey, grey, grey))
    return np.asarray(Image.alpha_composite(background, layer).convert("RGB"))


def _ssimulacra2(true: np.ndarray, shown: np.ndarray) -> float:
    """With alpha, the worse over a dark and a light grey, as the metric's authors do it."""

    def file(pixels: np.ndarray, grey: int) -> io.BytesIO:
        Image.fromarray(_over(pixels, grey)).save(written := io.BytesIO(), "BMP")
        return written

    greys = (26, 230)[: true.shape[2] - 2]
    return min(compute_ssimulacra2(file(true, grey), file(shown, grey)) for grey in greys)


def _function(groups: dict[str, list[Path]]) -> None:
    table = Table(
        "Pixels in memory to palette and indices, without dithering. Pairs are gpukmeans / "
        "libimagequant; means over each group.",
        *("images", "colours", "ms", "speed-up", "PSNR gain, dB (least)", "CIEDE2000"),
    )
    for name, paths in groups.items():
        for colors in (16, 256):
            scores = np.array([_both(_pixels(path), colors) for path in paths])
            (seconds, _, delta), (peer_seconds, _, peer_delta) = scores.mean(axis=0)
            gains = scores[:, 0, 1] - scores[:, 1, 1]
            table.add(
                *(f"{name} ({len(paths)})", colors),
                f"{milliseconds(seconds)} / {milliseconds(peer_seconds)}",
                f"{peer_seconds / seconds:.1f}x",
                f"{gains.mean():+.2f} ({gains.min():+.2f})",
                f"{delta:.3f} / {peer_delta:.3f}",
            )


def _both(pixels: np.ndarray, colors: int) -> list[tuple[float, float, float]]:
    """Seconds, PSNR and CIEDE2000 for each side. Each gets the pixels as it likes them best."""
    result = quantize(pixels, colors)
    seconds = min(timeit.repeat(partial(quantize, pixels, colors), number=1, repeat=3))
    image = Image.fromarray(pixels).convert("RGBA")
    job = partial(imagequant.quantize_raw_rgba_bytes, image.tobytes(), *image.size, 0, colors)
    results = []
    peer_seconds = min(timeit.repeat(lambda: results.append(job()), number=1, repeat=2))
    indices, palette = results[0]
    indices = np.frombuffer(indices, np.uint8).reshape(pixels.shape[:2])
    found = []
    for time, shown in (
        (seconds, result.palette.take(result.indices, axis=0)),
        (peer_seconds, np.array(palette, np.uint8).reshape(-1, 4).take(indices, axis=0)),
    ):
        step = 1 + pixels.size // 10**7  # a sample of a large image
        true, shown = (
            np.vstack([_over(each[::step, ::step], grey) for grey in (0, 255)])
            for each in (pixels, shown)
        )
        error = np.mean(np.square(true - shown.astype(np.float32)))
        delta = deltaE_ciede2000(*(rgb2lab(each[::5, ::5]) for each in (true, shown))).mean()
        found.append((time, 10 * np.log10(255**2 / max(error, 1e-9)), delta))
    return found


def _sizes(groups: dict[str, list[Path]]) -> None:
    table = Table(
        "Bytes over pngquant's, as geometric means, with each command's defaults and --strip. For "
        "an equal score, gpukmeans gets fewer colours, and its size is interpolated.",
        *("images", "size (worst)", "SSIMULACRA 2 gain (least)", "size at an equal score"),
        "and with --speed 1",
    )
    ratios = {}
    for name, paths in groups.items():
        found = np.array([_against_pngquant(path) for path in paths])
        size, equal, slowly = np.exp(np.log(found[:, :3]).mean(axis=0))
        gains, ratios[name] = found[:, 3], equal
        table.add(
            *(f"{name} ({len(paths)})", f"{size:.2f} ({found[:, 0].max():.2f})"),
            *(f"{gains.mean():+.1f} ({gains.min():+.1f})", f"{equal:.2f}", f"{slowly:.2f}"),
        )
    for name, ratio in ratios.items():
        verdict(f"Percent saved at an equal score, {name}", 100 * (1 - ratio), 10)


def _against_pngquant(path: Path) -> tuple[float, ...]:
    true = _pixels(path)
    theirs = subprocess.check_output(["pngquant", "--strip", "-"], input=path.read_bytes())
    target = _ssimulacra2(true, _pixels(theirs))
    curve = []
    for colors in (256, 181, 128, 90):
        result = quantize(true, colors, dither=1, space="ycc")
        files = [replace(result, speed=speed).to_bytes() for speed in (4, 1)]
        curve.append((_ssimulacra2(true, _pixels(files[0])) - target, *map(len, files)))
        if curve[-1][0] <= 0:
            break
    gains, *sizes = np.array(curve[-2:][::-1]).T
    equal = [np.interp(0, gains, each) / len(theirs) for each in sizes]
    return curve[0][1] / len(theirs), *equal, curve[0][0]


def _commands(groups: dict[str, list[Path]], large: list[Path], scratch: Path, quick: bool) -> None:
    table = Table(
        "The whole command on PNG files, with its defaults. For a folder, pngquant runs as one "
        "command, and as a process a core.",
        *("input", "gpukmeans, ms", "pngquant, ms", "speed-up"),
    )
    cases = {}
    for path in large:
        cases[path.stem] = [scratch / f"{path.stem}.png"]
        Image.open(path).save(cases[path.stem][0], icc_profile=None)
    photos = next(iter(groups.values()))
    drawings = [path for name in GROUPS[2:] for path in groups.get(name, [])]
    for kind, paths, count in (
        ("photos", photos, 48),
        ("drawings", drawings, 96),
        ("photo", photos, 1),
    ):
        copies = zip(range(min(count, 2) if quick else count), cycle(paths))
        if files := [shutil.copy(path, scratch / f"{kind}{n}.png") for n, path in copies]:
            cases[f"{len(files)} {kind}"] = files
    ratios = {}
    for name, files in cases.items():
        seconds = best_time(partial(_together, [[*COMMAND, "--ext", "-a.png", *files]]), budget=4)[
            0
        ]
        for n_processes in sorted({1, min(thread_count(), len(files))}):
            theirs = ["pngquant", "-f", "--ext", "-b.png"]
            commands = [theirs + files[part::n_processes] for part in range(n_processes)]
            peer = best_time(partial(_together, commands))[0]
            label = name if n_processes == 1 else f"{name}, {n_processes} pngquants"
            table.add(label, *map(milliseconds, (seconds, peer)), f"{peer / seconds:.1f}x")
            ratios[label] = peer / seconds
    for label, ratio in list(ratios.items())[:-1]:
        verdict(f"Speed-up, {label}", ratio, 2)


def _together(commands: list[list]) -> None:
    """Several processes get a thread each: pngquant's OpenMP threads would fight for the cores."""
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if len(commands) > 1 else {})
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    if sum(abs(process.wait()) for process in processes):
        raise RuntimeError(f"A command failed: {commands}")


def _animations(data: Path | None, scratch: Path) -> None:
    table = Table(
        "PNG frames to a GIF. Pairs are gpukmeans / ffmpeg's palettegen and paletteuse.",
        *("frames", "ms", "speed-up", "size", "SSIMULACRA 2"),
    )
    results = []
    for clip in sorted(data.glob("clips/*")) if data else ():
        frames, files = sorted(clip.glob("*.png")), [scratch / "ours.gif", scratch / "theirs.gif"]
        ffmpeg = ["ffmpeg", "-v", "error", "-y", "-framerate", "25", "-pattern_type", "glob"]
        commands = (
            [*COMMAND, clip, "--fps", "25", "-o", files[0]],
            [*ffmpeg, "-i", clip / "*.png", "-vf", GIF_FILTER, files[1]],
        )
        seconds, peer = (best_time(partial(_together, [command]))[0] for command in commands)
        scores = []
        for file in files:
            with Image.open(file) as image:
                shown = {}
                for number in np.linspace(0, len(frames) - 1, 5, dtype=int):
                    image.seek(number)
                    shown[frames[number]] = np.asarray(image.convert("RGB"))
            scores.append(np.mean([_ssimulacra2(_pixels(path), shown[path]) for path in shown]))
        size = files[0].stat().st_size / files[1].stat().st_size
        table.add(
            f"{clip.name}: {len(frames)} of {image.width} x {image.height}",
            *(f"{milliseconds(seconds)} / {milliseconds(peer)}", f"{peer / seconds:.1f}x"),
            *(f"{size:.2f}", f"{scores[0]:.1f} / {scores[1]:.1f}"),
        )
        results.append((f"Speed-up, {clip.name}", peer / seconds, 2))
    for result in results:
        verdict(*result)
