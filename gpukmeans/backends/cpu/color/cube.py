"""Counting and looking up opaque colours in a *cube*: an array with a place for each of them.

It costs a millisecond to set up, but then no pixel waits on a collision, however many colours
there are. Keys and entries are those of `table`.
"""

import numpy as np
from numpy import uint64

from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import bits, lowest_bit
from gpukmeans.backends.cpu.simd_memory import item, load

SIZE = 1 << 24


@helper
def _place(flat: np.ndarray, pixel: int) -> uint64:
    at = 3 * pixel
    return uint64(item(flat, at) | item(flat, at + 1) << 8 | item(flat, at + 2) << 16)


@helper
def _entry(place: int, number: int) -> uint64:
    return (uint64(place) | uint64(0xFF000000)) << uint64(32) | uint64(number)


@kernel
def count(flat: np.ndarray, cube: np.ndarray, carries: np.ndarray) -> int:
    """Count in bytes, which keeps the cube small. One that overflows adds an entry to `carries`.

    Returns how many did.
    """
    n_carries = 0
    for pixel in range(len(flat) // 3):
        place = _place(flat, pixel)
        cube[place] = number = np.uint8(cube[place] + 1)
        if number == 0:
            carries[n_carries] = _entry(place, 256)
            n_carries += 1
    return n_carries


@kernel
def gather(cube: np.ndarray, entries: np.ndarray) -> None:
    """An entry for each count that is not zero."""
    found = 0
    for start in range(0, SIZE, 32):
        used = bits(load(cube, start, 32) == 0) ^ 0xFFFFFFFF
        while used:
            place = start + lowest_bit(used)
            entries[found] = _entry(place, item(cube, place))
            found += 1
            used &= used - 1


@kernel
def look_up(cube: np.ndarray, flat: np.ndarray, values: np.ndarray) -> None:
    for pixel in range(len(values)):
        values[pixel] = cube[_place(flat, pixel)]
