"""Measuring each k: fits of the rows, of noise shaped like them, and of reweighted rows."""

import math
from typing import Any

import numpy as np

from gpukmeans.algorithms.sampling import Sampler
from gpukmeans.metrics.dispersion import Dispersion
from gpukmeans.metrics.inputs import EncodedLabels
from gpukmeans.selection.choice import Scores
from gpukmeans.selection.descent import Fit, fit_each
from gpukmeans.selection.reference import against_noise, mean_silhouettes
from gpukmeans.sources.memory import MemorySource

_PROBE_ROWS = 1500
"""The gap and the stability take many fits, so they are measured on about this many rows."""
_LEAST_WEIGHT = 1e-30
"""Of the largest. A lighter row would be weightless in a subset, whose weights are float32."""


def measure(
    source: MemorySource,
    ks: list[int],
    size: int,
    n_references: int,
    n_seeds: int,
    rng: np.random.Generator,
) -> tuple[list[Scores], int]:
    """The table for sorted `ks` that start with 1, and how many rows it was measured on."""
    for_sample, for_probe, for_noise, for_seeds = rng.spawn(4)
    sample = _draw(source, size, ks[-1], for_sample)
    if sample.n_rows <= ks[1]:
        raise ValueError(f"k={ks[1]} needs more rows than that, but X has {sample.n_rows}.")
    fits = _until_exact(fit_each(sample, [k for k in ks if k < sample.n_rows], for_sample))
    ks = [found.k for found in fits]
    mass = source.n_rows if source.weights is None else source.host_weights().sum()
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
    return table, sample.n_rows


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
