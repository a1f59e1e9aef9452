"""More centres for the clusters with the most error, all at once.

Linde, Buzo and Gray, "An algorithm for vector quantizer design", 1980.
"""

import math

import numpy as np
from numpy import ndarray

from gpukmeans.algorithms.descent import Clusters, Problems
from gpukmeans.algorithms.progress import report

GROWTH = 4
"""The most by which one split multiplies the centres."""
_MOST_CHILDREN = 8
"""Of one cluster, where its shortlist must hold them all."""
_LUCK = 0.75
"""Up to this share of a cluster's error goes uncounted, so that each split tries other places."""
_UNITS = 2.0**40


def grow(
    problems: Problems, clusters: Clusters, k: int, steps: int, rng: np.random.Generator
) -> Clusters:
    """Split until there are k, with that many steps of descent after each time."""
    while (have := clusters.k) < k:
        splits = math.ceil(math.log(k / have, GROWTH) - 1e-9)
        count = min(math.ceil(have * (k / have) ** (1 / splits)), k) - have
        report(f"Splitting {have} clusters into {have + count}")
        clusters = _split(problems, clusters, count, steps, rng)
    return clusters


def draw_within(
    masses: ndarray, edges: ndarray, runs: ndarray, rng: np.random.Generator
) -> ndarray:
    """A position in each of some runs between `edges`, drawn by whole-number mass."""
    running = np.concatenate([[0], masses.cumsum()])
    low, high = running[edges[runs]], running[edges[runs + 1]]
    drawn = low + (rng.random(runs.shape) * (high - low)).astype(np.int64)
    return np.minimum(running.searchsorted(drawn, side="right") - 1, len(masses) - 1)


def in_units(values: ndarray, totals: ndarray) -> ndarray:
    """Shares of their totals as whole numbers, which add up alike wherever they were measured."""
    return np.ceil(values / np.maximum(totals, 1e-300) * _UNITS).astype(np.int64)


def _parents(needs: ndarray, sizes: ndarray, count: int, is_in_full: bool) -> ndarray:
    """(B, count): children are shared out like seats among parties, by highest averages.

    With many features, one cluster can hold all the groups that lack a centre, and need many.
    """
    (batch, k), most = needs.shape, _MOST_CHILDREN
    if is_in_full:
        share = np.max(needs.max(axis=1) / np.maximum(needs.sum(axis=1), 1e-300))
        most = max(most, min(math.ceil(share * count), sizes.max()))
    ranks = np.arange(1, most + 1)
    claims = needs.reshape(-1, 1) / -ranks
    claims[sizes[:, None] <= ranks] = 0.0  # every child needs a row
    seats = claims.reshape(batch, -1).argsort(kind="stable")[:, :count]
    return seats // most + k * np.arange(batch)[:, None]


def _split(
    problems: Problems, clusters: Clusters, count: int, steps: int, rng: np.random.Generator
) -> Clusters:
    (batch, k, d), sample, inertia = clusters.centres.shape, problems.sample, clusters.inertia
    masses = in_units(clusters.costs, inertia[:, None]).ravel()
    errors = np.bincount(clusters.labels, masses, batch * k)
    needs = errors * np.sqrt(clusters.weights.ravel()) if problems.favours_size else errors
    needs = (needs * rng.uniform(1 - _LUCK, 1, batch * k)).reshape(batch, k)
    edges = clusters.labels.searchsorted(np.arange(batch * k + 1, dtype=np.int32))
    parents = _parents(needs, edges[1:] - edges[:-1], count, problems.splits_in_full(k + count))
    drawn = clusters.rows[draw_within(masses, edges, parents, rng)]

    homes = clusters.centres.reshape(-1, d)[parents]
    ways = sample.backend.to_host(sample.take(drawn.ravel())).reshape(homes.shape) - homes
    # With many features a mean is nearer to every row than another row is, so a child that started
    # on a row would stay that row alone. It goes a third of the way, and further for a far row.
    squares = np.einsum("bkd,bkd->bk", ways, ways)
    weights = np.maximum(clusters.weights.ravel()[parents], 1e-300)
    variances = errors[parents] * (inertia[:, None] / _UNITS) / weights
    shares = np.ceil(16 * squares / np.maximum(squares + 2.01 * variances, 1e-300)) / 16
    centres = np.concatenate([clusters.centres, homes + shares[..., None] * ways], axis=1)
    anchors = np.concatenate([clusters.centres, homes + 2.0**-20 * ways], axis=1)
    return problems.improve(clusters, centres, steps, anchors)
