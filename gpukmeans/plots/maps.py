"""Plots of the rows themselves: the clusters, and the paths that their centres took."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from gpukmeans.arrays import to_host
from gpukmeans.metrics.inputs import EncodedLabels, dense_rows, opened
from gpukmeans.plots.common import (
    MUTED,
    PLAIN,
    axes,
    colours,
    column_names,
    labels_of,
    shortened,
)
from gpukmeans.plots.plane import Plane, view

_MOST_MARKERS = 20_000
"""More rows than this are drawn as an image, whose cost and file size do not grow with them."""
_PIXELS = (300, 400)
_MOST_NAMED = 60


def clusters(
    X: Any,
    clustering: Any,
    centres: Any = None,
    *,
    features: Sequence[int | str] | None = None,
    feature_names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Every row in its cluster's colour, and each centre marked with its label.

    More than 20,000 rows are drawn as a density image. Far rows that would squash the picture are
    left out, and counted in its corner.

    Parameters
    ----------
    X : array or DataFrame of shape (n_samples, n_features)
    clustering : fitted model, or labels of shape (n_samples,)
    centres : array of shape (n_clusters, n_features), optional
        By default the model's, or else the clusters' means.
    features : pair of column names or numbers, optional
        By default, more than two columns are shown by their first two principal components.
    feature_names : sequence, optional
        By default, a DataFrame's.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import plots
    >>> plots.clusters([[0, 0], [0, 1], [5, 5], [5, 6]], [0, 0, 1, 1]).get_title()
    '2 clusters, 4 rows'
    """
    places, plane = _look_at(X, features, feature_names)
    encoded = labels_of(X, clustering, len(places))
    centres = getattr(clustering, "cluster_centers_", None) if centres is None else centres
    if centres is None:
        sums = np.stack([np.bincount(encoded.codes, column) for column in places.T], axis=1)
        marks = sums / encoded.sizes[:, None]
    else:
        marks = plane.place(_of_each_cluster(_as_centres(centres, plane), encoded))
    ax, palette = axes(ax, 7.2, 5.6), colours(len(marks))
    _draw_rows(ax, places, plane, encoded.codes, palette)
    _draw_centres(ax, marks, encoded.names, palette)
    ax.set_title(f"{len(marks):,} cluster{'s' * (len(marks) > 1)}, {len(places):,} rows")
    return ax


def centre_paths(
    X: Any,
    steps: Any,
    *,
    features: Sequence[int | str] | None = None,
    feature_names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each centre's way from its first position, a ring, to its last, over the rows in grey.

    Parameters
    ----------
    X : array or DataFrame of shape (n_samples, n_features)
    steps : array of shape (n_iterations, n_clusters, n_features), or list
        The records that a fit gave its `callback`. Of several restarts, the first is drawn.
    features : pair of column names or numbers, optional
        By default, more than two columns are shown by their first two principal components.
    feature_names : sequence, optional
        By default, a DataFrame's.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import plots
    >>> plots.centre_paths([[0, 0], [2, 2]], [[[0, 0]], [[1, 1]]]).get_title()
    'Paths of the centres over 2 iterations'
    """
    places, plane = _look_at(X, features, feature_names)
    if isinstance(steps, Sequence):
        first = getattr(steps[0], "restart", 0) if steps else 0
        steps = [getattr(s, "centres", s) for s in steps if getattr(s, "restart", 0) == first]
    else:
        steps = to_host(steps)
    if len(steps) == 0:
        raise ValueError("steps is empty. Collect them with KMeans(callback=steps.append).")
    paths = np.stack([plane.place(_as_centres(centres, plane)) for centres in steps], axis=1)
    ax, palette = axes(ax, 7.2, 5.6), colours(len(paths))
    _draw_rows(ax, places, plane, np.zeros(len(places), np.int32), np.full((1, 3), 0.78))
    ax.add_collection(LineCollection(list(paths), colors=palette, linewidths=1.8), autolim=False)
    _dots(ax, paths.reshape(-1, 2), s=7, c=palette.repeat(len(steps), axis=0), zorder=3)
    _dots(ax, paths[:, 0], s=40, c="white", edgecolors=palette, linewidths=1.5, zorder=3)
    _draw_centres(ax, paths[:, -1], np.arange(len(paths)), palette)
    ax.set_title(f"Paths of the centres over {len(steps):,} iteration{'s' * (len(steps) > 1)}")
    return ax


def _look_at(
    X: Any, features: Sequence[int | str] | None, feature_names: Sequence[object] | None
) -> tuple[np.ndarray, Plane]:
    rows = dense_rows(X)
    with opened(rows, "auto", 0) as source:
        plane = Plane.of(source, column_names(X, feature_names, source.n_features), features)
        return plane.place_rows(source), plane


def _as_centres(centres: Any, plane: Plane) -> np.ndarray:
    centres = to_host(centres).astype(np.float64)
    if centres.shape[1:] != plane.origin.shape:
        raise ValueError(f"Centres have shape {centres.shape}, not (k, {len(plane.origin)}).")
    return centres


def _of_each_cluster(centres: np.ndarray, encoded: EncodedLabels) -> np.ndarray:
    """The centres that have rows. Labels that are not their positions match them in order."""
    names = encoded.names
    if names.dtype.kind in "iu" and names[0] >= 0 and names[-1] < len(centres):
        return centres[names]
    if len(centres) != len(names):
        raise ValueError(
            f"The labels name {len(names)} clusters, which do not match the {len(centres)} centres."
        )
    return centres


def _draw_rows(
    ax: Axes, places: np.ndarray, plane: Plane, codes: np.ndarray, palette: np.ndarray
) -> None:
    low, high = view(places)
    is_shown = np.all((places >= low) & (places <= high), axis=1)
    if n_hidden := int(np.count_nonzero(~is_shown)):
        places, codes = places[is_shown], codes[is_shown]
        note = f"{n_hidden:,} far row{'s' * (n_hidden > 1)} not shown"
        ax.text(0.99, 0.01, note, transform=ax.transAxes, ha="right", va="bottom", color=MUTED)
    if len(places) <= _MOST_MARKERS:
        size = float(np.clip(700 / np.sqrt(len(places) + 1), 4, 30))
        _dots(ax, places, s=size, c=palette[codes], alpha=0.7, linewidths=0, rasterized=True)
    else:
        image = _density((places - low) / (high - low), codes, palette)
        extent = low[0], high[0], low[1], high[1]
        ax.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="antialiased")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_xlabel(plane.titles[0], **PLAIN)
    ax.set_ylabel(plane.titles[1], **PLAIN)
    if len(plane.origin) == 1:
        ax.set_yticks([])


def _density(places: np.ndarray, codes: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """RGBA for places in the unit square: the rows' mean colour, stronger where they are many."""
    cells = np.ravel_multi_index((places[:, ::-1] * _PIXELS).astype(np.intp).T, _PIXELS, "clip")
    size = _PIXELS[0] * _PIXELS[1]
    counts = np.bincount(cells, minlength=size)
    mixed = [np.bincount(cells, tint[codes], size) / np.maximum(counts, 1) for tint in palette.T]
    # A lone row stays visible.
    strength = (counts > 0) * (0.4 + 0.6 * np.log1p(counts) / np.log1p(counts.max()))
    return np.stack([*mixed, strength], axis=1).clip(0, 1).reshape(*_PIXELS, 4)


def _dots(ax: Axes, places: np.ndarray, **style: Any) -> None:
    ax.scatter(places[:, 0], places[:, 1], **style)


def _draw_centres(ax: Axes, marks: np.ndarray, names: np.ndarray, palette: np.ndarray) -> None:
    if len(marks) > _MOST_NAMED:
        _dots(ax, marks, s=12, c="black", edgecolors="white", linewidths=0.6, zorder=4)
        return
    for mark, name, colour in zip(marks, map(shortened, names), palette, strict=True):
        shape = "circle,pad=0.2" if len(name) <= 2 else "round,pad=0.25"
        badge = {"boxstyle": shape, "facecolor": "white", "edgecolor": colour, "linewidth": 1.6}
        ax.annotate(name, mark, ha="center", va="center", size=8, bbox=badge, zorder=4, **PLAIN)
