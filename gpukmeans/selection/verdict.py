"""From the table to a recommendation: of the k that beat noise, the one most criteria pick."""

from collections import defaultdict

import numpy as np

from gpukmeans.selection.choice import Scores

_BARS = ((0.75, 3.0), (0.25, 2.0))
"""Ways to beat noise: borders below this share of its density, and the gap or the silhouette ahead
by this many standard errors. Both must lead by one."""
_LEAST_LEAD = 0.01
"""Of the silhouette: large samples make differences significant that do not matter."""
_SHARED_VOTE = 0.45
_STRAY_SHARE = 0.005

_NAMES = {
    "inertia": "the elbow",
    "silhouette": "the silhouette",
    "gap": "the gap statistic",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
}


def recommend(table: list[Scores]) -> tuple[int, str, int, dict[str, int]]:
    """The first four fields of a `Choice`. The table starts at k=1."""
    if len(table) == 1:
        return 1, "No clusters: all rows are the same.", 1, {}
    picks = _picks(table)
    clear = [row for row in table[1:] if _beats_noise(row)]
    votes: dict[int, float] = defaultdict(float)
    for name, k in picks.items():
        # The silhouette and Davies-Bouldin both like to merge close clusters, and err together.
        votes[k] += _SHARED_VOTE if name in ("silhouette", "davies_bouldin") else 1
    best = max(clear or table[1:], key=lambda row: (votes[row.k], _tie_break(row)))
    if np.isnan(best.gap) or clear:
        return best.k, _why(best, picks, table), best.k, picks
    reason = (
        f"No clear clusters: no k from {table[1].k} to {table[-1].k} both fits these rows better "
        "than it fits uniform noise and leaves few rows between the clusters. If they must be "
        f"split, k={best.k} scores best, with a silhouette of {best.silhouette:.2f} where noise "
        f"has {best.noise_silhouette:.2f}."
    )
    return 1, reason, best.k, picks


def knee(ks: np.ndarray, inertias: np.ndarray) -> int | None:
    """The k at which the inertia's fall slows most sharply, if it does at all.

    On log-log axes noise falls along a straight line, so the knee is the sharpest bend there.
    """
    if inertias[-1] == 0:
        return int(ks[-1])
    falls = -np.diff(np.log(inertias)) / np.diff(np.log(ks))
    bends = falls[:-1] - falls[1:]
    return int(ks[1 + bends.argmax()]) if len(bends) and bends.max() > 0 else None


def _picks(table: list[Scores]) -> dict[str, int]:
    column = dict(zip(Scores._fields, np.array(table).T, strict=True))
    ks, gaps = column["k"].astype(int), column["gap"]
    picks = {
        "inertia": knee(ks, column["inertia"]),
        "silhouette": ks[np.nanargmax(column["silhouette"])],
        "calinski_harabasz": ks[np.nanargmax(column["calinski_harabasz"])],
        "davies_bouldin": ks[np.nanargmin(column["davies_bouldin"])],
    }
    if not np.isnan(gaps[0]):
        # The first local maximum, the usual rule, stops early when clusters come in groups.
        top = gaps.argmax()
        picks["gap"] = ks[np.argmax(gaps >= gaps[top] - column["gap_error"][top])]
    return {name: int(k) for name in _NAMES if (k := picks.get(name)) is not None}


def _beats_noise(row: Scores) -> bool:
    lead = row.silhouette - row.noise_silhouette - _LEAST_LEAD
    margins = (row.gap, row.gap_error), (lead, row.silhouette_error)
    return all(margin > error for margin, error in margins) and any(
        row.border < share * min(row.noise_border, 1.0) and margin > count * error
        for share, count in _BARS
        for margin, error in margins
    )


def _tie_break(row: Scores) -> float:
    return row.silhouette + np.nan_to_num(row.stability) - np.nan_to_num(row.noise_silhouette)


def _why(best: Scores, picks: dict[str, int], table: list[Scores]) -> str:
    backers = [_NAMES[name] for name, k in picks.items() if k == best.k]
    others = [f"{_NAMES[name]} picks {k}" for name, k in picks.items() if k != best.k]
    grounds = f"picked by {_listed(backers)}" if backers else "the best of those that beat noise"
    sentences = [f"k={best.k}: {grounds}{'; ' + _listed(others) if others else ''}."]
    if np.isnan(best.gap):
        sentences.append("It was not compared with noise.")
    else:
        sentences.append(
            f"Its silhouette is {best.silhouette:.2f} where noise has {best.noise_silhouette:.2f}."
        )
    if not np.isnan(best.stability):
        sentences.append(f"Across seeds, {best.stability:.0%} of rows stay together.")
    if best.smallest < _STRAY_SHARE:
        sentences.append(f"One cluster has only {100 * best.smallest:.2g}% of the rows: outliers?")
    if 2 * len(backers) < len(picks):
        sentences.append("The criteria disagree, so treat it as a suggestion.")
    if best is table[-1] and best.inertia > 0:
        sentences.append("It is the largest k tried: try larger ones.")
    return " ".join(sentences)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
