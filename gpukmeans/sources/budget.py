"""Sharing a budget of memory between the partitions being read and the partitions that are kept."""

import os
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpukmeans.backends.dtypes import kernel_dtype
from gpukmeans.backends.protocol import Backend
from gpukmeans.parallel import thread_count
from gpukmeans.sources.partition_state import MOST_MOVED, label_dtype

_PROCESS_BYTES = 300_000_000
"""Python, the kernels and the seeding sample, which no budget covers."""
_BOUND_BYTES = 13
_SCRATCH_BYTES = 48
"""A row's distance and masses while they are worked out."""
_FEWEST_ROWS = 256
_MOST_ROWS_A_THREAD = 1 << 18
"""Enough to hide a partition's fixed costs. More would take memory from the bounds."""
_MOST_COPIED_BYTES = 1 << 26
"""Larger partitions would leave less reading to overlap with computing."""
_MOST_MAPPED_BYTES = 1 << 29
_CARD_SHARE = 0.7
_MOST_MAPS = os.sysconf("SC_OPEN_MAX") // 2 if hasattr(os, "sysconf") else 1024
"""Each open map holds a file descriptor, and a process has only so many."""


class Keep(Enum):
    """What stays of a partition between passes."""

    NOTHING = auto()
    LABELS = auto()
    """Its labels and sums."""
    BOUNDS = auto()
    """Its bounds too. Its rows are mapped, and take no memory until they are read."""
    ROWS = auto()
    """Its rows too."""


class Costs(NamedTuple):
    """The bytes that a partition of some rows takes, for `runs` restarts with k centres."""

    n_features: int
    dtype: np.dtype
    k: int
    runs: int

    def like(self, n_rows: int) -> np.ndarray:
        """A stand-in for that many rows, by which to choose a backend. It takes no memory."""
        return np.broadcast_to(np.zeros((), self.dtype), (n_rows, self.n_features))

    def rows(self, n_rows: int) -> int:
        return n_rows * self.n_features * self.dtype.itemsize

    def copy(self, n_rows: int) -> int:
        """What the CPU backend converts them to."""
        used = kernel_dtype(self.dtype, n_rows * self.n_features)
        return 0 if used == self.dtype else n_rows * self.n_features * used.itemsize

    def labels(self, n_rows: int) -> int:
        return self.runs * (label_dtype(self.k).itemsize * n_rows + self._sums + self._centres)

    def bounds(self, n_rows: int) -> int:
        for_threads = thread_count() * (min(self._sums, 1 << 19) + (1 << 17))
        return self.runs * (_BOUND_BYTES * n_rows + self._sums + 2 * self._centres + for_threads)

    @property
    def _centres(self) -> int:
        return 8 * self.k * (self.n_features + 8)

    @property
    def _sums(self) -> int:
        return self._centres * (4 if self.dtype.itemsize > 4 else 3)  # the usual number of limbs

    def passing(self, n_rows: int, is_mapped: bool) -> int:
        """One partition in use. Unless it is mapped, reading the next takes three more copies."""
        rows = int((1 + 2 * MOST_MOVED if is_mapped else 4) * self.rows(n_rows)) + self.copy(n_rows)
        return rows + self.bounds(n_rows) + _SCRATCH_BYTES * n_rows

    def chunk_rows(self, budget: int, is_mapped: bool) -> int:
        """The most rows whose passing takes half of the budget."""
        if (least := 2 * self.passing(_FEWEST_ROWS, is_mapped)) > budget:
            raise ValueError(
                f"{budget / 1e6:.3g} MB of memory is too little for {self.k} centres of "
                f"{self.n_features} features. Allow at least {-(-least // 10**6)} MB."
            )
        n_rows = (_MOST_MAPPED_BYTES if is_mapped else _MOST_COPIED_BYTES) // self.rows(1)
        n_rows = min(n_rows, _MOST_ROWS_A_THREAD * thread_count())
        while n_rows > _FEWEST_ROWS and 2 * self.passing(n_rows, is_mapped) > budget:
            n_rows = n_rows * 7 // 8
        return max(n_rows, _FEWEST_ROWS)


def plan(
    backend: Backend, costs: Costs, sizes: Sequence[int], files: Sequence[object], budget: int
) -> list[Keep]:
    """What to keep of each partition. `files` has the file of each that is mapped, or else None.

    Labels come first, then bounds, then rows: in that order a byte saves the most time.
    """
    keeps = [Keep.NOTHING] * len(sizes)
    if not costs.runs:
        return keeps
    room = budget - costs.passing(max(sizes), all(files))
    card = _CARD_SHARE * backend.free_bytes()
    maps = [*dict.fromkeys(filter(None, files))]
    may_stay = {None, *maps[:_MOST_MAPS]}

    def is_possible(keep: Keep, size: int, file: object) -> bool:
        if keep is Keep.LABELS:  # large sums would take as much as bounds, and save less
            return backend.xp is np and 4 * costs.labels(size) <= costs.bounds(size)
        return file in may_stay and (bool(file) or keep is Keep.ROWS)

    def taken(keep: Keep, size: int) -> tuple[int, int]:
        """On the host, and on a card."""
        if keep in (Keep.NOTHING, Keep.LABELS):
            return costs.labels(size) * (keep is Keep.LABELS), 0
        bounds, rows = costs.bounds(size), costs.rows(size)
        return bounds + costs.copy(size) + rows * (keep is Keep.ROWS), bounds + 2 * rows

    for keep in (Keep.LABELS, Keep.BOUNDS, Keep.ROWS):
        for index, (size, file) in enumerate(zip(sizes, files, strict=True)):
            on_host, on_card = np.subtract(taken(keep, size), taken(keeps[index], size)).tolist()
            if is_possible(keep, size, file) and on_host <= room and on_card <= card:
                keeps[index], room, card = keep, room - on_host, card - on_card
    return keeps


def budget_within(limit: int) -> int:
    """Half of what that much memory leaves beyond the process itself."""
    return max(limit - _PROCESS_BYTES, limit // 4) // 2


def default_budget(root: Path = Path("/")) -> int:
    """For the machine, or for this process's container, whose limit psutil does not see."""
    import psutil

    limits = [psutil.virtual_memory().total]
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # no such controller, or "max"
                path = root / "sys/fs/cgroup" / controllers / folder.relative_to("/") / name
                limits.append(int(path.read_text()))
    return budget_within(min(limits))
