"""What `choose_k` returns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Scores(NamedTuple):
    """One row of `Choice.table`. A score that does not apply, or was not asked for, is NaN."""

    k: int
    inertia: float
    """Of all rows; estimated if they were sampled."""
    silhouette: float = math.nan
    noise_silhouette: float = math.nan
    """The silhouette of uniform noise with the same covariance."""
    davies_bouldin: float = math.nan
    calinski_harabasz: float = math.nan
    gap: float = math.nan
    """log(inertia of that noise) - log(inertia)"""
    gap_error: float = math.nan
    stability: float = math.nan
    """The share of rows that stay together when the fit is repeated with other seeds."""
    border: float = math.nan
    """The density of rows midway between neighbouring centres, over that at the centres."""
    noise_border: float = math.nan
    silhouette_error: float = math.nan
    """Like `gap_error`, the standard error by which noise differs from other noise."""
    smallest: float = math.nan
    """The smallest cluster's share of the rows."""


_FORMATS = {
    "k": ("k", "d"),
    "inertia": ("inertia", ".5g"),
    "silhouette": ("silhouette", ".3f"),
    "noise_silhouette": ("of noise", ".3f"),
    "davies_bouldin": ("Davies-Bouldin", ".3f"),
    "calinski_harabasz": ("Calinski-Harabasz", ".5g"),
    "gap": ("gap", ".3f"),
    "border": ("border", ".2f"),
    "noise_border": ("of noise", ".2f"),
    "stability": ("stability", ".2f"),
    "smallest": ("smallest", ".1%"),
}


@dataclass(frozen=True, repr=False)
class Choice:
    """A recommended number of clusters, its reason and the evidence. Print it to see them all.

    Attributes
    ----------
    k : int
        The recommendation: 1 if there are no clear clusters.
    reason : str
    best_split : int
        The elbow of the inertia. It is `k` if there are clear clusters, and otherwise the k to
        take if the rows must be split anyway.
    picks : dict
        The k that each criterion favours, by the name of its column; "inertia" gives the elbow.
        The gap picks the least k within a standard error of its highest value.
    table : list of Scores
        A row for k=1 and for each k tried. `pandas.DataFrame(choice.table)` works.
    n_rows, n_sampled : int
        The rows of X, and those that the table was measured on.
    n_outliers : int
        The rows among those that were left out, as they would have taken clusters of their own.

    Examples
    --------
    >>> from gpukmeans import choose_k
    >>> choice = choose_k([[0], [1], [5], [7]], [2], random_state=0)
    >>> choice.column("inertia")
    array([32.75,  2.5 ])
    """

    k: int
    reason: str
    best_split: int
    picks: dict[str, int]
    table: list[Scores]
    n_rows: int
    n_sampled: int
    n_outliers: int

    @property
    def has_clusters(self) -> bool:
        """Whether any k beat the noise."""
        return self.k > 1

    def column(self, name: str) -> np.ndarray:
        """A field of `Scores`, for each k."""
        return np.array([getattr(row, name) for row in self.table])

    def cells(self) -> list[list[str]]:
        """The table as text, headings first. A star marks each criterion's pick."""
        picks = self.picks | {"k": self.k}
        names = [name for name in _FORMATS if not np.isnan(self.column(name)).all()]

        def cell(row: Scores, name: str) -> str:
            value = getattr(row, name)
            text = "-" if math.isnan(value) else format(value, _FORMATS[name][1])
            return text + ("*" if picks.get(name) == row.k else " ")

        headings = [_FORMATS[name][0] + " " for name in names]
        return [headings, *([cell(row, name) for name in names] for row in self.table)]

    def __repr__(self) -> str:
        cells = self.cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [" ".join(map(str.rjust, row, widths)).rstrip() for row in cells]
        if self.n_sampled < self.n_rows:
            lines.append(f"Measured on a sample of {self.n_sampled:,} of {self.n_rows:,} rows.")
        return "\n".join([*lines, "", self.reason])
