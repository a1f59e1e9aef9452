"""What a suite hands to the manual, and its wording there.

A suite's `run` returns a list of parts. Each is a `Speeds`, a `harness.Table` or a sentence.
"""

from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.harness import format_ratio

SAME_INERTIA = 1e-3
"""Inertias that differ by less than this share are equally good."""
NAMED_LOSSES = 3


class Comparison(NamedTuple):
    """One job, by gpukmeans and by a peer."""

    job: str
    seconds: float
    peer: str
    peer_seconds: float
    quality: str = ""
    """How the results compare, in a few words."""
    is_worse: bool = False

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def is_loss(self) -> bool:
        return self.ratio < 1 or self.is_worse


def against_fastest(
    job: str, seconds: float, peers: dict[str, float], quality: str = "", is_worse: bool = False
) -> Comparison:
    fastest = min(peers, key=peers.__getitem__)
    return Comparison(job, seconds, fastest, peers[fastest], quality, is_worse)


def inertia_quality(ours: float, theirs: float) -> tuple[str, bool]:
    """The last two fields of a `Comparison`."""
    excess = ours / theirs - 1
    text = f"inertia {excess:+.1%}" if abs(excess) >= SAME_INERTIA else "same inertia"
    return text, excess > SAME_INERTIA


class Speeds(NamedTuple):
    """Comparisons of one kind: a line of the page, and a group of bars in its chart."""

    key: str
    """The name by which the README quotes `headline`."""
    title: str
    comparisons: list[Comparison]
    slowest: int | None = None
    """Draw only so many of the lowest ratios, and any other loss. With 0, draw nothing."""

    @property
    def ratios(self) -> list[float]:
        return [it.ratio for it in self.comparisons]

    def headline(self) -> str:
        mean, least, most = (format_ratio(of(self.ratios)) for of in (geometric_mean, min, max))
        return mean if least == most else f"{mean} ({least} to {most})"

    def drawn(self) -> list[Comparison]:
        if self.slowest is None:
            return self.comparisons
        ranked = self._ranked() if self.slowest else []
        return [it for place, it in enumerate(ranked) if place < self.slowest or it.is_loss]

    def __str__(self) -> str:
        slower = [(it.job, format_ratio(it.ratio)) for it in self._ranked() if it.ratio < 1]
        worse = [(it.job, it.quality) for it in self.comparisons if it.is_worse]
        losses = self._losses("It is slower", slower) + self._losses("Its result is worse", worse)
        return f"{self.title}: **{self.headline()}**.{losses}"

    def _ranked(self) -> list[Comparison]:
        return sorted(self.comparisons, key=lambda it: it.ratio)

    def _losses(self, what: str, losses: list[tuple[str, str]]) -> str:
        if not losses:
            return ""
        if len(losses) > NAMED_LOSSES:
            share = "all" if len(losses) == len(self.comparisons) else f"{len(losses)} of the"
            return f" {what} in {share} {len(self.comparisons)} cases."
        return f" {what} on " + "; on ".join(f"{job} ({how})" for job, how in losses) + "."
