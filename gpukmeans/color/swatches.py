"""The main colours of images."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpukmeans.backends.color import morton
from gpukmeans.backends.color.protocol import Histogram
from gpukmeans.backends.select import host_backend
from gpukmeans.color.cells import count_colors
from gpukmeans.color.formats import palettes
from gpukmeans.color.picture import Picture
from gpukmeans.color.quantizer import choose_mapping
from gpukmeans.color.settings import Settings


def main_colors(pictures: Iterable[Picture], settings: Settings) -> list[dict[str, Any]]:
    """Opaque sRGB colours, the largest share first. A pixel counts as much as it is opaque."""
    backend = host_backend()
    stacks = (stack for picture in pictures for stack in picture.in_srgb().stacks)
    _, colors, counts = count_colors(backend, stacks)
    alphas = colors[:, 3].astype(np.int64)
    if not alphas.any():
        raise ValueError("The image has no visible pixels.")
    colors, counts = colors[alphas > 0], -(-counts * alphas // 255)[alphas > 0]
    colors[:, 3] = 255
    histogram = morton.joined(np, Histogram(morton.codes_of(np, colors), colors, counts))
    (palette, _, usage), _ = choose_mapping(backend, histogram, settings)
    order = np.argsort(-usage.counts, kind="stable")
    return palettes.describe(palette[order], usage.counts[order] / usage.counts.sum())
