"""The HTML report: one page that loads nothing and runs nothing."""

import base64
import io
import shlex
import warnings
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from gpukmeans import plots
from gpukmeans.plots.common import colours
from gpukmeans.tables.display import TINY_ADVICE
from gpukmeans.tables.members import printable
from gpukmeans.tables.wording import counted, readable, shorten

if TYPE_CHECKING:
    from gpukmeans.tables.segmentation import Segmentation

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


def render(result: "Segmentation") -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"readable": readable, "shorten": shorten, "counted": counted}
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    table, summary = result.table, result.summary
    present = [segment for segment in result.segments if segment.rows]
    palette = zip(present, colours(len(present)), strict=True)
    roles = enumerate(decision.role for decision in result.decisions)
    columns = [at for at, role in roles if role != "vector" and printable(table, at)][:_MOST_CELLS]
    return template.render(
        title=table.path.name if table.path else table.source,
        summary=summary,
        command=shlex.join(summary["command"] or []),
        segments=present[:_MOST_CLUSTERS],
        colours={segment.cluster: to_hex(colour) for segment, colour in palette},
        tiny_advice=TINY_ADVICE if any(segment.is_tiny for segment in present) else "",
        means=result.profile.means,
        features=result.profile.telling(_MOST_FEATURES),
        categories=result.profile.categories,
        shade=_shade,
        plots=_plots(result, len(present)),
        outliers=_outliers(result, columns),
        column_names=[table.names[column] for column in columns],
        decisions=result.decisions[:_MOST_DECISIONS],
    )


def _shade(contrast: float) -> str:
    tint = "214 96 77" if contrast > 0 else "67 147 195"
    return f"rgb({tint} / {min(abs(contrast) / 2.5, 1) * 0.75:.2f})"


def _plots(result: "Segmentation", n_present: int) -> dict[str, str]:
    """Each plot's description, and its PNG in base64."""
    X, labels = result.features.X, result.labels[result.labels >= 0]
    names = result.model.features
    drawings: dict[str, Callable[..., Any]] = {
        "The rows in scaled units, coloured by cluster": partial(
            plots.clusters, X, labels, feature_names=names
        )
    }
    if 1 < n_present < len(X) and n_present <= _MOST_CLUSTERS:
        drawings["Silhouettes: near 1 a row fits its cluster well, below 0 it fits another"] = (
            partial(plots.silhouette, X, labels, sample_size=_SILHOUETTE_ROWS)
        )
    if result.choice and len(result.choice.table) > 1:
        drawings["Inertia for each k. Its elbow chose the number of clusters"] = partial(
            plots.elbow, result.choice
        )
        drawings["Silhouette for each k, for comparison"] = partial(
            plots.silhouette_by_k, result.choice
        )
    return {description: _png(draw) for description, draw in drawings.items()}


def _png(draw: Callable[..., Any]) -> str:
    figure, image = Figure((6.4, 4.8), dpi=150, layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        # The page's own text shows a name that the plot's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw(ax=figure.subplots())
        figure.savefig(image, format="png", metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()


def _outliers(result: "Segmentation", columns: list[int]) -> list[_Outlier]:
    """The rows farthest from their centres, after those that are so far as to be their own."""
    rows = np.flatnonzero(result.labels >= 0)
    labels, distances = result.labels[rows], result.distances[rows]
    X, centres, features = result.features.X, result.model.model.centres, result.model.features
    is_alone = np.bincount(labels)[labels] == 1
    alone = np.flatnonzero(is_alone)[: _OUTLIERS // 2]
    least = np.sort(distances[~is_alone])[-_OUTLIERS:].min(initial=np.inf)
    far = np.flatnonzero(~is_alone & (distances >= least))
    order = far[np.argsort(-distances[far], kind="stable")]
    usual = centres[np.bincount(labels).argmax()]
    found = []
    for at in [*alone, *order[: _OUTLIERS - len(alone)]]:
        offsets = X[at] - (usual if is_alone[at] else centres[labels[at]])
        feature = np.abs(offsets).argmax()
        cause = f"{'high' if offsets[feature] > 0 else 'low'} {features[feature]}"
        is_told = offsets.any() and features[feature] in result.profile.means
        cause = "; ".join(["alone in its cluster"] * bool(is_alone[at]) + [cause] * bool(is_told))
        cells = [result.table.cell(rows[at], column) for column in columns]
        found.append(
            _Outlier(result.table.locate(rows[at]), labels[at], distances[at], cause, cells)
        )
    return found
