"""Rows and centres in the filter's low precision.

A vector is first moved into a *frame*, near the origin and scaled to suit float32. At a precision
of 32 its float32 values are its code. At 16 or 8 it is divided by a *unit* of its own and rounded
to integers, and the length of what rounding lost is kept as its *residual*.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from gpukmeans.backends.cpu.jit import helper
from gpukmeans.backends.cpu.processor import HAS_INT16_DOT
from gpukmeans.backends.cpu.simd import (
    convert,
    greatest,
    magnitude,
    maximum,
    multiply_add,
    rint,
    splat,
    total,
)
from gpukmeans.backends.cpu.simd_memory import load, read_row, store

ROUNDING = 2.0**-24
_SHORTEST = 2.0**-50


class Frame(NamedTuple):
    """value * scale + shift puts every row and centre within 2**51, so squares fit float32."""

    scale: float
    shift: ndarray

    @classmethod
    def around(cls, centres: ndarray, largest_value: float) -> "Frame":
        k, d = centres.shape
        largest = max(largest_value, float(np.abs(centres).max()))
        scale = math.ldexp(1.0, min(50 - math.frexp(largest)[1], 400))
        # The mean of the middle half stays among the rows when a few centres are far away.
        some = np.sort(centres[:: 1 + k // 64], axis=0)
        middle = some[len(some) // 4 : len(some) - len(some) // 4]
        shift = np.zeros(padded(d, 16))
        shift[:d] = middle.sum(axis=0) * (-scale / len(middle))
        return cls(scale, shift)


class Codes(NamedTuple):
    """Encoded vectors, all float32."""

    words: ndarray
    """(count, width): each code, padded with zeros."""
    norms: ndarray
    """Squared lengths in the frame."""
    units: ndarray
    residuals: ndarray
    spare: ndarray
    """Room for one vector."""


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def code_width(d: int, precision: int) -> int:
    return padded(d, 8) if precision == 32 else padded(padded(d, 16) * precision // 32, 8)


@helper
def encode_floats(X: ndarray, row: int, frame: Frame, codes: Codes, slot: int) -> None:
    squares = splat(np.float32(0), 8)
    for feature in range(0, X.shape[1], 8):
        moved = multiply_add(
            read_row(X, row, feature, 8), frame.scale, load(frame.shift, feature, 8)
        )
        values = convert(moved, np.float32)
        store(codes.words, slot * codes.words.shape[1] + feature, values)
        squares = multiply_add(values, values, squares)
    codes.norms[slot] = total(squares)


@helper
def encode_integers(
    X: ndarray, row: int, frame: Frame, precision: int, codes: Codes, slot: int
) -> None:
    squares = largest = lost = splat(np.float32(0), 16)
    for feature in range(0, X.shape[1], 16):
        moved = multiply_add(
            read_row(X, row, feature, 16), frame.scale, load(frame.shift, feature, 16)
        )
        values = convert(moved, np.float32)
        store(codes.spare, feature, values)
        squares = multiply_add(values, values, squares)
        largest = maximum(magnitude(values), largest)
    norm = total(squares)
    length = math.sqrt(norm)
    # Bytes are limited by their range, 16-bit codes by that of their dot product.
    span = greatest(largest) / 127 if precision == 8 else length / 32000
    unit = np.float32(span if span > _SHORTEST else _SHORTEST)
    per_unit = np.float32(1) / unit
    start = slot * codes.words.shape[1]
    for feature in range(0, X.shape[1], 16):
        values = load(codes.spare, feature, 16)
        whole = rint(values * per_unit)
        error = multiply_add(whole, -unit, values)
        lost = multiply_add(error, error, lost)
        if precision == 8:
            store(codes.words, start + feature // 4, convert(whole, np.int8))
        else:
            store(codes.words, start + feature // 2, convert(whole, np.int16))
    codes.norms[slot] = norm
    codes.units[slot] = unit
    codes.residuals[slot] = 1.01 * math.sqrt(total(lost)) + 4 * ROUNDING * length + _SHORTEST


@helper
def encode(X: ndarray, rows: ndarray, count: int, frame: Frame, precision: int, to: Codes) -> None:
    if HAS_INT16_DOT and precision < 32:
        for slot in range(count):
            encode_integers(X, rows[slot], frame, precision, to, slot)
    else:
        for slot in range(count):
            encode_floats(X, rows[slot], frame, to, slot)
