"""Each cluster's sums of the features, from which its means and contrasts follow."""

from dataclasses import dataclass

import numpy as np

from gpukmeans.arrays import order_by, slabs
from gpukmeans.parallel import parallel_map
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.scaling import Scaler
from gpukmeans.tables.values import Values

_DESCRIBED_WIDTH = 32
"""The entries of a longer vector mean nothing one by one."""
_BLOCK_CELLS = 1 << 17
_DIGITS = 14
"""Of a mean. Scaling leaves an error in the last ones, which would show 0 as 1e-17."""


def described(features: Features) -> tuple[list[Values], np.ndarray]:
    """The columns that have a profile, and the indices of their features."""
    columns = [it.column for it in features.values]
    chosen = [it.kind != "vector" or it.width <= _DESCRIBED_WIDTH for it in columns]
    places = np.flatnonzero(np.repeat(chosen, [it.width for it in columns]))
    return [it for it, is_chosen in zip(features.values, chosen, strict=True) if is_chosen], places


@dataclass(frozen=True)
class ClusterTotals:
    """Weighted sums over some rows. Those of a table's pieces add up to the table's."""

    rows: np.ndarray
    """(k,), as is `mass`. The next three are (k, described features)."""
    mass: np.ndarray
    known: np.ndarray
    """The weight of the values that are not missing."""
    offsets: np.ndarray
    """Of those values from the scaler's `fill`, which keeps the sums small."""
    scaled: np.ndarray
    """The same in scaled units."""
    squares: np.ndarray
    """Of the scaled offsets, for all clusters together."""

    @classmethod
    def of(cls, features: Features, labels: np.ndarray, k: int) -> "ClusterTotals":
        (values, places), weights, X = described(features), features.weights, features.X
        scaler, is_linear = features.preprocessor.scaler, features.preprocessor.is_linear
        origin = scaler.apply(scaler.fill[None].copy())[0, places]
        order = order_by(labels if len(places) else labels[:0], k)

        def add_up(part: slice) -> tuple[np.ndarray, ...]:
            rows = order[part]
            firsts = np.flatnonzero(np.diff(own := labels[rows], prepend=-1))

            def weighted(block: np.ndarray) -> np.ndarray:
                return block if weights is None else block * weights[rows, None]

            block = X.take(rows, axis=0) if len(places) == X.shape[1] else X[np.ix_(rows, places)]
            block = block.astype(np.float64, copy=False)
            terms = weighted(np.subtract(block, origin, out=block))
            scaled, squares = np.add.reduceat(terms, firsts), np.einsum("ij,ij->j", terms, block)
            if is_linear:
                return own[firsts], scaled * scaler.scale[places], scaled, squares
            raw = np.hstack([it.block(features.in_table(rows)) for it in values])
            offsets = np.nan_to_num(raw - scaler.fill[places], copy=False)
            return own[firsts], np.add.reduceat(weighted(offsets), firsts), scaled, squares

        (offsets, scaled), squares = np.zeros((2, k, len(places))), np.zeros(len(places))
        blocks = slabs(len(order), max(_BLOCK_CELLS // max(len(places), 1), 64))
        for clusters, *sums in parallel_map(add_up, blocks, 6 * _BLOCK_CELLS):
            offsets[clusters] += sums[0]
            scaled[clusters] += sums[1]
            squares += sums[2]
        sizes = np.bincount(labels, minlength=k)
        mass = sizes.astype(np.float64) if weights is None else np.bincount(labels, weights, k)
        known = mass[:, None] - _missing_weights(features, values, labels, k)
        return cls(sizes, mass, known * (known > 1e-12 * mass[:, None]), offsets, scaled, squares)

    def __add__(self, other: "ClusterTotals") -> "ClusterTotals":
        return ClusterTotals(*map(np.add, vars(self).values(), vars(other).values()))

    def contrasts(self) -> np.ndarray:
        """How far each scaled mean is from that of all rows, in standard deviations."""
        with np.errstate(invalid="ignore", divide="ignore"):
            centre = self.scaled.sum(axis=0) / self.mass.sum()
            deviation = np.sqrt(self.squares / self.mass.sum() - centre**2)
            contrasts = (self.scaled / self.mass[:, None] - centre) / deviation
        return np.nan_to_num(contrasts, posinf=0, neginf=0).round(6)

    def means(self, scaler: Scaler, places: np.ndarray) -> np.ndarray:
        """In the columns' own units: a line for each cluster, and a last one for all rows."""
        offsets, known = (np.vstack([it, it.sum(axis=0)]) for it in (self.offsets, self.known))
        origin, shift = scaler.fill[places], scaler.shift[places] * ~scaler.log[places]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            means = offsets / known + origin
            digits = _DIGITS - np.ceil(np.log10(abs(means) + abs(origin) + abs(shift)))
            rounded = np.rint(means * 10**digits) / 10**digits + 0.0
        return np.where(np.isfinite(rounded), rounded, means)


def _missing_weights(
    features: Features, values: list[Values], labels: np.ndarray, k: int
) -> np.ndarray:
    """(k, described features)"""
    found = np.zeros((sum(it.column.width for it in values), k))
    if any(len(it.missing) for it in values):
        weights = np.ones(len(labels)) if features.weights is None else features.weights
        labels, weights, start = features.spread(labels, 0), features.spread(weights, 0), 0
        for it in values:
            for entry in range(it.column.width if len(rows := it.missing) else 0):
                own = rows[np.isnan(it.data[rows, entry])] if it.column.kind == "vector" else rows
                found[start + entry] = np.bincount(labels[own], weights[own], k)
            start += it.column.width
    return found.T
