"""Describing each cluster in the table's own units, and naming it."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukmeans.tables import members
from gpukmeans.tables.cluster_totals import ClusterTotals, described
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.values import Column
from gpukmeans.tables.wording import shorten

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
        spreads = sum(it.share * np.square([*it.contrasts.values()]) for it in self.segments)
        names = list(self.means)
        return [names[at] for at in np.sort(np.argsort(-spreads, kind="stable")[:most])]


def describe(
    totals: ClusterTotals, features: Features, labels: np.ndarray, distances: np.ndarray
) -> Profile:
    """`features` may be a sample of the rows in `totals`: it gives members and categories."""
    k, mass, (values, places) = len(totals.rows), totals.mass.sum(), described(features)
    names = [name for it in values for name in it.column.features]
    columns = dict(
        zip(names, (it.column for it in values for _ in range(it.column.width)), strict=True)
    )
    contrasts = totals.contrasts()
    *means, overall = totals.means(features.preprocessor.scaler, places)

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
        notable = [(-gap, name) for name in columns if (gap := abs(apart[name])) >= _NOTABLE]
        traits = [name for _, name in heapq.nsmallest(_TRAITS, notable)]
        facts = by_name(means[at]), apart, traits, typical[at], shares[at]
        segment = Segment(at, "", size, float(share), bool(is_tiny), *facts)
        segments.append(replace(segment, name=_name(segment, columns, all_shares)))
    return Profile(_told_apart(segments, columns), by_name(overall), all_shares)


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
