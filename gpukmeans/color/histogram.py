"""An image's distinct colours and their counts."""

from typing import NamedTuple

import numpy as np

from gpukmeans.color.kernels import table


class Histogram(NamedTuple):
    """On the host, in Morton order: neighbours in the list are neighbours in colour space.

    All invisible pixels count as (0, 0, 0, 0), which comes first.
    """

    codes: np.ndarray
    """(n,) uint32 Morton codes, ascending."""
    keys: np.ndarray
    """(n,) uint32: the RGBA bytes."""
    counts: np.ndarray
    """(n,) float64"""

    @property
    def colors(self) -> np.ndarray:
        """(n, 4) uint8"""
        return self.keys.view(np.uint8).reshape(-1, 4)

    @property
    def has_alpha(self) -> bool:
        return bool(self.keys.min() < 0xFF000000)

    @classmethod
    def of_entries(cls, parts: list[np.ndarray]) -> "Histogram":
        """From arrays of uint64 key << 32 | count, in any order and with repeats."""
        entries = np.concatenate(parts)
        table.interleave(entries)
        entries.sort()
        codes, keys = np.empty((2, len(entries)), np.uint32)
        counts = np.zeros(len(entries))
        n = table.add_up(entries, codes, keys, counts)
        return cls(codes[:n], keys[:n], counts[:n])

    def joined(self, other: "Histogram") -> "Histogram":
        codes, keys, counts = map(np.concatenate, zip(self, other, strict=True))
        codes, first, rows = np.unique(codes, return_index=True, return_inverse=True)
        return Histogram(codes, keys[first], np.bincount(rows, counts))
