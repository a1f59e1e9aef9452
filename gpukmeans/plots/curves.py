"""Plots of one number against the iteration or against k."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpukmeans.arrays import to_host
from gpukmeans.plots.common import ACCENT, INK, MUTED, axes
from gpukmeans.selection.choice import Choice


def inertia_curve(history: Any, *, ax: Axes | None = None) -> Axes:
    """The inertia after each iteration.

    Parameters
    ----------
    history : fitted model, or array of inertias
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import plots
    >>> plots.inertia_curve([9.0, 5.0, 4.5]).get_title()
    'Inertia 4.5 after iteration 3'
    """
    if hasattr(history, "fit"):
        if not hasattr(history, "inertia_history_"):
            raise ValueError(
                f"This {type(history).__name__} has no inertia_history_. Is it fitted?"
            )
        history = history.inertia_history_
    values = to_host(history)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"Expected one inertia for each iteration, got shape {values.shape}.")
    ax = _curve(ax, np.arange(1, len(values) + 1), values, "iteration", "inertia")
    ax.set_title(f"Inertia {values[-1]:.6g} after iteration {len(values):,}")
    return ax


def elbow(choice: Choice, *, ax: Axes | None = None) -> Axes:
    """The inertia against k, with the elbow marked.

    Parameters
    ----------
    choice : Choice
        From `choose_k`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import choose_k, plots
    >>> plots.elbow(choose_k([[0], [1], [5], [7]])).get_ylabel()
    'inertia'
    """
    inertias = choice.column("inertia")
    ax = _against_k(ax, choice, "inertia", "inertia")
    # A linear axis would flatten everything after the first few k.
    if 0 < 20 * inertias.min() < inertias.max():
        ax.set_yscale("log")
    return _finish(ax, choice, "inertia", "Elbow", "elbow")


def gap(choice: Choice, *, ax: Axes | None = None) -> Axes:
    """The gap statistic against k, with its standard error.

    Parameters
    ----------
    choice : Choice
        From `choose_k`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import choose_k, plots
    >>> plots.gap(choose_k([[0], [1], [5], [7]])).get_ylabel()
    'gap'
    """
    gaps, errors = choice.column("gap"), choice.column("gap_error")
    if np.isnan(gaps).all() and len(gaps) > 1:
        raise ValueError("There is no gap statistic: choose_k ran with n_references=0.")
    ax = _against_k(ax, choice, "gap", "gap")
    ax.errorbar(choice.column("k"), gaps, errors, fmt="none", ecolor=INK, capsize=2)
    ax.axhline(0, color=MUTED, linestyle="--", label="uniform noise")
    return _finish(ax, choice, "gap", "Gap statistic", "best")


def silhouette_by_k(choice: Choice, *, ax: Axes | None = None) -> Axes:
    """The mean silhouette against k, beside that of uniform noise.

    Parameters
    ----------
    choice : Choice
        From `choose_k`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gpukmeans import choose_k, plots
    >>> plots.silhouette_by_k(choose_k([[0], [1], [5], [7]])).get_ylabel()
    'mean silhouette'
    """
    ax = _against_k(ax, choice, "silhouette", "mean silhouette")
    noise = choice.column("noise_silhouette")
    if not np.isnan(noise).all():
        ax.plot(choice.column("k"), noise, color=MUTED, linestyle="--", label="uniform noise")
    return _finish(ax, choice, "silhouette", "Silhouette", "highest")


def _curve(ax: Axes | None, x: np.ndarray, y: np.ndarray, x_title: str, y_title: str) -> Axes:
    ax = axes(ax)
    ax.plot(x, y, color=INK, marker="o" if len(x) <= 60 else None, markersize=4)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.grid(axis="y", alpha=0.25)
    ax.set(xlabel=x_title, ylabel=y_title)
    return ax


def _against_k(ax: Axes | None, choice: Choice, column: str, title: str) -> Axes:
    return _curve(ax, choice.column("k"), choice.column(column), "number of clusters, k", title)


def _finish(ax: Axes, choice: Choice, column: str, title: str, pick_name: str) -> Axes:
    if column in choice.picks:
        k = choice.picks[column]
        value = choice.column(column)[choice.column("k") == k]
        ring: dict[str, Any] = {"markersize": 12, "fillstyle": "none", "markeredgewidth": 2}
        ax.plot([k], value, "o", color=ACCENT, label=f"{pick_name}: k={k}", **ring)
    if (k := choice.best_split) > 1:
        label = "recommended" if choice.has_clusters else "if they must be split"
        ax.axvline(k, color=ACCENT, linestyle=":", label=f"{label}: k={k}")
    ax.set_title(title if choice.has_clusters else f"{title}: no clear clusters")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax
