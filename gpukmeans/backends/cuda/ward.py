"""Merging a few hundred clusters, in one launch."""

import numpy as np
from numpy import ndarray

from gpukmeans.arrays import to_host
from gpukmeans.backends.cuda.gpu import THREADS, Gpu, Kernel, lanes_for

WARD = Kernel("ward.cu", "ward")


def ward(gpu: Gpu, centres: ndarray, weights: ndarray, k: int) -> tuple[ndarray, ndarray, ndarray]:
    batch, have, d = centres.shape
    clusters = gpu.adopt(np.append(np.dstack([centres, weights]), np.zeros(batch)))
    args = clusters, gpu.empty((batch, have, have), np.float64), have, d, k, lanes_for(d)
    gpu.launch(WARD, (batch, 1), *args, shared=16 * THREADS // 32)
    merged, prices = np.split(to_host(clusters), [-batch])
    merged = merged.reshape(-1, d + 1)
    left = merged[merged[:, d] >= 0].reshape(batch, k, d + 1)
    return left[..., :d].copy(), left[..., d].copy(), prices
