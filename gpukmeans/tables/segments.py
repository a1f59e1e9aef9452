"""Describing each cluster in the table's own units, and naming it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukmeans.parallel import parallel_map
from gpukmeans.tables import members
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.values import Column, Values
from gpukmeans.tables.wording import shorten

_DESCRIBED_WIDTH = 32
"""The entries of a longer vector mean nothing one by one."""
_NOTABLE = 0.5
"""Standard deviations from the mean of all rows."""
_TRAITS, _TRAITS_IN_A_NAME = 5, 3


@dataclass(frozen=True)
class Segment:
    """One cluster of a table, as `cluster_table` describes it.

    Attributes
    ----------
    cluster : int
    name : str
        What sets it apart. No other cluster has the same name. It has up to three features that lie
        half a standard deviation from the overall mean; for an embedding, a category or a text.
    rows : int
    share : float
        Of the clustered rows, or of their weight.
    is_tiny : bool
        Whether it holds one row or none, or under 2% and under a tenth of an even share.
    means : dict
        Each feature's mean in original units, without the missing values.
    contrasts : dict
        How far each scaled mean is from that of all rows, in standard deviations.
    traits : list of str
        Up to five features that set it apart, the strongest first.
    typical : list of dict
        Up to five rows nearest its centre, each with its `row` (its place in the input) and `name`.
    categories : dict
        For each category column, the shares of its commonest values in this cluster.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import cluster_table
    >>> table = pa.table({"name": ["Ann", "Bo", "Cy", "Di"], "spend": [10, 12, 17, 95]})
    >>> segment = max(cluster_table(table, 2).segments, key=lambda segment: segment.rows)
    >>> segment.name, segment.means, segment.typical[0]
    ('low spend', {'spend': 13.0}, {'row': 'row 2', 'name': 'Bo'})
    """

    cluster: int
    name: str
    rows: int
    share: float
    is_tiny: bool
    means: dict[str, float]
    contrasts: dict[str, float]
    traits: list[str]
    typical: list[dict[str, str]]
    categories: dict[str, dict[str, float]]


class Profile(NamedTuple):
    segments: list[Segment]
    means: dict[str, float]
    """Of all rows, as are the categories' shares."""
    categories: dict[str, dict[str, float]]

    def telling(self, most: int) -> list[str]:
        """The features in which the clusters differ most, in the table's order."""

        def spread(name: str) -> float:
            return sum(it.share * it.contrasts[name] ** 2 for it in self.segments if it.share)

        chosen = set(sorted(self.means, key=spread, reverse=True)[:most])
        return [name for name in self.means if name in chosen]


@dataclass(frozen=True)
class ClusterTotals:
    """Weighted sums over some rows. Those of a table's pieces add up to the table's."""

    rows: np.ndarray
    """(k,), as is `mass`. The others are (described features, k)."""
    mass: np.ndarray
    known: np.ndarray
    """The weight of the values that are not missing."""
    offsets: np.ndarray
    """Of those values from the scaler's `fill`, which keeps the sums small."""
    scaled: np.ndarray
    """Of the features, up to a shift and a factor; and then of their squares."""
    squares: np.ndarray

    @classmethod
    def of(cls, features: Features, labels: np.ndarray, k: int) -> "ClusterTotals":
        weights, kept, scaler = features.weights, features.kept, features.preprocessor.scaler
        labels = labels.astype(np.intp)
        mass = np.bincount(labels, weights, k).astype(np.float64)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(labels, values if weights is None else values * weights, k)

        def add_up(described: tuple[Values, int]) -> np.ndarray:
            values, start = described
            data, width = values.data if kept is None else values.data[kept], values.column.width
            if values.column.kind == "category":
                counts = members.cross_count(labels, data, weights, k, width).T
                return np.stack([np.broadcast_to(mass, counts.shape), counts, counts, counts])
            sums = np.empty((4, width, k))
            for entry, at in enumerate(range(start, start + width)):
                offsets, known = data[:, entry] - scaler.fill[at], mass
                if len(values.missing):
                    known = total(is_known := ~np.isnan(offsets))
                    offsets[~is_known] = 0
                plain = scaled = total(offsets)
                if scaler.log[at] or features.preprocessor.scales_rows:
                    scaled = total(offsets := features.X[:, at])
                sums[:, entry] = known, plain, scaled, total(offsets * offsets)
            return sums

        parts = parallel_map(add_up, _described(features), 20 * len(labels))
        sums = np.concatenate([np.empty((4, 0, k)), *parts], axis=1)
        return cls(np.bincount(labels, minlength=k), mass, *sums)

    def __add__(self, other: "ClusterTotals") -> "ClusterTotals":
        return ClusterTotals(*map(np.add, vars(self).values(), vars(other).values()))


def describe(
    totals: ClusterTotals, features: Features, labels: np.ndarray, distances: np.ndarray
) -> Profile:
    """`features` may be a sample of the rows in `totals`: it gives members and categories."""
    described, k, mass = _described(features), len(totals.rows), totals.mass.sum()
    columns = {name: it.column for it, _ in described for name in it.column.features}
    names = [name for it, _ in described for name in it.column.features]
    places = [start + entry for it, start in described for entry in range(it.column.width)]
    origin = features.preprocessor.scaler.fill[places]
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = totals.scaled.sum(axis=1) / mass
        deviation = np.sqrt(totals.squares.sum(axis=1) / mass - centre**2)
        contrasts = (totals.scaled / totals.mass).T - centre
        contrasts = np.nan_to_num(contrasts / deviation, posinf=0, neginf=0).round(6)
        means = (totals.offsets / totals.known).T + origin
        overall = totals.offsets.sum(axis=1) / totals.known.sum(axis=1) + origin
    for values in (means, overall):  # the origin leaves a last-digit error, which shows 0 as 1e-17
        values[abs(values) < 1e-12 * abs(origin)] = 0

    def by_name(values: np.ndarray) -> dict[str, float]:
        return dict(zip(names, values.tolist(), strict=True))

    typical = members.typical_rows(features, labels, distances, k)
    shares, all_shares = members.category_shares(features, labels, k)
    has_words = bool(all_shares) or any(row["name"] for rows in typical for row in rows)
    # An embedding's entries name a cluster only if nothing else can.
    columns = {name: it for name, it in columns.items() if it.kind != "vector" or not has_words}
    segments = []
    for at, (size, share) in enumerate(zip(totals.rows.tolist(), totals.mass / mass, strict=True)):
        apart, is_tiny = by_name(contrasts[at]), size <= 1 or share < min(0.02, 0.1 / k)
        notable = [name for name in columns if abs(apart[name]) >= _NOTABLE]
        traits = sorted(notable, key=lambda name: (-abs(apart[name]), name))[:_TRAITS]
        facts = by_name(means[at]), apart, traits, typical[at], shares[at]
        segment = Segment(at, "", size, float(share), bool(is_tiny), *facts)
        segments.append(replace(segment, name=_name(segment, columns, all_shares)))
    return Profile(_told_apart(segments, columns), by_name(overall), all_shares)


def _described(features: Features) -> list[tuple[Values, int]]:
    """The columns that have a profile, each with the index of its first feature."""
    starts = np.cumsum([0, *(it.column.width for it in features.values)]).tolist()
    return [
        (it, start)
        for it, start in zip(features.values, starts, strict=False)
        if it.column.kind != "vector" or it.column.width <= _DESCRIBED_WIDTH
    ]


def _name(
    segment: Segment, columns: dict[str, Column], all_shares: dict[str, dict[str, float]]
) -> str:
    def trait(name: str) -> str:
        words = ("less", "more") if columns[name].kind == "category" else ("low", "high")
        return f"{words[segment.contrasts[name] > 0]} {shorten(name, 40)}"

    if not segment.rows:
        return "empty"
    if columns:
        return ", ".join(map(trait, segment.traits[:_TRAITS_IN_A_NAME])) or "near the average"
    leads = [
        (share - all_shares[column][value], f"mostly {shorten(f'{column}={value}')}")
        for column, shares in segment.categories.items()
        for value, share in shares.items()
        if share > 0.5 and share > all_shares[column][value] + 0.25
    ]
    return max(leads)[1] if leads else _like(segment) or f"cluster {segment.cluster}"


def _like(segment: Segment) -> str:
    name = segment.typical[0]["name"] if segment.typical else ""
    return name and f'like "{shorten(name, 50)}"'


def _told_apart(segments: list[Segment], columns: dict[str, Column]) -> list[Segment]:
    """Clusters that share a name get the feature in which each differs most from the others."""
    groups, names = defaultdict(list), [it.name for it in segments]
    for it in segments:
        groups[it.name].append(it)
    for group in (it for it in groups.values() if len(it) > 1 and it[0].rows):
        contrasts = np.array([[it.contrasts[name] for name in columns] for it in group])
        for it, leads in zip(group, contrasts - contrasts.mean(axis=0), strict=True):
            difference = _like(it)
            if columns:
                name = shorten([*columns][at := int(abs(leads).argmax())], 40)
                difference = f"{'higher' if leads[at] > 0 else 'lower'} {name}"
            names[it.cluster] += f" ({difference})" * bool(difference)
    counts = Counter(names)
    return [
        replace(it, name=name + f" #{it.cluster}" * (counts[name] > 1))
        for it, name in zip(segments, names, strict=True)
    ]
