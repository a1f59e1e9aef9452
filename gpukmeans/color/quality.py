"""A palette's quality from 0 to 100, and the fewest colours that reach a quality.

The score is the worst of four errors: that of all pixels outside flat or invisible areas, that of
the subject without its background, that of each flat colour, and that of the worst small patch.
"""

import math
from typing import Any

import numpy as np

from gpukmeans.color.cells import Cells, box_sums
from gpukmeans.color.palette import fit_palette
from gpukmeans.color.settings import Settings
from gpukmeans.color.spaces import SPACES

# The score at which pngquant 2.17 stops on the median Kodak photo, given each quality as its
# maximum. Above 90, where 256 colours run out, the error is taken to go with 100 - quality.
_QUALITIES = (0, 2, 5, 10, 20, 40, 50, 60, 70, 80, 90, 95, 99)
_DECIBELS = (19.0, 23.3, 25.7, 27.1, 29.2, 31.1, 31.8, 32.6, 33.9, 35.6, 38.4, 41.4, 48.4)
_CANVAS = 0.9
"""A box of colours counts at most as much as this quantile of them. A background, even a noisy or
shaded one, lies in a few boxes, and so does not dilute the subject's error."""
_WHOLE_FACTOR = 1.8
"""In a typical photo, that leaves this many times the mean squared error of all pixels. Flat
and invisible ones are left out of that mean."""
_PATCH_PIXELS = 64
"""A patch of this many pixels shows its error in full, however large the image."""
_PATCH_TOLERANCE = 6.0
"""How many times the typical error the worst visible patch may have."""


def psnr_of(mse: float) -> float:
    return 10 * math.log10(255**2 / mse) if mse else math.inf


def quality_of(cells: Cells, palette: np.ndarray, labels: np.ndarray) -> int:
    """0 to 99, by the worst error among the whole's, the subject's, flat colours' and patches'."""
    return int(np.interp(psnr_of(max(_errors(cells, palette, labels))), _DECIBELS, _QUALITIES))


def _errors(cells: Cells, palette: np.ndarray, labels: np.ndarray) -> tuple[float, ...]:
    true, entries = (SPACES["rgb"].columns(colors, True) for colors in (cells.colors, palette))
    errors: Any = sum((a - b.take(labels)) ** 2 for a, b in zip(true, entries, strict=True)) / 3
    counts = cells.histogram.counts
    (in_box, _), (box_errors, _) = (box_sums(cells.histogram, x) for x in (counts, counts * errors))
    weights = np.minimum(in_box, np.sort(in_box)[int(_CANVAS * (len(in_box) - 1))])
    blank = counts[cells.flat].sum() + counts[0] * cells.has_invisible
    return (
        box_errors.sum() / max(in_box.sum() - blank, 1) * _WHOLE_FACTOR,
        np.average(box_errors / in_box, weights=weights),
        np.max(errors[cells.flat] * np.minimum(counts[cells.flat] / _PATCH_PIXELS, 1), initial=0),
        np.max(box_errors / np.maximum(in_box, _PATCH_PIXELS)) / _PATCH_TOLERANCE**2,
    )


def fewest_colors(
    cells: Cells, settings: Settings, fewest: int, most: int
) -> tuple[np.ndarray, int]:
    """The palette with the fewest colours that reaches the settings' quality, or else the one with
    `most`; and its quality."""

    def attempt(k: int) -> tuple[np.ndarray, int]:
        palette, labels = fit_palette(cells, k, settings)
        return palette, quality_of(cells, palette, labels)

    best = attempt(most)
    most = min(most, len(best[0])) if best[1] >= settings.quality else fewest
    while fewest < most:
        k = math.isqrt(fewest * most)  # the error goes by the logarithm, and small fits are quick
        if (found := attempt(k))[1] >= settings.quality:
            best, most = found, k
        else:
            fewest = k + 1
    return best
