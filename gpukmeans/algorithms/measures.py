"""Rows set against a fitted model, in its objective's own measure of distance."""

from collections.abc import Callable

from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.objective import Objective, Slab
from gpukmeans.arrays import Array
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
        if self.source.weights is not None:
            costs *= self.source.weights
        return labels, float(self.source.backend.to_host(self._xp.sum(costs)))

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
