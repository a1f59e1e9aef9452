"""Matplotlib plots. Each draws on the given `ax`, or on a new figure, and returns the axes."""

from gpukmeans.plots.curves import elbow, gap, inertia_curve, silhouette_by_k
from gpukmeans.plots.maps import centre_paths, clusters
from gpukmeans.plots.summaries import profiles, silhouette

__all__ = [
    "centre_paths",
    "clusters",
    "elbow",
    "gap",
    "inertia_curve",
    "profiles",
    "silhouette",
    "silhouette_by_k",
]
