"""Measuring each k: fits of the rows, of noise shaped like them, and of reweighted rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.algorithms.sampling import Sampler
from gpukmeans.metrics.dispersion import Dispersion
from gpukmeans.metrics.inputs import EncodedLabels
from gpukmeans.selection.borders import border_density
from gpukmeans.selection.choice import Scores
from gpukmeans.selection.descent import Fit, fit_each
from gpukmeans.selection.elbow import Elbow, are_strays, find_elbow
from gpukmeans.selection.reference import against_noise, mean_silhouettes
from gpukmeans.sources.memory import MemorySource

_PROBE_ROWS = 1500
"""The gap and the stability take many fits, so they are measured on about this many rows."""
_LEAST_WEIGHT = 1e-30
"""Of the largest. A lighter row would be weightless in a subset, whose weights are float32."""
_THIN_BORDER = 0.5
_TRIMMINGS = 4
_MOST_OUTLIERS = 0.05
_SEGMENT_SHARE = 0.01
"""A smaller cluster is a skewed column's tail, unless it makes a sharp bend."""


class Sweep(NamedTuple):
    table: list[Scores]
    elbow: Elbow
    n_sampled: int
    n_outliers: int


def measure(
    source: MemorySource,
    ks: list[int],
    size: int,
    n_references: int,
    n_seeds: int,
    rng: np.random.Generator,
) -> Sweep:
    """The table for sorted `ks` that start with 1."""
    # Two neighbouring k can all but tie. The same rows should still get the same one every time.
    for_sample, (for_probe, for_noise, for_seeds) = np.random.default_rng(0), rng.spawn(3)
    sample = _draw(source, size, ks[-1], for_sample)
    if sample.n_rows <= ks[1]:
        raise ValueError(f"k={ks[1]} needs more rows than that, but X has {sample.n_rows}.")
    n_sampled, mass = sample.n_rows, source.host_weights().sum() / sample.host_weights().sum()
    sample, fits, elbow = _fit_without_outliers(sample, ks, for_sample)
    ks, mass = [found.k for found in fits], mass * sample.host_weights().sum()
    columns: dict[str, Any] = {"inertia": [float(mass * found.variance) for found in fits]}
    if len(ks) > 1:
        columns |= _indices(
            sample, fits, source.n_rows if source.weights is None else sample.n_rows
        )
    if len(ks) > 1 and (n_references or n_seeds):
        probe = _draw(sample, max(_PROBE_ROWS, 50 * ks[-1]), ks[-1], for_probe)
        fits = fits if probe is sample else fit_each(probe, ks, for_probe)
        if n_references:
            columns |= against_noise(probe, fits, n_references, for_noise)
        if n_seeds:
            columns["stability"] = _stability(probe, fits, for_seeds.spawn(n_seeds))
    table = [
        Scores(k, **{name: float(column[at]) for name, column in columns.items()})
        for at, k in enumerate(ks)
    ]
    return Sweep(table, elbow, n_sampled, n_sampled - sample.n_rows)


def _fit_without_outliers(
    rows: MemorySource, ks: list[int], rng: np.random.Generator
) -> tuple[MemorySource, list[Fit], Elbow]:
    """The rows that take a cluster of their own at the elbow are left out, and the rest refitted.

    Where they are too many for that, the elbow is sought among the k that have no such cluster.
    """
    fewest = rows.n_rows - max(_MOST_OUTLIERS * rows.n_rows, rows.n_rows >= 10)
    step = ks[-1] - ks[-2] if len(ks) > 2 else 1
    wanted = [*ks, ks[-1] + step, ks[-1] + 2 * step]

    def fit_all(rows: MemorySource) -> list[Fit]:
        return _until_exact(fit_each(rows, [k for k in wanted if k < rows.n_rows], rng))

    def is_apart(at: int) -> bool:
        X = rows.backend.to_host(rows.take(np.arange(rows.n_rows)))
        return border_density(X, rows.host_weights(), fits[at].encoded) < _THIN_BORDER

    fits, elbow = fit_all(rows), Elbow(0, False)
    for turn in range(_TRIMMINGS + 1 if len(fits) > 1 else 0):
        fitted, weights = np.array([found.k for found in fits]), rows.host_weights()
        masses = [found.encoded.masses(weights) for found in fits]
        strays = [are_strays(it.encoded.sizes, mass) for it, mass in zip(fits, masses, strict=True)]
        curve = fitted, np.array([found.variance for found in fits]), ks[-1], is_apart
        is_tried = (fitted > 1) & (fitted <= ks[-1])
        elbow = find_elbow(*curve, is_tried)
        rest = np.flatnonzero(~strays[elbow.at][fits[elbow.at].encoded.codes])
        if turn == _TRIMMINGS or not fewest <= len(rest) < rows.n_rows:
            break
        if len(again := fit_all(others := rows.subset(rest, weights[rest]))) == 1:
            break
        rows, fits = others, again
    if len(fits) > 1:
        is_clean = is_tried & [not stray.any() for stray in strays]
        elbow = find_elbow(*curve, is_clean) if is_clean.any() else elbow
        is_large = is_clean & [mass.min() >= _SEGMENT_SHARE * mass.sum() for mass in masses]
        elbow = find_elbow(*curve, is_large) if is_large.any() and not elbow.is_sharp else elbow
    return rows, [found for found in fits if found.k <= ks[-1]], elbow


def _draw(source: MemorySource, size: int, k: int, rng: np.random.Generator) -> MemorySource:
    """About `size` rows of positive weight that stand for all, or all if they are few."""
    rows = Sampler(source, k, rng).summary(size)
    weights = rows.host_weights()
    counted = np.flatnonzero(weights > _LEAST_WEIGHT * weights.max())
    return rows if len(counted) == rows.n_rows else rows.subset(counted, weights[counted])


def _until_exact(fits: list[Fit]) -> list[Fit]:
    """Once every distinct row has a centre, a larger k means nothing."""
    for at, found in enumerate(fits):
        if found.variance == 0:
            return [*fits[:at], found._replace(k=len(found.encoded.sizes))]
    return fits


def _indices(sample: MemorySource, fits: list[Fit], n_rows: int) -> dict[str, Any]:
    spreads = [Dispersion.of(sample.backend, sample.block, found.encoded) for found in fits[1:]]
    ratios = [
        spread.calinski_harabasz(n_rows) if spread.inertia else math.inf for spread in spreads
    ]
    return {
        "silhouette": mean_silhouettes(sample, fits),
        "davies_bouldin": [math.nan, *(each.davies_bouldin(sample.backend) for each in spreads)],
        "calinski_harabasz": [math.nan, *ratios],
        "smallest": [1.0, *(each.masses.min() / each.masses.sum() for each in spreads)],
    }


def _stability(
    probe: MemorySource, fits: list[Fit], rngs: list[np.random.Generator]
) -> list[float]:
    """Each seed also draws new weights: a bootstrap that drops no row, so no small cluster."""
    weights, ks, kept = probe.host_weights(), [found.k for found in fits[1:]], []
    for rng in rngs:
        shaken = weights * rng.standard_exponential(probe.n_rows)
        again = fit_each(probe.subset(np.arange(probe.n_rows), shaken), ks, rng)
        pairs = zip(fits[1:], again, strict=True)
        kept.append([_overlap(old.encoded, new.encoded, weights) for old, new in pairs])
    return [math.nan, *np.mean(kept, axis=0)]


def _overlap(old: EncodedLabels, new: EncodedLabels, weights: np.ndarray) -> float:
    """The share of weight that stays with most of its cluster, in the worse direction."""
    shape = len(old.sizes), len(new.sizes)
    cells = np.ravel_multi_index((old.codes, new.codes), shape)
    shared = np.bincount(cells, weights, math.prod(shape)).reshape(shape)
    return min(shared.max(axis=0).sum(), shared.max(axis=1).sum()) / shared.sum()
