"""Describing each cluster in the table's own units, and naming it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukmeans.tables import parallel
from gpukmeans.tables.preparing import Prepared
from gpukmeans.tables.scaling import Scaling
from gpukmeans.tables.wording import shorten

_DESCRIBED_WIDTH = 32
"""The entries of a longer vector mean nothing one by one."""
_NOTABLE = 0.5
"""Standard deviations from the mean of all rows."""
_TRAITS_IN_A_NAME = 3


@dataclass(frozen=True)
class Segment:
    cluster: int
    name: str
    rows: int
    share: float
    """Of the clustered rows, or of their weight."""
    is_tiny: bool
    """It holds one row or none, or under 2% and under a tenth of an even share."""
    means: dict[str, float]
    """In original units, without the gaps. For a one-hot feature, the share of rows."""
    contrasts: dict[str, float]
    """How far each scaled mean is from that of all rows, in standard deviations."""

    def traits(self, most: int) -> list[str]:
        """The features that set it apart, the strongest first."""
        return _traits(self.contrasts, most)


class Profile(NamedTuple):
    segments: list[Segment]
    means: dict[str, float]
    """Of all rows."""

    def telling(self, most: int) -> list[str]:
        """The features in which the clusters differ most, in the table's order."""

        def spread(name: str) -> float:
            return sum(it.share * it.contrasts[name] ** 2 for it in self.segments if it.share)

        chosen = set(sorted(self.means, key=spread, reverse=True)[:most])
        return [name for name in self.means if name in chosen]


def profile(prepared: Prepared, labels: np.ndarray, k: int) -> Profile:
    recipe, weights = prepared.recipe, prepared.weights
    owners = [at for at, it in enumerate(recipe.ingredients) for _ in range(it.width)]
    is_shown = [it.kind != "vector" or it.width <= _DESCRIBED_WIDTH for it in recipe.ingredients]
    shown = np.flatnonzero(np.array(is_shown)[owners])
    all_names = recipe.features
    names = [all_names[at] for at in shown]
    is_category = [recipe.ingredients[owners[at]].kind == "category" for at in shown]
    categories = {name for name, is_one in zip(names, is_category, strict=True) if is_one}

    rows = np.bincount(labels, minlength=k)
    mass = np.bincount(labels, weights, k).astype(np.float64)
    scaling = Scaling(*(part[shown] for part in recipe.scaling))
    origin = prepared.X[0, shown].astype(np.float64)
    offsets, squares, logged = _sums(prepared, labels, k, shown, origin, scaling)
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = offsets.sum(axis=0) / mass.sum()
        deviation = np.sqrt(np.maximum(squares / mass.sum() - centre**2, 0))
        contrasts = np.nan_to_num(
            (offsets / mass[:, None] - centre) / deviation, posinf=0, neginf=0
        )
        totals = scaling.undo(offsets / np.maximum(mass, 1e-300)[:, None] + origin) * mass[:, None]
        totals[:, scaling.log] = logged
        counted = np.repeat(mass[:, None], len(shown), axis=1)
        for at, feature in enumerate(shown):
            filled = prepared.filled[owners[feature]]
            if len(filled) and recipe.ingredients[owners[feature]].width == 1:
                gaps = np.bincount(labels[filled], None if weights is None else weights[filled], k)
                totals[:, at] -= gaps * scaling.fill[at]
                counted[:, at] -= gaps
        means = np.where(counted > 1e-9 * mass[:, None], totals / counted, np.nan)
        overall = totals.sum(axis=0) / counted.sum(axis=0)

    def by_name(values: np.ndarray) -> dict[str, float]:
        # Undoing the scaling leaves a last-digit error, which would show a mean of 0 as 1e-17.
        values = np.where(np.abs(values) < 1e-12 * deviation * scaling.scale, 0.0, values)
        return dict(zip(names, values.tolist(), strict=True))

    segments = []
    for cluster, share in enumerate((mass / mass.sum()).tolist()):
        apart = dict(zip(names, contrasts[cluster].round(6).tolist(), strict=True))
        name = _name(apart, categories) if names else f"cluster {cluster}"
        size = int(rows[cluster])
        is_tiny = size <= 1 or share < min(0.02, 0.1 / k)
        mean = by_name(means[cluster])
        segments.append(
            Segment(cluster, name if size else "empty", size, share, is_tiny, mean, apart)
        )
    return Profile(segments, by_name(overall))


def _sums(
    prepared: Prepared,
    labels: np.ndarray,
    k: int,
    shown: np.ndarray,
    origin: np.ndarray,
    scaling: Scaling,
) -> list[np.ndarray]:
    """Weighted: each cluster's offsets from the origin, all their squares, and logged originals."""
    X, weights = prepared.X, prepared.weights

    def add_up(rows: slice) -> list[np.ndarray]:
        def by_cluster(values: np.ndarray) -> np.ndarray:
            width = values.shape[1]
            cells = labels[rows, None].astype(np.intp) * width + np.arange(width)
            return np.bincount(cells.ravel(), values.ravel(), k * width).reshape(k, width)

        block = X[rows] if len(shown) == X.shape[1] else X[rows][:, shown]
        offsets = block - origin
        logged = scaling.undo(block)[:, scaling.log] if scaling.log.any() else offsets[:, :0]
        weighted = offsets
        if weights is not None:
            weighted, logged = offsets * weights[rows, None], logged * weights[rows, None]
        return [by_cluster(weighted), np.einsum("ij,ij->j", weighted, offsets), by_cluster(logged)]

    blocks = parallel.each_block(add_up, len(X), max(len(shown), 1))
    totals = next(blocks)
    for sums in blocks:
        totals = [total + part for total, part in zip(totals, sums, strict=True)]
    return totals


def _traits(contrasts: dict[str, float], most: int) -> list[str]:
    notable = [name for name, contrast in contrasts.items() if abs(contrast) >= _NOTABLE]
    return sorted(notable, key=lambda name: (-abs(contrasts[name]), name))[:most]


def _name(contrasts: dict[str, float], categories: set[str]) -> str:
    def trait(name: str) -> str:
        words = ("less", "more") if name in categories else ("low", "high")
        return f"{words[contrasts[name] > 0]} {shorten(name, 40)}"

    return ", ".join(map(trait, _traits(contrasts, _TRAITS_IN_A_NAME))) or "near the average"
