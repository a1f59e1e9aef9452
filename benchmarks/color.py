"""Colour quantization beside libimagequant, the pngquant command and ffmpeg.

`--only` takes "function", "command" or "animation".
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from itertools import cycle
from pathlib import Path

import imagequant
import numpy as np
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab

import gpukmeans
from benchmarks.figures import Comparison, Speeds, against_fastest
from benchmarks.harness import Table, best_time, milliseconds, verdict, warm_time
from benchmarks.images import GROUPS, image_groups, over_grey, read_pixels, ssimulacra2
from gpukmeans import quantize
from gpukmeans.parallel import thread_count

COMMAND = [sys.executable, "-m", "gpukmeans", "quantize", "-qf"]
GIF_FILTER = "split[a][b];[a]palettegen[p];[b][p]paletteuse"


def run(options: argparse.Namespace) -> list:
    data = None if options.quick else options.data
    groups = image_groups(data)
    large = {_megapixels(path): [path] for path in sorted(data.glob("photos/*"))} if data else {}
    compileall.compile_dir(Path(gpukmeans.__file__).parent, quiet=1)  # as installing does
    parts = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, peer, section in (
            ("function", None, partial(_function, groups | large)),
            ("command", "pngquant", partial(_commands, groups, large, scratch, options.quick)),
            ("animation", "ffmpeg", partial(_animations, data, scratch)),
        ):
            if options.only in name and peer and not shutil.which(peer):
                print(f"\n{peer} is not installed, so '{name}' is left out.")
            elif options.only in name:
                parts.append(section())
    return [speeds for speeds in parts if speeds.comparisons]


def _megapixels(path: Path) -> str:
    with Image.open(path) as image:
        return f"{image.width * image.height / 1e6:.0f} megapixels"


def _function(groups: dict[str, list[Path]]) -> Speeds:
    speeds = Speeds("quantize", "The function against libimagequant", [])
    table = Table(
        "Pixels in memory to palette and indices, without dithering. Pairs are gpukmeans / "
        "libimagequant; means over each group.",
        *("images", "colours", "ms", "speed-up", "PSNR gain, dB (least)", "CIEDE2000"),
    )
    for name, paths in groups.items():
        for colors in (16, 256):
            scores = np.array([_both(read_pixels(path), colors) for path in paths])
            (seconds, _, delta), (peer_seconds, _, peer_delta) = scores.mean(axis=0)
            gains = scores[:, 0, 1] - scores[:, 1, 1]
            table.add(
                *(f"{name} ({len(paths)})", colors),
                f"{milliseconds(seconds)} / {milliseconds(peer_seconds)}",
                f"{peer_seconds / seconds:.1f}x",
                f"{gains.mean():+.2f} ({gains.min():+.2f})",
                f"{delta:.3f} / {peer_delta:.3f}",
            )
            job, peer = f"{name}, {colors} colours", ("libimagequant", peer_seconds)
            quality = f"PSNR {gains.mean():+.1f} dB", gains.mean() < 0
            speeds.comparisons.append(Comparison(job, seconds, *peer, *quality))
    return speeds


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
            np.vstack([over_grey(each[::step, ::step], grey) for grey in (0, 255)])
            for each in (pixels, shown)
        )
        error = np.mean(np.square(true - shown.astype(np.float32)))
        delta = deltaE_ciede2000(*(rgb2lab(each[::5, ::5]) for each in (true, shown))).mean()
        found.append((time, 10 * np.log10(255**2 / max(error, 1e-9)), delta))
    return found


def _commands(
    groups: dict[str, list[Path]], large: dict[str, list[Path]], scratch: Path, quick: bool
) -> Speeds:
    speeds = Speeds("pngquant", "The command against pngquant", [])
    table = Table(
        "The whole command on PNG files, with its defaults. For a folder, pngquant runs as one "
        "command, and as a process a core.",
        *("input", "gpukmeans, ms", "pngquant, ms", "speed-up"),
    )
    cases = {}
    for name, (path,) in large.items():
        cases[name] = [scratch / f"{path.stem}.png"]
        Image.open(path).save(cases[name][0], icc_profile=None)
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
    for name, files in cases.items():
        ours = [*COMMAND, "--ext", "-a.png", *files]
        seconds, times = warm_time(partial(_together, [ours]), budget=4)[0], {}
        for n_processes in sorted({1, min(thread_count(), len(files))}):
            theirs = ["pngquant", "-f", "--ext", "-b.png"]
            commands = [theirs + files[part::n_processes] for part in range(n_processes)]
            peer = best_time(partial(_together, commands))[0]
            label = "pngquant" if n_processes == 1 else f"{n_processes} pngquants"
            times[label], ratio = peer, f"{peer / seconds:.1f}x"
            table.add(f"{name}, {label}", *map(milliseconds, (seconds, peer)), ratio)
        speeds.comparisons.append(against_fastest(name, seconds, times))
    for comparison in speeds.comparisons[:-1]:
        verdict(f"Speed-up, {comparison.job}", comparison.ratio, 2)
    return speeds


def _together(commands: list[list]) -> None:
    """Several processes get a thread each: pngquant's OpenMP threads would fight for the cores."""
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if len(commands) > 1 else {})
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    if sum(abs(process.wait()) for process in processes):
        raise RuntimeError(f"A command failed: {commands}")


def _animations(data: Path | None, scratch: Path) -> Speeds:
    table = Table(
        "PNG frames to a GIF. Pairs are gpukmeans / ffmpeg's palettegen and paletteuse.",
        *("frames", "ms", "speed-up", "size", "SSIMULACRA 2"),
    )
    speeds = Speeds("gif", "A GIF against ffmpeg", [])
    for clip in sorted(data.glob("clips/*")) if data else ():
        frames, files = sorted(clip.glob("*.png")), [scratch / "ours.gif", scratch / "theirs.gif"]
        ffmpeg = ["ffmpeg", "-v", "error", "-y", "-framerate", "25", "-pattern_type", "glob"]
        commands = (
            [*COMMAND, clip, "--fps", "25", "-o", files[0]],
            [*ffmpeg, "-i", clip / "*.png", "-vf", GIF_FILTER, files[1]],
        )
        seconds = warm_time(partial(_together, commands[:1]))[0]
        peer = best_time(partial(_together, commands[1:]))[0]
        scores = []
        for file in files:
            with Image.open(file) as image:
                shown = {}
                for number in np.linspace(0, len(frames) - 1, 5, dtype=int):
                    image.seek(number)
                    shown[frames[number]] = np.asarray(image.convert("RGB"))
            scores.append(np.mean([ssimulacra2(read_pixels(path), shown[path]) for path in shown]))
        size = files[0].stat().st_size / files[1].stat().st_size
        job = f"{clip.name}, {len(frames)} frames of {image.width} x {image.height}"
        table.add(
            job,
            *(f"{milliseconds(seconds)} / {milliseconds(peer)}", f"{peer / seconds:.1f}x"),
            *(f"{size:.2f}", f"{scores[0]:.1f} / {scores[1]:.1f}"),
        )
        quality = f"size {size - 1:+.0%}, score {scores[0] - scores[1]:+.0f}"
        is_worse = size > 1 or scores[0] < scores[1]
        speeds.comparisons.append(Comparison(job, seconds, "ffmpeg", peer, quality, is_worse))
    for comparison in speeds.comparisons:
        verdict(f"Speed-up, {comparison.job}", comparison.ratio, 2)
    return speeds
