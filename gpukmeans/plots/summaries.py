"""Plots with a band for each cluster: its silhouettes, and its profile over the features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpukmeans.arrays import to_host
from gpukmeans.metrics.dispersion import Dispersion
from gpukmeans.metrics.inputs import EncodedLabels, dense_rows, opened
from gpukmeans.metrics.silhouette import silhouettes
from gpukmeans.plots.common import (
    ACCENT,
    PLAIN,
    axes,
    colours,
    column_names,
    labels_of,
    shortened,
)
from gpukmeans.sources.groups import members
from gpukmeans.sources.memory import MemorySource

_MOST_NAMED = 60
_MOST_NUMBERS = 500
_COLOUR_REACH = 2.5
"""Standard deviations from the overall mean at which a cell's colour is full."""


def silhouette(
    X: Any, clustering: Any, *, sample_size: int = 10_000, ax: Axes | None = None
) -> Axes:
    """Each cluster's silhouettes, best at the top, in a band of its own. The line is their mean.

    Parameters
    ----------
    X : array or DataFrame of shape (n_samples, n_features)
    clustering : fitted model, or labels of shape (n_samples,)
    sample_size : int, default=10_000
        Larger input is represented by about this many rows, drawn from every cluster.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import plots
    >>> plots.silhouette([[0], [1], [5]], [0, 0, 1]).get_title()
    'Mean silhouette 0.52'
    """
    rows = dense_rows(X)
    with opened(rows, "auto", min(rows.shape[0], sample_size) ** 2 * rows.shape[1]) as source:
        whole = labels_of(X, clustering, source.n_rows).scorable()
        chosen = _from_each_cluster(whole, sample_size)
        drawn = EncodedLabels.of(whole.codes[chosen], len(chosen))
        weights = (whole.sizes / drawn.sizes)[drawn.codes]
        values = to_host(silhouettes(source.subset(chosen, weights), [drawn]))[0]
    k, mean = len(whole.sizes), np.average(values, weights=weights)
    ax = axes(ax, 6.4, _height(k))
    bands = np.split(values, np.cumsum(drawn.sizes)[:-1])
    for at, (band, colour) in enumerate(zip(bands, colours(k), strict=True)):
        steps = np.quantile(band, np.linspace(1, 0, 101), method="nearest")
        ax.fill_betweenx(np.linspace(at - 0.44, at + 0.44, 101), steps, color=colour, linewidth=0)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.axvline(mean, color=ACCENT, linestyle="--")
    ax.set(xlim=(min(values.min(), 0) - 0.03, 1), ylim=(k - 0.4, -0.6), xlabel="silhouette")
    _name_clusters(ax, whole)
    sampled = f", from a sample of {len(chosen):,} rows" if len(chosen) < len(whole.codes) else ""
    ax.set_title(f"Mean silhouette {mean:.2f}{sampled}")
    return ax


def profiles(
    X: Any,
    clustering: Any,
    *,
    feature_names: Sequence[object] | None = None,
    max_features: int = 16,
    ax: Axes | None = None,
) -> Axes:
    """A table of each cluster's mean of each feature, coloured by how unusual that mean is.

    Parameters
    ----------
    X : array or DataFrame of shape (n_samples, n_features)
    clustering : fitted model, or labels of shape (n_samples,)
    feature_names : sequence, optional
        By default, a DataFrame's.
    max_features : int, default=16
        Of more features, it shows those on which the clusters differ most.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import plots
    >>> ax = plots.profiles([[1], [3], [8]], [0, 0, 1], feature_names=["age"])
    >>> [cell.get_text() for cell in ax.texts]
    ['2', '8']
    """
    if max_features < 1:
        raise ValueError(f"max_features must be at least 1, not {max_features}.")
    rows = dense_rows(X)
    with opened(rows, "auto", 0) as source:
        names = column_names(X, feature_names, source.n_features)
        encoded = labels_of(X, clustering, source.n_rows)
        means, scores = _standard_scores(source, encoded)
    shown = np.sort(np.argsort(-(encoded.sizes @ scores**2), kind="stable")[:max_features])
    means, scores = means[:, shown], scores[:, shown]
    ax = axes(ax, max(6.4, 3.2 + 0.55 * len(shown)), _height(len(means)) + 0.8)
    image = ax.imshow(scores, "RdBu_r", vmin=-_COLOUR_REACH, vmax=_COLOUR_REACH, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="standard deviations from the overall mean", aspect=30)
    if means.size <= _MOST_NUMBERS:
        for (row, column), mean in np.ndenumerate(means):
            ink = "white" if abs(scores[row, column]) > 0.6 * _COLOUR_REACH else "black"
            ax.text(column, row, _number(mean), ha="center", va="center", size=8, color=ink)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(shown)), [shortened(names[at]) for at in shown], **slant, **PLAIN)
    _name_clusters(ax, encoded)
    ax.spines[:].set_visible(False)
    some = f": the {len(shown)} most telling of {len(names):,} features"
    ax.set_title("Cluster means" + some * (len(shown) < len(names)))
    return ax


def _from_each_cluster(encoded: EncodedLabels, size: int) -> np.ndarray:
    """Rows in cluster order: a share of `size` by the cluster's size, but enough to draw it."""
    rng, k = np.random.default_rng(0), len(encoded.sizes)
    groups = members(encoded.codes, k)
    counts = np.maximum(encoded.sizes * size // len(encoded.codes), max(size // (4 * k), 2))
    return np.concatenate(
        [
            rng.choice(group, min(count, len(group)), replace=False)
            for group, count in zip(groups, counts, strict=True)
        ]
    )


def _standard_scores(source: MemorySource, encoded: EncodedLabels) -> tuple[np.ndarray, np.ndarray]:
    """The clusters' means, and their distance from the overall mean in standard deviations."""
    spread = Dispersion.of(source.backend, source.block, encoded, with_radii=False)
    shares = spread.masses / spread.masses.sum()
    offsets = spread.means - shares @ spread.means
    # The variance between clusters is exact; a sample gives that within them.
    size = max((1 << 21) // source.n_features, 256)
    chosen, weights = source.draw(size, np.random.default_rng(0))
    rows = source.backend.to_host(source.take(chosen)) - spread.origin
    within = np.average((rows - spread.means[encoded.codes[chosen]]) ** 2, 0, weights)
    deviations = np.sqrt(shares @ offsets**2 + within)
    return spread.origin + spread.means, offsets / np.where(deviations > 0, deviations, 1)


def _height(k: int) -> float:
    return max(3.6, 1.2 + 0.23 * min(k, _MOST_NAMED))


def _name_clusters(ax: Axes, encoded: EncodedLabels) -> None:
    named = range(0, len(encoded.sizes), -(-len(encoded.sizes) // _MOST_NAMED))
    texts = [f"{shortened(encoded.names[at])}  ({encoded.sizes[at]:,})" for at in named]
    ax.set_yticks(named, texts, **PLAIN)
    ax.tick_params(axis="y", length=0)
    ax.set_ylabel("cluster (rows)")


def _number(value: float) -> str:
    """Narrow enough for a cell."""
    if 100 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return f"{value:.3g}" if 1 <= abs(value) < 100 else f"{value:.2g}"
