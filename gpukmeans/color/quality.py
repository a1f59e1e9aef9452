"""Error as PSNR and as a quality of 0 to 100, and the fewest colours that reach a quality."""

import math
from collections.abc import Callable

import numpy as np

from gpukmeans.color.mapping import Mapping

# The PSNR at which pngquant 2.17 stops on the median Kodak photo, given each quality as its
# maximum. Above 90, where 256 colours run out, the error is taken to go with 100 - quality.
_QUALITIES = (0, 2, 5, 10, 20, 40, 50, 60, 70, 80, 90, 95, 99)
_DECIBELS = (21.0, 25.8, 28.1, 30.1, 31.6, 33.1, 34.1, 35.3, 36.6, 38.4, 41.2, 44.2, 51.2)


def psnr_of(mse: float) -> float:
    return 10 * math.log10(255**2 / mse) if mse else math.inf


def quality_of(mse: float) -> int:
    """Only an exact result scores 100."""
    return int(np.interp(psnr_of(mse), _DECIBELS, _QUALITIES)) if mse else 100


def fewest_colors(
    attempt: Callable[[int], Mapping], fewest: int, most: int, quality: int
) -> Mapping:
    """The attempt with the fewest colours that reaches `quality`, or else the one with `most`."""
    best = attempt(most)
    if quality_of(best.tally.mse) < quality:
        return best
    most = min(most, len(best.palette))
    while fewest < most:
        k = math.isqrt(fewest * most)  # the error goes by the logarithm, and small fits are quick
        mapping = attempt(k)
        if quality_of(mapping.tally.mse) >= quality:
            best, most = mapping, k
        else:
            fewest = k + 1
    return best
