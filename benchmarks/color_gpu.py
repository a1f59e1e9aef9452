"""A 24-megapixel image that is already on the GPU, to 256 colours, checked against the CPU.

Without a GPU, `--quick` runs the same steps on the generic backend.
"""

import argparse
from functools import partial

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import quantize
from gpukmeans.backends.cuda.availability import unusable_reason
from gpukmeans.backends.select import select_backend

TARGET_SECONDS = 0.05
CASES = {
    "none": {},
    "ordered": {"dither": 1, "dither_method": "ordered"},
    "Floyd-Steinberg, on the host": {"dither": 1},
}


def run(options: argparse.Namespace) -> None:
    reason = unusable_reason()
    if reason and not options.quick:
        raise SystemExit(f"No GPU is usable. {reason}")
    size = (60, 40) if options.quick else (6000, 4000)
    pixels = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize(size))
    backend = select_backend("array-api" if reason else "cuda", pixels, 0)
    resident = backend.asarray(pixels)

    def on_device(**dither):
        result = quantize(resident, backend=backend.name, **dither)
        backend.to_host(result.indices[-1:, -1:])  # waits for the device
        return result

    table = Table(f"{size[0]} x {size[1]} pixels", "dithering", f"{backend.name}, ms", "cpu, ms")
    times = {}
    for name, dither in CASES.items():
        jobs = partial(on_device, **dither), partial(quantize, pixels, backend="cpu", **dither)
        ours, expected = (job() for job in jobs)
        if ours.to_bytes() != expected.to_bytes():
            raise RuntimeError(f"The backends give different pixels with dithering: {name}.")
        times[name] = [best_time(job, repeats=5)[0] for job in jobs]
        table.add(name, *map(milliseconds, times[name]))
    if not options.quick:
        verdict("50 ms over the time without dithering", TARGET_SECONDS / times["none"][0], 1)
