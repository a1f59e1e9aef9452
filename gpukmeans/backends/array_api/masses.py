"""Rows' masses in an importance sample."""

import numpy as np

from gpukmeans.arrays import Array
from gpukmeans.backends.protocol import Backend, MassRule


class ArrayApiMasses:
    def __init__(
        self, backend: Backend, distances: Array | None, weights: Array | None, rule: MassRule
    ) -> None:
        xp = backend.xp
        needs = 1.0 if distances is None else distances / (2 * rule.typical_distance) + 0.5
        if weights is not None:
            needs = needs * (weights / rule.mean_weight)
        masses = xp.clip(needs * rule.per_need, None, 256 * rule.enough)
        masses = xp.ceil(xp.minimum(masses, xp.sqrt(masses * rule.enough)))
        self._backend, self._masses = backend, xp.astype(masses, xp.int32)
        self.n_rows = masses.shape[0]
        self.total = int(backend.to_host(xp.sum(self._masses, dtype=xp.int64)))

    def locate(self, points: np.ndarray) -> np.ndarray:
        backend, xp = self._backend, self._backend.xp
        running = xp.cumulative_sum(self._masses, dtype=xp.int64)
        rows = xp.searchsorted(running, backend.asarray(points), side="right")
        return np.stack([backend.to_host(rows), backend.to_host(xp.take(self._masses, rows))])
