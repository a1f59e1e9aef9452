"""Giving empty clusters a new centre."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpukmeans.arrays import Array, rounded
from gpukmeans.backends.protocol import Backend, Means
from gpukmeans.sources.protocol import LloydState, Picked, Source

STRATEGIES = ("farthest", "random", "split", "keep")


@dataclass(frozen=True)
class Relocation:
    """Moves each empty cluster onto a row, which leaves its old centre if that is a mean.

    Rows that sit on their centre are never taken, so data with fewer distinct rows than clusters
    keeps some clusters empty, and stops.
    """

    strategy: str = "farthest"
    seed: int = 0

    def __call__(
        self,
        source: Source,
        state: LloydState,
        run: int,
        centres: Array,
        means: Means,
        has_means: bool,
    ) -> None:
        """Rewrite `means` for one run, which last assigned its rows to `centres`."""
        if self.strategy == "keep":
            return
        backend = source.backend
        weights = backend.to_host(means.weights[run, :])
        empty = np.flatnonzero(weights == 0)
        picked = self._pick(state, run, centres[run, ...], empty)
        if not len(picked.rows):
            return

        cluster_means = backend.to_host(means.centres[run, ...])
        moved, left = cluster_means.copy(), weights.copy()
        for cluster, row, weight, donor in zip(empty, *picked, strict=False):
            moved[cluster] = row
            if has_means and weight < (1 - 1e-6) * left[donor]:
                left[donor] -= weight
                moved[donor] += (moved[donor] - row) * (weight / left[donor])
        moved = rounded(moved, source.is_float32)
        means.centres[run, ...] = backend.asarray(moved)
        means.gain[run] -= float(np.sum(weights[:, None] * (moved - cluster_means) ** 2))
        means.shift[run] = math.inf

    def _pick(self, state: LloydState, run: int, centres: Array, empty: np.ndarray) -> Picked:
        if self.strategy == "farthest":
            return state.top_rows(run, centres, len(empty), _distances)
        if self.strategy == "random":
            return state.top_rows(run, centres, len(empty), partial(_lots, [self.seed, *empty]))
        worst = np.argsort(-state.errors(run, centres), kind="stable")[: len(empty)]
        picks = [
            state.top_rows(run, centres, 1, partial(_distances_within, cluster))
            for cluster in worst.tolist()
        ]
        return Picked(*map(np.concatenate, zip(*picks, strict=True)))


def _distances(backend: Backend, first_row: int, distances: Array, labels: Array) -> Array:
    return distances


def _lots(
    seed: list[int], backend: Backend, first_row: int, distances: Array, labels: Array
) -> Array:
    rng = np.random.Generator(np.random.PCG64(seed).advance(first_row))
    return backend.xp.where(distances > 0, backend.asarray(1 - rng.random(distances.shape[0])), 0.0)


def _distances_within(
    cluster: int, backend: Backend, first_row: int, distances: Array, labels: Array
) -> Array:
    return backend.xp.where(labels == cluster, distances, 0.0)
