"""How much work each stage of a start gets. It follows from the shape alone, so all backends agree.

Work is counted in cells: rows * features, with an allowance for handling each row.
"""

from typing import NamedTuple

from gpukmeans.algorithms.refinement import MOST_ROUNDS

FIRST_CENTRES = 32
_PLUSPLUS_WORK = 1e6
_ROW_CELLS = 60
_TINY_CELLS, _CHEAP_CELLS = 1 << 17, 1 << 22
"""A round on the first is mostly Python's overhead, and on the second takes a few milliseconds."""
_MOST_SAMPLE_VALUES = 1 << 26


class Effort(NamedTuple):
    """For k clusters of n rows with d features."""

    n: int
    d: int
    k: int

    @property
    def is_small(self) -> bool:
        """Whether plain Lloyd's iterations are quicker than any preparation for them."""
        return self._cells(self.n) <= _CHEAP_CELLS / 8

    @property
    def seeds_all(self) -> bool:
        """Whether k-means++, with its step for each centre, may choose more than the first."""
        return self.k <= FIRST_CENTRES or self.k**2 * (self.d + 6) <= _PLUSPLUS_WORK

    @property
    def copies(self) -> int:
        """A tiny problem is solved several times at once, for little more than the price of one."""
        cells = self._cells(self.n) + self.n * self.k * (self.d + 1) // 2
        return min(max(_TINY_CELLS // cells, 1), 8)

    def sample_size(self, is_quick: bool) -> int:
        n, d, k = self
        # With fewer than 64 rows a centre, refinement fits the noise of wide rows.
        needed, wanted = (
            (16 * k, min(n // 4, 24 * k)) if is_quick else (64 * k, min(n // 16, 1024 * k, 1 << 16))
        )
        return max(8 * k, min(max(4096, needed, wanted), _MOST_SAMPLE_VALUES // d))

    def rounds(self, sample_size: int) -> int:
        """As many as take about as long as the passes over all rows, or no time to speak of."""
        n, d, k = self
        passes, merging = self._cells(n) / 8 + n * d * k / 2048, k * k * (d + 16) / 4
        # The small gains of late rounds are lost in a sample's noise.
        spare = _CHEAP_CELLS if sample_size == n else _CHEAP_CELLS / 8
        return min(int((spare + passes) / (self._cells(sample_size) + merging)), MOST_ROUNDS)

    def _cells(self, n_rows: int) -> int:
        return n_rows * (self.d + _ROW_CELLS)
