"""Leaving out the columns that no sparse row uses, as most are after feature hashing.

Centres that come from the rows are zero there, but dense, so they would be most of a fit's work.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.sources.memory import MemorySource


class UsedColumns(NamedTuple):
    is_used: np.ndarray
    source: MemorySource
    """The rows without the other columns."""

    @classmethod
    def of(cls, source: MemorySource) -> "UsedColumns | None":
        """None unless most columns can go."""
        if (X := source.sparse) is None or not source.is_wide:
            return None
        is_used = np.zeros(source.n_features, bool)
        is_used[X.indices] = True
        if not 0 < (count := int(is_used.sum())) < source.n_features // 2:
            return None
        places = np.cumsum(is_used, dtype=X.indices.dtype) - 1
        narrow = type(X)((X.data, places[X.indices], X.indptr), shape=(source.n_rows, count))
        return cls(is_used, MemorySource(source.backend, narrow, source.weights))

    def widen(self, centres: np.ndarray) -> np.ndarray:
        wide = np.zeros((len(centres), len(self.is_used)), centres.dtype)
        wide[:, self.is_used] = centres
        return wide
