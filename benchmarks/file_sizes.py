"""The size of our PNGs over pngquant's, as geometric means. Nothing is timed.

Each command has its defaults and --strip. For an equal score, gpukmeans gets fewer colours, and its
size is interpolated.
"""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import Table, verdict
from benchmarks.images import image_groups, read_pixels, ssimulacra2
from gpukmeans import quantize


def run(options) -> list:
    if not shutil.which("pngquant"):
        print("This suite needs pngquant.")
        return []
    table = Table(
        "Bytes over pngquant's, and SSIMULACRA 2",
        *("images", "size (worst)", "score gained (least)", "size at an equal score"),
    )
    ratios, slow_ratios = {}, {}
    for name, paths in image_groups(None if options.quick else options.data).items():
        if options.only not in name:
            continue
        found = np.array([_against_pngquant(path) for path in paths])
        size, ratios[name], slow_ratios[name] = np.exp(np.log(found[:, :3]).mean(axis=0))
        gains = found[:, 3]
        table.add(
            *(f"{len(paths)} {name}", f"{size:.2f} ({found[:, 0].max():.2f})"),
            *(f"{gains.mean():+.1f} ({gains.min():+.1f})", f"{ratios[name]:.2f}"),
        )
    for name, ratio in ratios.items():
        verdict(f"Percent saved at an equal score, {name}", 100 * (1 - ratio), 10)
        print(f"With --speed 1: {100 * (1 - slow_ratios[name]):.2f}")
    return [table]


def _against_pngquant(path: Path) -> tuple[float, ...]:
    true = read_pixels(path)
    theirs = subprocess.check_output(["pngquant", "--strip", "-"], input=path.read_bytes())
    target = ssimulacra2(true, read_pixels(theirs))
    curve = []
    for colors in (256, 181, 128, 90):
        result = quantize(true, colors, dither=1, space="ycc")
        files = [replace(result, speed=speed).to_bytes() for speed in (4, 1)]
        curve.append((ssimulacra2(true, read_pixels(files[0])) - target, *map(len, files)))
        if curve[-1][0] <= 0:
            break
    gains, *sizes = np.array(curve[-2:][::-1]).T
    equal = [np.interp(0, gains, each) / len(theirs) for each in sizes]
    return curve[0][1] / len(theirs), *equal, curve[0][0]
