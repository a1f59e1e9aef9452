"""Rows set against a fitted model, in its objective's own measure of distance."""

from collections.abc import Callable

import numpy as np

from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import Objective, Slab
from gpukmeans.arrays import Array
from gpukmeans.backends.exact import coarsen
from gpukmeans.sources.groups import members
from gpukmeans.sources.memory import MemorySource


class Measured:
    """Results are on the backend of the source."""

    def __init__(self, objective: Objective, model: Model, source: MemorySource) -> None:
        self._objective, self._model, self.source = objective, model, source
        self._xp = source.backend.xp

    def labels(self) -> Array:
        return self._gather(lambda slab: [slab.labels()])[0]

    def labels_and_costs(self) -> list[Array]:
        return self._gather(lambda slab: [labels := slab.labels(), slab.costs(labels)])

    def labels_and_distances(self) -> tuple[Array, Array]:
        labels, costs = self.labels_and_costs()
        return labels, self._xp.sqrt(costs) if self._objective.is_squared else costs

    def labels_and_inertia(self) -> tuple[Array, float]:
        labels, costs = self.labels_and_costs()
        return labels, self.source.backend.total(costs, self.source.weights)

    def nearest(self, count: int) -> tuple[Array, Array]:
        """(n, count) labels and float64 distances, the nearest first."""
        labels, costs = self._gather(lambda slab: slab.nearest(count))
        return labels, self._xp.sqrt(costs) if self._objective.is_squared else costs

    def exemplars(self, count: int) -> np.ndarray:
        """(k, count) on the host: each cluster's rows from the nearest on, and then -1."""
        labels, costs = map(self.source.backend.to_host, self.labels_and_costs())
        result = np.full((self._model.centres.shape[0], count), -1)
        for line, rows in zip(result, members(labels, len(result)), strict=True):
            own = coarsen(costs[rows])
            if len(rows) > count:
                is_near = own <= np.partition(own, count - 1)[count - 1]
                rows, own = rows[is_near], own[is_near]
            line[: len(rows)] = rows[np.argsort(own, kind="stable")[:count]]
        return result

    def table(self) -> Array:
        """(n, k) distances."""
        return self._gather(lambda slab: [slab.table(self.source.dtype)])[0]

    def _gather(self, ask: Callable[[Slab], list[Array]]) -> list[Array]:
        """Each slab's answers, one below another."""
        n, device = self.source.n_rows, self.source.backend.device
        results: list[Array] = []
        for rows, slab in self._objective.measure(self._model, self.source):
            parts = ask(slab)
            if rows == slice(0, n):
                return parts
            if not results:
                empty = self._xp.empty
                results = [empty((n, *it.shape[1:]), dtype=it.dtype, device=device) for it in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows, ...] = part
        return results
