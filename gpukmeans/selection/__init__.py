"""Choosing the number of clusters."""

from gpukmeans.selection.choice import Choice, Scores
from gpukmeans.selection.choose import choose_k

__all__ = ["Choice", "Scores", "choose_k"]
