"""What a fit of any variant returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpukmeans.algorithms.fit import Iteration
from gpukmeans.algorithms.measures import Measured
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import Objective
from gpukmeans.arrays import Array
from gpukmeans.sources.groups import cluster_weights
from gpukmeans.sources.memory import MemorySource

if TYPE_CHECKING:
    from gpukmeans.algorithms.minibatch import Stream

Callback = Callable[[Iteration], object] | None


class Fitted(NamedTuple):
    model: Model
    labels: Array
    """None for a mini-batch fit that was asked not to compute them."""
    inertia: float
    """The weighted sum of what the variant minimises."""
    weights: np.ndarray
    """(k,) the weight of each cluster: zero for an empty one."""
    n_iter: int
    backend: str
    history: np.ndarray | None = None
    """For "kmeans", the inertia after each iteration."""
    stream: "Stream | None" = None
    """What the next batch goes on from."""


def labelled(objective: Objective, model: Model, source: MemorySource, n_iter: int) -> Fitted:
    """With labels and inertia as `predict` and `score` give them."""
    model = replace(model, centres=source.backend.asarray(model.centres, source.dtype))
    labels, inertia = Measured(objective, model, source).labels_and_inertia()
    weights = cluster_weights(source, labels, model.centres.shape[0])
    return Fitted(model, labels, inertia, weights, n_iter, source.backend.name)
