"""Merging the pairs of clusters that add the least inertia, many at once.

Ward, "Hierarchical grouping to optimize an objective function", 1963. Partners come from each
centre's nearest few, so there is no table of all pairs.
"""

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import neighbours
from gpukmeans.backends.exact import coarsen
from gpukmeans.backends.protocol import Backend

_PARTNERS = 10
_SHARE = 0.25
"""Of the clusters, at most this many go before prices are found again."""
_MATCHINGS = 2
_OVERPAY = 2.0
"""Merging one pair at a time would pay at least a known price. A pair may cost twice that."""


def merge(backend: Backend, centres: ndarray, weights: ndarray, k: int) -> tuple[ndarray, ndarray]:
    """The centres and weights when k are left of each problem's (B, more, d) and (B, more)."""
    while centres.shape[1] > k:
        centres, weights = _merge_pairs(backend, centres, weights, centres.shape[1] - k)
    return centres, weights


def merge_prices(backend: Backend, centres: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """(B * k, few): each cluster's partners, and the inertia that merging with each would add."""
    partners, squares = neighbours(backend, centres, centres, min(_PARTNERS, centres.shape[1]))
    own, theirs = weights.reshape(-1, 1), weights.take(partners)
    # This form cannot overflow, and gives both of a pair the same bits.
    light, heavy = np.minimum(own, theirs), np.maximum(own, theirs)
    prices = coarsen(squares * (light * (heavy / np.maximum(light + heavy, 1e-308))))
    prices[partners == np.arange(len(own))[:, None]] = np.inf
    return partners, prices


def _merge_pairs(
    backend: Backend, centres: ndarray, weights: ndarray, most: int
) -> tuple[ndarray, ndarray]:
    batch, k, d = centres.shape
    partners, offers = merge_prices(backend, centres, weights)
    # Merges only raise prices, so the last of them would cost at least this.
    limits = _OVERPAY * np.sort(offers.min(axis=1).reshape(batch, k))[:, most, None]
    into, prices = _match(partners, offers)
    prices = prices.reshape(batch, k)
    count = max(min((prices <= limits).sum(axis=1).min(), most, int(_SHARE * k)), 1)
    cheapest = prices.argsort(kind="stable")[:, :count]
    gone = (cheapest + k * np.arange(batch)[:, None]).ravel()
    stays = np.ones(batch * k, bool)
    stays[gone] = False
    centres, weights, kept = centres.reshape(-1, d).copy(), weights.flatten(), into[gone]
    weights[kept] += weights[gone]
    shares = weights[gone] / np.maximum(weights[kept], 1e-308)
    centres[kept] += shares[:, None] * (centres[gone] - centres[kept])
    return centres[stays].reshape(batch, -1, d), weights[stays].reshape(batch, -1)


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
