"""Merging the pairs of clusters that add the least inertia, many at once.

Ward, "Hierarchical grouping to optimize an objective function", 1963. Partners come from each
centre's nearest few, so thousands of clusters need no table of all pairs.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import neighbours
from gpukmeans.backends.array_api.ward import merge_price
from gpukmeans.backends.protocol import Backend

_TABLE_WORK = 2e6
_PARTNERS = 16
_SHARE = 0.25
"""Of the clusters, at most this many go before prices are found again."""
_MATCHINGS = 2


def merge(backend: Backend, centres: ndarray, weights: ndarray, k: int) -> tuple[ndarray, ndarray]:
    """The centres and weights when k are left of each problem's (B, more, d) and (B, more)."""
    while centres.shape[1] > k:
        if _are_few(centres):
            return backend.ward(centres, weights, k)[:2]
        centres, weights = _merge_pairs(backend, centres, weights, centres.shape[1] - k)
    return centres, weights


def cheapest_merge(backend: Backend, centres: ndarray, weights: ndarray) -> ndarray:
    """(B,): the inertia that the first merge would add."""
    if _are_few(centres):
        return backend.ward(centres, weights, centres.shape[1])[2]
    return _offers(backend, centres, weights)[1].reshape(len(centres), -1).min(axis=1)


def _are_few(centres: ndarray) -> bool:
    """Whether one merge at a time, from a table of all pairs, is the quicker."""
    batch, k, d = centres.shape
    return k <= _PARTNERS or (k * k * (d + 16) <= _TABLE_WORK and batch * k * k <= 1 << 22)


def _offers(backend: Backend, centres: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """(B * k, few): each cluster's partners, and the inertia that merging with each would add."""
    partners, squares = neighbours(backend, centres, centres, _PARTNERS)
    prices = merge_price(squares, weights.reshape(-1, 1), weights.take(partners))
    prices[partners == np.arange(len(prices))[:, None]] = np.inf
    return partners, prices


def _merge_pairs(
    backend: Backend, centres: ndarray, weights: ndarray, most: int
) -> tuple[ndarray, ndarray]:
    batch, k, d = centres.shape
    partners, offers = _offers(backend, centres, weights)
    # Merges only raise prices, so the last of them would cost at least this. The last few may
    # cost a little more, which saves finding prices again for each.
    limits = np.sort(offers.min(axis=1).reshape(batch, k))[:, min(most + k // 32, k - 1), None]
    into, prices = _match(partners, offers)
    prices = prices.reshape(batch, k)
    count = max(min((prices <= limits).sum(axis=1).min(), most, int(_SHARE * k)), 1)
    cheapest = prices.argsort(kind="stable")[:, :count]
    gone = (cheapest + k * np.arange(batch)[:, None]).ravel()
    stays = np.ones(batch * k, bool)
    stays[gone] = False
    flat, weights, kept = centres.reshape(-1, d), weights.flatten(), into[gone]
    weights[kept] += weights[gone]
    shares = weights[gone] / np.maximum(weights[kept], 1e-308)
    left = flat[stays]
    left[stays.cumsum()[kept] - 1] += shares[:, None] * (flat[gone] - flat[kept])
    return left.reshape(batch, -1, d), weights[stays].reshape(batch, -1)


def _match(partners: ndarray, prices: ndarray) -> tuple[ndarray, ndarray]:
    """The cluster that each would go into, and the price: infinite if it is to stay.

    A pair is matched when neither has a cheaper offer.
    """
    everyone = np.arange(len(prices))
    into, losses = everyone.copy(), np.full(len(prices), np.inf)
    for _ in range(_MATCHINGS):
        choice = prices.argmin(axis=1)
        partner, price = partners[everyone, choice], prices[everyone, choice]
        # Ranks break ties, and each cluster takes part only in its best offer.
        rank = price.argsort(kind="stable").argsort()
        best = rank.copy()
        np.minimum.at(best, partner, rank)
        gone = ((best == rank) & (best[partner] == rank) & (price < np.inf)).nonzero()[0]
        kept = partner[gone]
        into[gone], losses[gone] = kept, price[gone]
        is_taken = np.zeros(len(prices), bool)
        is_taken[gone] = is_taken[kept] = True
        prices[is_taken[:, None] | is_taken[partners]] = np.inf
    return into, losses
