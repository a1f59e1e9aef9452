"""Colours in Morton order: neighbours in the list are neighbours in colour space.

In a colour's *code*, bit b of channel c is bit 4b + c. Bit 32 marks a translucent colour and bit 33
an opaque one, so that the invisible colour, whose code is 0, and these two never share a cell.

Morton, "A computer oriented geodetic data base and a new technique in file sequencing", 1966.
"""

from typing import Any

import numpy as np

from gpukmeans.arrays import Array, like
from gpukmeans.backends.color.protocol import Histogram

TRANSLUCENT, OPAQUE = 1 << 32, 1 << 33

LEVEL_CODES = sum((np.arange(256) >> bit & 1) << 4 * bit for bit in range(8)) << np.c_[:4]
"""(4, 256): what each level of each channel adds to a code."""
LEVEL_CODES[3, 1:] += [TRANSLUCENT] * 254 + [OPAQUE]

_BITS = np.arange(34)
WIDTHS = np.where(_BITS < 32, (1 + _BITS % 4) << (_BITS // 4 * 2), 0)
"""Roughly the squared width of a box whose codes first differ in each bit."""
ALWAYS = 1 << 61


def codes_of(xp: Any, colors: Array) -> Array:
    """For (n, 3) or (n, 4) whole levels."""
    tables, channels = like(LEVEL_CODES, colors), colors.shape[1]
    parts = [xp.take(tables[c, :], xp.astype(colors[:, c], xp.int32)) for c in range(channels)]
    if channels == 3:
        return sum(parts) + int(LEVEL_CODES[3, 255])
    return xp.where(colors[:, 3] == 0, 0, sum(parts))


def split_gains(xp: Any, histogram: Histogram) -> Array:
    """For the box that is halved between each two rows, roughly its squared error: its count times
    its entry in `WIDTHS`. A box that mixes kinds of opacity has `ALWAYS` plus its bit."""
    codes = histogram.codes
    powers = like(1 << _BITS, codes)
    bits = xp.astype(xp.searchsorted(powers, codes[1:] ^ codes[:-1], side="right"), xp.int64) - 1
    first = codes[1:] >> bits + 1 << bits + 1
    running = xp.cumulative_sum(histogram.counts, include_initial=True)
    before, through = (
        xp.take(running, xp.searchsorted(codes, code)) for code in (first, first + (2 << bits))
    )
    gains = (through - before) * xp.take(like(WIDTHS, codes), bits)
    return xp.where(bits < 32, gains, ALWAYS + bits)


def joined(xp: Any, *parts: Histogram) -> Histogram:
    """The histogram of parts in any order, with colours that may repeat."""
    codes, colors, counts = (xp.concat(column) for column in zip(*parts, strict=True))
    order = xp.argsort(codes)
    codes = xp.take(codes, order)
    always = codes[:1] >= 0
    edges = xp.nonzero(xp.concat([always, codes[1:] != codes[:-1], always]))[0]
    running = xp.take(xp.cumulative_sum(xp.take(counts, order), include_initial=True), edges)
    colors = xp.take(colors, xp.take(order, edges[:-1]), axis=0)
    return Histogram(xp.take(codes, edges[:-1]), colors, running[1:] - running[:-1])
