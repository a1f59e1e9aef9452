"""Decisions and profiles as lines of plain text."""

import textwrap
from typing import Any

from rich.cells import cell_len

from gpukmeans.arrays import slabs
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.segments import Profile, Segment
from gpukmeans.tables.wording import counted, listing, readable, shorten

_WIDTH = 100
_MOST_NAMES = 60
_MOST_FEATURES = 30
_MOST_CLUSTERS = 24
_CLUSTERS_ACROSS = 8

TINY_ADVICE = (
    "A tiny cluster often holds outliers, or a rare value of one column. If it is not what you "
    "are after, try --scale log, --exclude or a smaller k."
)


def preparation(features: Features, notes: list[str], n_rows: int | None = None) -> list[str]:
    """What was read, and each column's fate. Columns that share one are listed together."""
    table, groups = features.table, dict[tuple[bool, str], list[str]]()
    for it in features.decisions:
        fate = f"Features ({it.reason})" if it.is_feature else "Weights"
        if not it.is_feature and it.role != "weights":
            fate = f"Carried along, {it.role}" + (f" ({it.reason})" if it.reason else "")
        groups.setdefault((not it.is_feature, fate), []).append(it.name)
    rows = counted(n_rows or len(table), "row")
    lines = [f"{table.source}: {rows}, {counted(len(table.names), 'column')}"]
    for (_, fate), names in sorted(groups.items(), key=lambda group: group[0][0]):
        lines += wrapped(f"{fate}: {listing(names, _MOST_NAMES)}", "  ")
    return lines + [line for note in notes for line in wrapped(note, "  ")]


def labelling(source: str, n_rows: int, sizes: list[int], notes: list[str]) -> list[str]:
    shares = listing([f"{size:,} in cluster {at}" for at, size in enumerate(sizes) if size], 24)
    lines = [line for note in [*notes, f"Rows: {shares}"] for line in wrapped(note, "  ")]
    return [f"{source}: {counted(n_rows, 'row')}", *lines]


def clusters(profile: Profile, scores: dict[str, Any]) -> list[str]:
    segments = profile.segments
    rows = [["cluster", "rows", "share", "name"]]
    for it in segments:
        name = it.name + "  (tiny)" * it.is_tiny
        rows.append([str(it.cluster), f"{it.rows:,}", f"{it.share:.1%}", name])
    lines = _aligned(rows, left={3})

    for it in segments[:_MOST_CLUSTERS]:
        names = ", ".join(shorten(row["name"], 30) for row in it.typical[:3] if row["name"])
        shares = [f"{name}: {_commonest(shares, 2)}" for name, shares in _by_lead(it, profile)]
        if facts := [f"typical: {names}"] * bool(names) + shares[:3] * bool(it.rows):
            lines += [""] * (len(lines) == len(rows)) + wrapped(
                f"{it.cluster}  " + "; ".join(facts), "", "   "
            )

    features = profile.telling(_MOST_FEATURES) if len(segments) <= _MOST_CLUSTERS else []
    for part in slabs(len(segments) if features else 0, _CLUSTERS_ACROSS):
        rows = [["mean", "all", *(str(it.cluster) for it in segments[part])]]
        for name in features:
            means = [profile.means[name], *(it.means[name] for it in segments[part])]
            rows.append([shorten(name, 30), *map(readable, means)])
        lines += ["", *_aligned(rows, left={0})]
    if len(features) < len(profile.means):
        lines.append(f"The summary has the means of all {counted(len(profile.means), 'feature')}.")

    silhouette = "" if scores["silhouette"] is None else f", silhouette {scores['silhouette']:.2f}"
    lines += ["", f"Inertia {readable(scores['inertia'])}{silhouette}."]
    return lines + (wrapped(TINY_ADVICE, hang="") if any(it.is_tiny for it in segments) else [])


def _by_lead(segment: Segment, profile: Profile) -> list[tuple[str, dict[str, float]]]:
    """Its category columns, starting with the one that is least like that of all rows."""

    def lead(column: str) -> float:
        overall, shares = profile.categories[column], segment.categories[column]
        return max((share - overall[value] for value, share in shares.items()), default=0)

    return sorted(segment.categories.items(), key=lambda item: -lead(item[0]))


def _commonest(shares: dict[str, float], most: int) -> str:
    return ", ".join(f"{share:.0%} {shorten(name, 30)}" for name, share in [*shares.items()][:most])


def wrapped(text: str, indent: str = "", hang: str = "  ") -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _aligned(rows: list[list[str]], left: set[int]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return cell + padding if index in left else padding + cell

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]
