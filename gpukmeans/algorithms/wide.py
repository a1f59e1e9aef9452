"""Hartigan's single-row moves on a sample of wide sparse rows.

A document's own words pull its centre towards it, which holds Lloyd's algorithm where it stands.
Hartigan's rule discounts that pull. Centres are kept as sums, so a move touches only the row's
columns.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.halving import move_gain
from gpukmeans.backends.cpu.jit import helper, kernel
from gpukmeans.backends.cpu.simd import multiply_add, splat
from gpukmeans.backends.cpu.simd_memory import item, load, store


@helper
def _add(X: tuple, row: int, weight: float, work: tuple, cluster: int) -> None:
    (values, columns, starts), (_, sums, masses, squares, _, _) = X, work
    change = 0.0
    for at in range(starts[row], starts[row + 1]):
        place, term = (np.uint64(item(columns, at)), np.uint64(cluster)), weight * item(values, at)
        change += term * (2 * sums[place] + term)
        sums[place] += term
    squares[cluster] += change
    masses[cluster] += weight


@helper
def _measure(X: tuple, row: int, work: tuple) -> None:
    """Fill in the row's squared distances. `sums` is (d, k), with room to read past its end."""
    (values, columns, starts), (_, sums, masses, squares, distances, _) = X, work
    k, own = len(masses), 0.0
    for first in range(0, k, 4 if k <= 4 else 16):
        few, many, own = splat(0.0, 4), splat(0.0, 16), 0.0
        for at in range(starts[row], starts[row + 1]):
            value, place = np.float64(item(values, at)), np.int64(item(columns, at)) * k + first
            own += value * value
            if k <= 4:
                few = multiply_add(load(sums, place, 4), value, few)
            else:
                many = multiply_add(load(sums, place, 16), value, many)
        store(distances, first, many)
        if k <= 4:
            store(distances, 0, few)
    for cluster in range(k):
        share = 1 / masses[cluster]
        found = own + (squares[cluster] * share - 2 * distances[cluster]) * share
        distances[cluster] = max(found, 0.0)


@kernel
def _descend(
    X: tuple, weights: ndarray, rows: ndarray, max_iter: int, tol: float, work: tuple
) -> None:
    labels, _, masses, _, distances, errors = work
    for number in range(max_iter + 1):
        saved = inertia = 0.0
        for cluster in range(len(errors)):
            errors[cluster] = 0.0
        for at in range(len(rows)):
            row, old, weight = rows[at], labels[at], weights[rows[at]]
            _measure(X, row, work)
            new, least = old, np.inf
            for cluster in range(len(masses)):
                cost = distances[cluster] * masses[cluster] / (masses[cluster] + weight)
                if cost < least and cluster != old:
                    new, least = cluster, cost
            if old >= 0:
                gain = move_gain(weight, distances[old], distances[new], masses[old], masses[new])
                new, saved = new if gain else old, saved + gain
                if gain:
                    _add(X, row, -weight, work, old)
            if new != old:
                _add(X, row, weight, work, new)
            labels[at] = new
            errors[new] += weight * distances[new]
            inertia += weight * distances[new]
        if number and saved <= tol * inertia:
            break


def descend(
    block: Any, weights: ndarray, rows: ndarray, start: ndarray, max_iter: int, tol: float
) -> tuple[ndarray, ndarray, ndarray]:
    """For a sparse block's `rows` of positive weight: centres, labels and each cluster's inertia.

    Rows join one at a time, each start counting as one more row, and are then passed over until
    that saves at most `tol` of the inertia.
    """
    (k, d), unit = start.shape, weights[rows].mean()
    sums = np.zeros(k * d + 16)[: k * d].reshape(d, k)
    np.multiply(start.T, unit, out=sums)
    labels, errors = np.full(len(rows), -1), np.zeros(k)
    squares = np.einsum("kd,kd->k", start, start, dtype=np.float64) * unit**2
    work = labels, sums, np.full(k, unit), squares, np.empty(k + 16), errors
    _descend(tuple(block.csr), weights, rows, int(max_iter), float(tol), work)
    sizes = np.bincount(labels, weights[rows], k)[:, None]
    means = np.subtract(sums.T, unit * start, order="C") / np.where(sizes > 0, sizes, 1.0)
    return np.where(sizes > 0, means, start), labels, errors
