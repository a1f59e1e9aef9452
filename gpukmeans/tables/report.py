"""The HTML report: one page that loads nothing and runs nothing."""

import base64
import io
import shlex
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from gpukmeans import plots
from gpukmeans.plots.common import colours
from gpukmeans.selection import Choice
from gpukmeans.tables.display import TINY_ADVICE
from gpukmeans.tables.members import printable
from gpukmeans.tables.model import Labelled
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.segments import Profile
from gpukmeans.tables.wording import counted, readable, shorten

_MOST_CLUSTERS = 60
_MOST_FEATURES = 40
_MOST_DECISIONS = 300
_MOST_CELLS = 30
_OUTLIERS = 20
_SILHOUETTE_ROWS = 3000


class _Outlier(NamedTuple):
    place: str
    cluster: int
    distance: float
    cause: str
    """The feature in which it is farthest from its centre."""
    cells: list[str]


def render(
    result: Labelled,
    features: Features,
    centres: np.ndarray,
    profile: Profile,
    choice: Choice | None,
    summary: dict[str, Any],
) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"readable": readable, "shorten": shorten, "counted": counted}
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    table, rows = result.table, features.in_table(slice(None))
    labels, distances = result.labels[rows], result.distances[rows]
    present = [segment for segment in profile.segments if segment.rows]
    palette = zip(present, colours(len(present)), strict=True)
    roles = enumerate(decision.role for decision in features.decisions)
    columns = [at for at, role in roles if role != "vector" and printable(table, at)][:_MOST_CELLS]
    return template.render(
        title=table.path.name if table.path else table.source,
        summary=summary,
        command=shlex.join(summary["command"] or []),
        segments=present[:_MOST_CLUSTERS],
        colours={segment.cluster: to_hex(colour) for segment, colour in palette},
        tiny_advice=TINY_ADVICE if any(segment.is_tiny for segment in present) else "",
        means=profile.means,
        features=profile.telling(_MOST_FEATURES),
        categories=profile.categories,
        shade=_shade,
        plots=_plots(features, labels, choice, len(present)),
        outliers=_outliers(features, labels, distances, centres, profile, columns),
        column_names=[table.names[column] for column in columns],
        decisions=features.decisions[:_MOST_DECISIONS],
    )


def _shade(contrast: float) -> str:
    tint = "214 96 77" if contrast > 0 else "67 147 195"
    return f"rgb({tint} / {min(abs(contrast) / 2.5, 1) * 0.75:.2f})"


def _plots(
    features: Features, labels: np.ndarray, choice: Choice | None, n_present: int
) -> dict[str, str]:
    """Each plot's description, and its PNG in base64."""
    X, names = features.X, features.preprocessor.features
    drawings: dict[str, Callable[..., Any]] = {
        "The rows in scaled units, coloured by cluster": partial(
            plots.clusters, X, labels, feature_names=names
        )
    }
    if 1 < n_present < len(X) and n_present <= _MOST_CLUSTERS:
        drawings["Silhouettes: near 1 a row fits its cluster well, below 0 it fits another"] = (
            partial(plots.silhouette, X, labels, sample_size=_SILHOUETTE_ROWS)
        )
    if choice and len(choice.table) > 1:
        drawings["Inertia for each k. Its elbow chose the number of clusters"] = partial(
            plots.elbow, choice
        )
        drawings["Silhouette for each k, for comparison"] = partial(plots.silhouette_by_k, choice)
    return {description: _png(draw) for description, draw in drawings.items()}


def _png(draw: Callable[..., Any]) -> str:
    figure, image = Figure((6.4, 4.8), dpi=150, layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        # The page's own text shows a name that the plot's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw(ax=figure.subplots())
        figure.savefig(image, format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def _outliers(
    features: Features,
    labels: np.ndarray,
    distances: np.ndarray,
    centres: np.ndarray,
    profile: Profile,
    columns: list[int],
) -> Iterator[_Outlier]:
    """The rows farthest from their centres, after those that are so far as to be their own."""
    sizes, table = np.array([it.rows for it in profile.segments]), features.table
    alone = np.flatnonzero(sizes[labels] == 1)[: _OUTLIERS // 2]
    names, keys = features.preprocessor.features, -distances
    keys[alone] = -np.inf
    far = np.flatnonzero(keys <= np.sort(keys)[:_OUTLIERS][-1])
    for at in far[np.argsort(keys[far], kind="stable")][:_OUTLIERS]:
        offsets = features.X[at] - centres[sizes.argmax() if at in alone else labels[at]]
        feature, row = np.abs(offsets).argmax(), features.in_table(at)
        causes = ["alone in its cluster"] * (at in alone)
        if offsets.any() and names[feature] in profile.means:
            causes.append(f"{'high' if offsets[feature] > 0 else 'low'} {names[feature]}")
        cells = [table.cell(row, column) for column in columns]
        yield _Outlier(table.row_name(row), labels[at], distances[at], "; ".join(causes), cells)
