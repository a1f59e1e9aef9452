"""From the table to a recommendation: the elbow, if any k beats noise."""

from collections.abc import Iterator

import numpy as np

from gpukmeans.selection.choice import Scores
from gpukmeans.selection.sweep import Sweep

_BARS = ((0.75, 3.0), (0.25, 2.0))
"""Ways to beat noise: borders below this share of its density, and the gap or the silhouette ahead
by this many standard errors. Both must lead by one."""
_LEAST_LEAD = 0.01
"""Of the silhouette: large samples make differences significant that do not matter."""
_SMALL_SHARE = 0.005

_NAMES = {
    "silhouette": "the silhouette",
    "gap": "the gap statistic",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
}


def recommend(sweep: Sweep) -> tuple[int, str, int, dict[str, int]]:
    """The first four fields of a `Choice`. The table starts at k=1."""
    table = sweep.table
    if len(table) == 1:
        return 1, "No clusters: all rows are the same.", 1, {}
    best, picks = table[sweep.elbow.at], _picks(table)
    is_clear = np.isnan(best.gap) or any(map(_beats_noise, table[1:]))
    reason = " ".join(_why(sweep, best, picks, is_clear))
    return best.k if is_clear else 1, reason, best.k, {"inertia": best.k} | picks


def _picks(table: list[Scores]) -> dict[str, int]:
    column = dict(zip(Scores._fields, np.array(table).T, strict=True))
    ks, gaps = column["k"].astype(int), column["gap"]
    picks = {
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


def _why(sweep: Sweep, best: Scores, picks: dict[str, int], is_clear: bool) -> Iterator[str]:
    first, last = sweep.table[1], sweep.table[-1]
    if is_clear:
        yield f"k={best.k}: picked by the elbow of the inertia."
    else:
        yield (
            f"No clear clusters: no k from {first.k} to {last.k} both fits these rows better than "
            "it fits uniform noise and leaves few rows between the clusters. If they must be "
            f"split, k={best.k} is the elbow of the inertia."
        )
    explained = (
        f"Its clusters explain {1 - best.inertia / sweep.table[0].inertia:.1%} of the variance"
    )
    if sweep.elbow.is_sharp:
        yield f"{explained}, and more of them add much less."
    else:
        yield f"{explained}. The bend is gentle, so a k beside it would serve too."
    groups = {k: [_NAMES[name] for name in picks if picks[name] == k] for k in picks.values()}
    opinions = [f"{k} by {_listed(names)}" for k, names in sorted(groups.items())]
    yield f"For comparison, k is {'; '.join(opinions)}."
    if np.isnan(best.gap):
        yield "It was not compared with noise."
    if not np.isnan(best.stability):
        yield f"Across seeds, {best.stability:.0%} of rows stay together."
    if count := sweep.n_outliers:
        outliers = "1 outlier was" if count == 1 else f"{count} outliers were"
        yield f"{outliers} left out of the scores, so as not to count as a cluster."
    if best.smallest < _SMALL_SHARE:
        yield f"One cluster has only {100 * best.smallest:.2g}% of the rows."
    is_rising = not sweep.elbow.is_sharp and picks["silhouette"] == last.k
    if is_clear and last.inertia > 0 and (best is last or is_rising):
        yield f"There may be more than {last.k} clusters: try larger k."


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
