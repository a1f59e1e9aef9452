"""`SparseBlock.hartigan` on the CPU.

A document's own words pull its centre towards it, which holds Lloyd's algorithm where it stands.
Hartigan's rule discounts that pull. Centres are kept as sums, so a move touches only the row's
columns.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.backends.array_api.sparse import move_gain
from gpukmeans.backends.cpu.hartigan import coarse
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import splat
from gpukmeans.backends.cpu.simd_memory import item, load, store
from gpukmeans.backends.cpu.simd_rows import prefetch
from gpukmeans.backends.protocol import MOVE_MARGIN

_MOST_LANES = 32
_move_gain = helper(move_gain)


@helper
def _add(X: tuple, row: int, weight: float, length: float, work: tuple, cluster: int) -> None:
    """Add a row that has just been multiplied: its dot product gives the sum's new square."""
    (values, columns, starts, stops), (_, sums, masses, squares, dots, _) = X, work
    for at in range(starts[row], stops[row]):
        sums[np.uint64(item(columns, at)), np.uint64(cluster)] += weight * item(values, at)
    squares[cluster] += weight * (2 * dots[cluster] + weight * length)
    masses[cluster] += weight


@helper
def _multiply(X: tuple, row: int, sums: ndarray, first: int, dots: ndarray, lanes: int) -> float:
    """Fill in some of the row's dot products with the sums, and return its squared length."""
    values, columns, starts, stops = X
    dot = other_dot = splat(0.0, lanes)
    length = other_length = 0.0
    last, k = stops[row] - 1, sums.shape[1]
    for at in range(starts[row], last + 1, 2):  # two sums, so that neither waits for the other
        beside = min(at + 1, last)
        value, other = (
            np.float64(item(values, at)),
            np.float64(item(values, beside)) * (beside - at),
        )
        dot += load(sums, np.int64(item(columns, at)) * k + first, lanes) * value
        other_dot += load(sums, np.int64(item(columns, beside)) * k + first, lanes) * other
        length, other_length = length + value * value, other_length + other * other
    store(dots, first, dot + other_dot)
    return length + other_length


@helper
def _measure(X: tuple, row: int, sums: ndarray, dots: ndarray) -> float:
    k, length = sums.shape[1], 0.0
    for first in range(0, k, _MOST_LANES):
        if k == 2:
            length = _multiply(X, row, sums, first, dots, 2)
        elif k - first <= 16:
            length = _multiply(X, row, sums, first, dots, 16)
        else:
            length = _multiply(X, row, sums, first, dots, _MOST_LANES)
    return length


@helper
def _distance(length: float, work: tuple, cluster: int) -> float:
    _, _, masses, squares, dots, _ = work
    share = 1 / masses[cluster]
    return max(length + (squares[cluster] * share - 2 * dots[cluster]) * share, 0.0)


@helper
def _prefetch_row(X: tuple, row: int) -> None:
    values, columns, starts, stops = X
    for at in range(starts[row], min(stops[row], starts[row] + 256), 8):
        prefetch(values, 0, at)
        prefetch(columns, 0, at)


@helper
def _pass_over(X: tuple, weights: ndarray, rows: ndarray, work: tuple) -> tuple[float, float]:
    """Move or place each row. Returns the inertia saved, and the inertia."""
    labels, sums, masses, _, dots, errors = work
    saved = inertia = 0.0
    for cluster in range(len(errors)):
        errors[cluster] = 0.0
    for at in range(len(rows)):
        row, old, weight = rows[at], labels[at], weights[rows[at]]
        _prefetch_row(X, rows[min(at + 2, len(rows) - 1)])
        length = _measure(X, row, sums, dots)
        new, least = old, np.inf
        for cluster in range(len(masses)):
            cost = _distance(length, work, cluster) * masses[cluster] / (masses[cluster] + weight)
            if coarse(cost) < least and cluster != old:
                new, least = cluster, coarse(cost)
        distance = _distance(length, work, new)
        if old >= 0:
            own = _distance(length, work, old)
            gain = _move_gain(weight, own, distance, masses[old], masses[new])
            if gain:
                saved += gain
                _add(X, row, -weight, length, work, old)
            else:
                new, distance = old, own
        if new != old:
            _add(X, row, weight, length, work, new)
        labels[at] = new
        errors[new] += weight * distance
        inertia += weight * distance
    return saved, inertia


@kernel
def _descend(
    X: tuple,
    weights: ndarray,
    rows: ndarray,
    centres: ndarray,
    max_iter: int,
    tol: float,
    work: tuple,
) -> None:
    labels, sums, masses, _, _, _ = work
    (k, d), unit = centres.shape, masses[0]
    for tile in range(0, d, 256):
        for cluster in range(k):
            for feature in range(tile, min(tile + 256, d)):
                sums[np.uint64(feature), cluster] = unit * item(centres, cluster * d + feature)
    for number in range(max_iter + 1):
        saved, inertia = _pass_over(X, weights, rows, work)
        if number and saved <= tol * inertia:
            break
    for cluster in range(k):
        masses[cluster] = 0.0
    for at in range(len(rows)):
        masses[labels[at]] += weights[rows[at]]
    for tile in range(0, d, 256):
        for cluster in range(k):
            mass = masses[cluster]  # if slight beside the start's, the sum is mostly rounding
            for feature in range(tile, min(tile + 256, d) if mass > MOVE_MARGIN * unit else 0):
                own = item(sums, feature * k + cluster) - unit * item(
                    centres, cluster * d + feature
                )
                centres[cluster, np.uint64(feature)] = own * (1 / mass)


def hartigan(
    block: Any, rows: ndarray, start: ndarray, max_iter: int, tol: float
) -> tuple[ndarray, ndarray, ndarray]:
    (k, d), centres = start.shape, np.array(start, np.float64, order="C")
    sums = np.zeros(k * d + _MOST_LANES)[: k * d].reshape(d, k)  # with room to read past the end
    weights = block.weigh(np.ones(len(rows)), rows)
    scale, ratios = weights.max(), np.zeros(block.n_rows)
    ratios[rows] = weights / scale  # squared sums of extreme weights would leave float64
    labels, masses, errors = np.full(len(rows), -1), np.full(k, ratios[rows].mean()), np.zeros(k)
    squares = np.einsum("kd,kd->k", centres, centres) * masses**2
    work = labels, sums, masses, squares, np.empty(k + _MOST_LANES), errors
    values, columns, starts, stops = block.csr
    X = values[None], columns[None], starts, stops  # `prefetch` takes 2D arrays
    _descend(X, ratios, rows, centres, int(max_iter), float(tol), work)
    return centres, labels, errors * scale
