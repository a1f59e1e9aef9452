"""Sums over each cluster's rows, for given labels."""

from typing import Any

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import padded
from gpukmeans.backends.cpu.distance import prefetch_row, rows_ahead
from gpukmeans.backends.cpu.jit import kernel
from gpukmeans.backends.cpu.simd import multiply_add, splat, total
from gpukmeans.backends.cpu.simd_memory import item, load, store
from gpukmeans.backends.cpu.simd_rows import read_row
from gpukmeans.parallel import Plan

_MOST_PARTS = 64


def cluster_moments(
    X: Any, weights: ndarray, labels: ndarray, anchors: ndarray, shifts: ndarray
) -> ndarray:
    """`Block.cluster_moments`"""
    n, (k, d) = len(labels), anchors.shape
    width = padded(d, 8)
    points = np.zeros((k, 2, width))
    points[:, 0, :d], points[:, 1, :d] = anchors, shifts
    # Fixed runs of rows, so that the sums do not depend on the threads.
    n_parts = min(max(n // max(64 * k, (1 << 17) // width), 1), _MOST_PARTS)
    parts = np.zeros((n_parts, k, width + 8))

    def task(_: int, start: int, stop: int) -> None:
        for part in range(start, stop):
            rows = part * n // n_parts, (part + 1) * n // n_parts
            _add_rows(X, weights, labels, *rows, points, parts[part])

    Plan.of(n_parts, n / n_parts * (10 + d / 2)).run(task)
    sums = parts.sum(axis=0)
    return np.concatenate([sums[:, :d], sums[:, width : width + 2]], axis=1)


@kernel
def _add_rows(
    X: ndarray,
    weights: ndarray,
    labels: ndarray,
    start: int,
    stop: int,
    points: ndarray,
    out: ndarray,
) -> None:
    width, ahead = points.shape[2], rows_ahead(X)
    for row in range(start, stop):
        prefetch_row(X, row + ahead)
        cluster = item(labels, row)
        weight = item(weights, row) if len(weights) else 1.0
        anchor, sums = 2 * cluster * width, cluster * (width + 8)
        squares = splat(0.0, 8)
        for feature in range(0, width, 8):
            offsets = read_row(X, row, feature, 8) - load(points, anchor + feature, 8)
            offsets -= load(points, anchor + width + feature, 8)
            squares = multiply_add(offsets, offsets, squares)
            store(out, sums + feature, multiply_add(offsets, weight, load(out, sums + feature, 8)))
        square = total(squares)
        out[cluster, width] += weight * np.sqrt(square)
        out[cluster, width + 1] += weight * square
