"""Counting and looking up colours in a hash table.

A *key* is a colour's RGBA bytes as a little-endian number, or 0 for every invisible colour. An
*entry* is key << 32 | number. A table has a power of two of entries, and 0 marks a free one.
Indices are unsigned, which spares Numba's test for negative ones.
"""

import numpy as np
from numpy import uint32, uint64

from gpukmeans.backends.color.morton import OPAQUE, TRANSLUCENT
from gpukmeans.backends.color.protocol import COUNT_BITS
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import bits
from gpukmeans.backends.cpu.simd_memory import load

_HALF = uint64(32)
_LOW = uint64(0xFFFFFFFF)
_ONE = uint64(1)
_COUNT_BITS = uint64(COUNT_BITS)
_RUN = 16


@helper
def _key(flat: np.ndarray, pixel: int, channels: int) -> uint64:
    at = uint64(pixel * channels)
    key = uint64(flat[at] | flat[at + _ONE] << 8 | flat[at + uint64(2)] << 16)
    if channels == 3:
        return key | uint64(0xFF000000)
    alpha = uint64(flat[at + uint64(3)])
    return key | alpha << uint64(24) if alpha else uint64(0)


@helper
def _starts_run(flat: np.ndarray, pixel: int, channels: int) -> bool:
    """Whether `_RUN` equal pixels start here, as they mostly do in drawings. They count as one."""
    at = pixel * channels
    if pixel % _RUN or at + channels + 4 * _RUN > len(flat):
        return False
    return bits(load(flat, at, 64) == load(flat, at + channels, 64)) == -1


@helper
def _find(table: np.ndarray, key: uint64) -> uint64:
    """The slot that holds `key`, or the free one where it belongs."""
    size = uint64(len(table))
    slot = uint64(uint32(key * uint64(0x9E3779B1))) * size >> _HALF
    while table[slot] >> _HALF != key and table[slot]:
        slot = (slot + _ONE) & (size - _ONE)
    return slot


@kernel
def count(flat: np.ndarray, channels: int, table: np.ndarray, room: int) -> tuple[int, int]:
    """Count pixels until `room` new colours are in. Returns the pixels done and the room left."""
    pixel, n_pixels = 0, len(flat) // channels
    while pixel < n_pixels:
        key = _key(flat, pixel, channels)
        slot = _find(table, key)
        if not table[slot]:
            if not room:
                break
            table[slot] = key << _HALF
            room -= 1
        step = _RUN if _starts_run(flat, pixel, channels) else 1
        table[slot] += uint64(step)
        pixel += step
    return pixel, room


@kernel
def drain(table: np.ndarray, entries: np.ndarray) -> None:
    """Move a table's entries into `entries`, which has one place to spare."""
    found = uint64(0)
    for slot in range(len(table)):
        entries[found] = table[slot]
        found += uint64(table[slot] != 0)
        table[slot] = 0


@kernel
def fill(table: np.ndarray, keys: np.ndarray, values: np.ndarray) -> None:
    """Enter each key with its value plus one, so that no entry is 0."""
    for row in range(len(keys)):
        key = uint64(keys[row])
        table[_find(table, key)] = key << _HALF | uint64(values[row] + 1)


@kernel
def look_up(table: np.ndarray, channels: int, flat: np.ndarray, values: np.ndarray) -> None:
    pixel = 0
    while pixel < len(values):
        value = (table[_find(table, _key(flat, pixel, channels))] & _LOW) - _ONE
        values[uint64(pixel)] = value
        if _starts_run(flat, pixel, channels):
            for _ in range(_RUN - 1):
                pixel += 1
                values[uint64(pixel)] = value
        pixel += 1


@helper
def _swap_bits(value: uint64, mask: int, distance: int) -> uint64:
    moving = (value ^ value >> uint64(distance)) & uint64(mask)
    return value ^ moving ^ moving << uint64(distance)


@kernel
def interleave(entries: np.ndarray) -> None:
    """Turn each entry into its key's Morton code, above a count of `COUNT_BITS`."""
    for row in range(len(entries)):
        key = entries[row] >> _HALF
        kind = uint64(OPAQUE if key >= 0xFF000000 else TRANSLUCENT if key else 0)
        code = _swap_bits(key, 0x00AA00AA, 7)
        code = _swap_bits(code, 0x0000CCCC, 14)
        code = _swap_bits(code, 0x00F000F0, 4)
        code = _swap_bits(code, 0x0000FF00, 8)
        entries[row] = (kind | code) << _COUNT_BITS | entries[row] & _LOW


@kernel
def add_up(entries: np.ndarray, codes: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> int:
    """Merge sorted entries that share a code into zeroed `counts`. Returns how many remain."""
    last = uint64(0)
    previous = entries[0] >> _COUNT_BITS
    for entry in entries:
        last += uint64(entry >> _COUNT_BITS != previous)
        codes[last] = previous = entry >> _COUNT_BITS
        counts[last] += np.int64(entry - (previous << _COUNT_BITS))
    n_colors = int(np.int64(last)) + 1
    for row in range(n_colors):
        key = _swap_bits(uint64(codes[row]) & _LOW, 0x0000FF00, 8)
        key = _swap_bits(key, 0x00F000F0, 4)
        key = _swap_bits(key, 0x0000CCCC, 14)
        keys[row] = _swap_bits(key, 0x00AA00AA, 7)
    return n_colors


@kernel
def usage(
    flat: np.ndarray,
    channels: int,
    weights: np.ndarray,
    indices: np.ndarray,
    palette: np.ndarray,
    counts: np.ndarray,
) -> float:
    """Add to each entry's count, and return the error as `Usage` defines it.

    Empty `weights` mean 1 for each pixel.
    """
    total, pixel = 0.0, 0
    while pixel < len(indices):
        at, entry = uint64(pixel * channels), uint64(indices[pixel])
        alpha = np.int64(flat[at + uint64(3)]) if channels == 4 else 255
        fade = 255 * (alpha - np.int64(palette[entry, 3]))
        error = np.int64(0)
        for channel in range(3):
            shown = np.int64(palette[entry, channel]) * np.int64(palette[entry, 3])
            on_black = np.int64(flat[at + uint64(channel)]) * alpha - shown
            error += on_black * on_black + (on_black - fade) * (on_black - fade)
        is_run = not len(weights) and _starts_run(flat, pixel, channels)
        step = _RUN if is_run and bits(load(indices, pixel, _RUN) == entry) == 0xFFFF else 1
        weight = weights[uint64(pixel)] if len(weights) else step
        pixel += step
        counts[entry] += weight
        total += float(weight) * error
    return total
