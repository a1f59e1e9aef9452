"""Choosing two directions in which to look at the rows, and how much of that plane to show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import slabs
from gpukmeans.plots.common import shortened
from gpukmeans.sources.memory import MemorySource

_SLAB_CELLS = 1 << 20
_FAR = 10.0
"""A row is far when it lies this many times beyond the range of 98% of the rows."""


class Plane(NamedTuple):
    origin: np.ndarray
    directions: np.ndarray
    """(d, 2)"""
    titles: tuple[str, str]

    @classmethod
    def of(
        cls, source: MemorySource, names: list[str], features: Sequence[int | str] | None
    ) -> "Plane":
        """The chosen columns, the only ones, or else the first two principal components."""
        d = source.n_features
        if features is None and d > 2:
            return cls._principal(source)
        chosen = list(range(d)) if features is None else _column_numbers(features, names)
        directions = np.zeros((d, 2))
        directions[chosen, range(len(chosen))] = 1
        x_title, y_title, *_ = *(shortened(names[at]) for at in chosen), ""
        return cls(np.zeros(d), directions, (x_title, y_title))

    @classmethod
    def _principal(cls, source: MemorySource) -> "Plane":
        size = min(max(4 * _SLAB_CELLS // source.n_features, 256), 4096)
        rng = np.random.default_rng(0)
        rows = source.backend.to_host(source.take(source.draw(size, rng)[0]))
        # A far row would claim a component for itself.
        lengths = np.linalg.norm(rows - np.median(rows[:: 1 + len(rows) // 256], axis=0), axis=1)
        rows = rows[lengths <= (_FAR * np.quantile(lengths, 0.98) or np.inf)]
        origin = rows.mean(axis=0)
        rows = np.vstack([rows - origin, np.zeros_like(origin)])  # so that there are two at least
        if source.n_features > 64:  # only the leading components matter: narrow down to them
            basis = rng.normal(size=(source.n_features, 32))
            for _ in range(4):
                basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
        else:
            basis = np.eye(source.n_features)
        _, spreads, turns = np.linalg.svd(rows @ basis, full_matrices=False)
        directions = basis @ turns[:2].T
        directions *= np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
        first, second = spreads[:2] ** 2 / (np.sum(rows**2) or 1.0)
        titles = f"component 1 ({first:.0%} of variance)", f"component 2 ({second:.0%} of variance)"
        return cls(origin, directions, titles)

    def place(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.directions

    def place_rows(self, source: MemorySource) -> np.ndarray:
        """(n, 2) on the host: only these leave the device."""
        backend = source.backend
        origin, directions = backend.asarray(self.origin), backend.asarray(self.directions)
        places = np.empty((source.n_rows, 2))
        for rows in slabs(source.n_rows, _SLAB_CELLS // source.n_features):
            offsets = source.take(np.arange(rows.start, rows.stop)) - origin
            places[rows] = backend.to_host(offsets @ directions)
        if source.n_features == 1:  # spread out, so that the density shows
            places[:, 1] = np.random.default_rng(0).uniform(-1, 1, source.n_rows)
        return places


def view(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest corner of a box around all but the far rows."""
    low, high = np.quantile(places[:: max(1, len(places) // 20_000)], [0.01, 0.99], axis=0)
    reach = np.where(high > low, _FAR * (high - low), np.inf)
    near = [
        column[(column >= start) & (column <= stop)]
        for column, start, stop in zip(places.T, low - reach, high + reach, strict=True)
    ]
    low, high = np.array([(column.min(), column.max()) for column in near]).T
    margin = np.where(high > low, 0.04 * (high - low), np.maximum(0.04 * np.abs(high), 0.5))
    return low - margin, high + margin


def _column_numbers(features: Sequence[int | str], names: list[str]) -> list[int]:
    if isinstance(features, str) or len(features) != 2:
        raise ValueError(f"features must be a pair of column names or numbers, not {features!r}.")
    for feature in features:
        if feature not in names and feature not in range(len(names)):
            raise ValueError(f"X has no column {feature!r}.")
    return [names.index(feature) if isinstance(feature, str) else feature for feature in features]
