"""What the plots share: axes, colours, safe text, and reading a model or plain labels."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from gpukmeans.metrics.inputs import EncodedLabels

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text options under which a user's `$` or `_` stays what it is."""
INK, MUTED, ACCENT = "#1f4e79", "#8a8a8a", "#d1495b"

_LONGEST_NAME = 28


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.4) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # a caller with its own figure needs no GUI backend

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colours(count: int) -> np.ndarray:
    """(count, 3) RGB, all different. A cluster keeps its colour from plot to plot."""
    if count <= 10:
        return colormaps["tab10"](np.arange(count))[:, :3]
    tones = [(0.45, 0.75), (0.66, 0.8), (0.3, 0.6)]
    hues = (0.58 + 0.381966 * np.arange(count)) % 1  # the golden angle keeps hues apart
    return np.array([colorsys.hls_to_rgb(hue, *tones[at % 3]) for at, hue in enumerate(hues)])


def shortened(name: object) -> str:
    text = "".join(char if char.isprintable() else " " for char in str(name))
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def column_names(X: Any, given: Sequence[object] | None, count: int) -> list[str]:
    names = getattr(X, "columns", None) if given is None else given
    if names is None:
        return [f"feature {at}" for at in range(count)]
    if len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names, but X has {count} columns.")
    return [str(name) for name in names]


def labels_of(X: Any, clustering: Any, n_rows: int) -> EncodedLabels:
    """The clusters that a fitted model gives X, or that plain labels name."""
    if hasattr(clustering, "predict"):
        clustering = clustering.predict(X)
    return EncodedLabels.of(getattr(clustering, "labels_", clustering), n_rows)
