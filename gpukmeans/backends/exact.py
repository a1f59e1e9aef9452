"""Sums that ignore order.

Each term is cut into *limbs*: float64 pieces that are multiples of a fixed power of two, and small
enough that adding any number of them never rounds. Sums are then exact, so they are the same for
any thread count, block size or backend, and a row can be taken out again without a trace.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from array_api_compat import device

from gpukmeans.arrays import Array

_SMALLEST_FLOAT = math.ulp(0.0)


class ValueRange(NamedTuple):
    """The range of magnitudes in an array."""

    largest: float
    """The largest magnitude: NaN or infinite if any value is."""
    quantum: float
    """A power of two that divides every value."""

    @classmethod
    def of_floats(cls, largest: float, smallest_nonzero: float, eps: float) -> "ValueRange":
        if not 0 < smallest_nonzero < math.inf:
            return cls(largest, 1.0)
        return cls(largest, max(math.ldexp(eps, _exponent(smallest_nonzero) - 1), _SMALLEST_FLOAT))


class LimbSplit(NamedTuple):
    """How to cut terms into limbs."""

    rounders: tuple[float, ...]
    """Coarsest first. `(term + rounder) - rounder` is the term's piece for that limb."""

    @classmethod
    def covering(cls, values: ValueRange, weights: ValueRange, n_rows: int) -> "LimbSplit":
        """The fewest limbs that hold every weight * value, and every weight, exactly."""
        # Room for 2n terms: an update may hold a row both leaving and arriving.
        limb_bits = 52 - max(n_rows.bit_length(), 2)
        top = _exponent(max(values.largest, 1.0) * weights.largest)
        quantum = max(min(values.quantum, 1.0) * weights.quantum, _SMALLEST_FLOAT)
        bottom = _exponent(quantum) - 1
        n_limbs = max(1, math.ceil((top - bottom) / limb_bits))
        units = (bottom + limb * limb_bits for limb in reversed(range(n_limbs)))
        return cls(tuple(math.ldexp(1.5, unit + 52) for unit in units))

    def split(self, terms: Array) -> Iterator[Any]:
        """The pieces of float64 `terms`, a limb at a time."""
        for rounder in self.rounders:
            piece = (terms + rounder) - rounder
            terms = terms - piece
            yield piece

    def move(self, xp: Any, sums: Array, x: Array, weights: Array, old: Array, new: Array) -> None:
        """Move weight * (row, 1) between clusters' (limbs, k, d + 1) sums. Label -1 is nowhere.

        Differences of a running sum give each cluster's share, as limbs add exactly.
        """
        terms = weights[:, None] * xp.concat([x, xp.ones_like(x[:, :1])], axis=1)
        terms, labels = xp.concat([terms, -terms]), xp.concat([new, old])
        order = xp.argsort(labels)
        clusters = xp.arange(sums.shape[1] + 1, dtype=labels.dtype, device=device(labels))
        starts = xp.searchsorted(xp.take(labels, order), clusters)
        for limb, pieces in enumerate(self.split(xp.take(terms, order, axis=0))):
            running = xp.cumulative_sum(pieces, axis=0, include_initial=True)
            at_starts = xp.take(running, starts, axis=0)
            sums[limb, ...] += at_starts[1:, :] - at_starts[:-1, :]


def coarsen(values: Array) -> Array:
    """Round to 24 bits, so that backends that add in different orders rank rows alike."""
    spread = values * (2.0**29 + 1)
    return spread - (spread - values)


def folded_sum(xp: Any, terms: Array) -> Array:
    """Sums over the last axis, in one order for every library. It overwrites `terms`.

    The terms are padded with zeros to a power of two, and the upper half is added to the lower
    until one is left.
    """
    while (count := terms.shape[-1]) > 1:
        half = 1 << (count - 1).bit_length() - 1
        terms[..., : count - half] += terms[..., half:]
        terms = terms[..., :half]
    return xp.asarray(terms[..., 0], copy=True)


def lane_sum(xp: Any, terms: Array) -> Array:
    """Sums over the last axis in eight lanes, as the CPU's vectors do. It overwrites `terms`."""
    count = terms.shape[-1]
    for at in range(8, count, 8):
        terms[..., : min(8, count - at)] += terms[..., at : min(at + 8, count)]
    return folded_sum(xp, terms[..., : min(8, count)])


def _exponent(value: float) -> int:
    """The least e with value < 2**e."""
    return math.frexp(value)[1]
