"""`Backend.ward` in NumPy: the oracle for its kernel."""

import numpy as np
from numpy import ndarray

from gpukmeans.backends.exact import coarsen


def merge_price(squares: ndarray, weights: ndarray, others: ndarray) -> ndarray:
    """The inertia that merging adds. This form cannot overflow, and is the same both ways round."""
    light, heavy = np.minimum(weights, others), np.maximum(weights, others)
    return coarsen(squares * (light * (heavy / np.maximum(light + heavy, 1e-308))))


def ward(centres: ndarray, weights: ndarray, k: int) -> tuple[ndarray, ndarray, ndarray]:
    (batch, have, d), centres, weights = centres.shape, centres.copy(), weights.copy()
    each, stays = np.arange(batch), np.ones((batch, have), bool)

    def prices_of(cluster: ndarray | int) -> ndarray:
        gaps = centres - centres[each, cluster, None]
        squares = np.einsum("bkd,bkd->bk", gaps, gaps)
        prices = np.where(
            stays, merge_price(squares, weights[each, cluster, None], weights), np.inf
        )
        prices[each, cluster] = np.inf
        return prices

    table = np.stack([*map(prices_of, range(have))], axis=1)
    for _ in range(have - k):
        kept, gone = np.divmod(table.reshape(batch, -1).argmin(axis=1), have)
        weights[each, kept] += weights[each, gone]
        shares = weights[each, gone] / np.maximum(weights[each, kept], 1e-308)
        centres[each, kept] += shares[:, None] * (centres[each, gone] - centres[each, kept])
        stays[each, gone] = False
        table[each, gone] = table[each, :, gone] = np.inf
        table[each, kept] = table[each, :, kept] = prices_of(kept)
    return (
        centres[stays].reshape(batch, k, d),
        weights[stays].reshape(batch, k),
        table.min(axis=(1, 2)),
    )
