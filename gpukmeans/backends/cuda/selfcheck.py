"""Each family of kernels proves itself on a device before its first use in a process.

Compiling and emulating cannot show that inline PTX, argument passing and tensor-core rounding work
on a given card and driver. A family that fails to compile, launch or agree with the generic code on
NumPy is set aside with a warning, and the next best kernel or the generic CuPy code does its job.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.cuda.backend import CudaBackend
from gpukmeans.backends.cuda.gpu import Gpu
from gpukmeans.backends.cuda.search import NARROW_SHAPES
from gpukmeans.backends.exact import LimbSplit, ValueRange
from gpukmeans.backends.protocol import (
    Backend,
    Block,
    MassRule,
    Memberships,
    Shortlists,
    Step,
    UpdateRule,
)


class KernelWarning(RuntimeWarning):
    """A CUDA kernel failed its self-check. Results stay right, but come more slowly."""


Probe = Callable[[Backend], Iterator[tuple[Any, float]]]
"""Runs a tiny job, and yields results with the relative error that each is allowed."""

_DTYPES = (np.float32, np.uint8, np.float16, np.float64)
_LIMB_SPLIT = LimbSplit.covering(ValueRange(256.0, 2.0**-70), ValueRange(1.0, 2.0**-53), 500)


def checked_backend(gpu: Gpu, stream: Any = None) -> CudaBackend:
    return CudaBackend(gpu, partial(passes, gpu), stream)


@cache
def passes(gpu: Gpu, family: str) -> bool:
    probe, needs = FAMILIES[family]
    if not all(passes(gpu, need) for need in needs):
        return False
    backend = CudaBackend(gpu, {family, *needs}.__contains__)
    backend.tensor_work = 0
    try:
        pairs = zip(probe(backend), probe(ArrayApiBackend(np, "cpu")), strict=True)
        for (found, error), (expected, _) in pairs:
            if not np.allclose(backend.to_host(found), expected, rtol=error, atol=0):
                raise ArithmeticError("it gave a wrong result")
    except MemoryError:
        raise
    except Exception as problem:  # CuPy's errors share no base class
        warnings.warn(
            f"The CUDA kernel '{family}' failed its self-check on this sm_{gpu.capability} device "
            f"({problem}). Slower code takes its place. Please report this.",
            KernelWarning,
            stacklevel=2,
        )
        return False
    return True


def _rows(n: int, d: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return (255 * rng.random((n, d))).astype(dtype), rng.random(n)


def _measure(backend: Backend) -> Iterator[tuple[Any, float]]:
    for dtype in _DTYPES:
        X, weights = _rows(70, 67, dtype)
        block = backend.open(X, backend.asarray(weights))
        centres = backend.asarray(X[:5] + np.full(67, 0.5))
        yield np.array(block.value_range()), 0
        yield block.distances(centres, backend.asarray(np.arange(60) % 5), slice(10, 70)), 1e-12
        yield block.take(backend.asarray(np.array([69, 3]))), 0
        yield block.squared_lengths(), 0
        scaled = block.scaled(backend.asarray(weights), 0, True)
        yield (X * weights[:, None]).astype(np.float32) if scaled is None else scaled, 0
        yield block.moments(backend.asarray(np.zeros(67)), 15e5), 1e-12


def _update(backend: Backend) -> Iterator[tuple[Any, float]]:
    rng = np.random.default_rng(0)
    sums, centres = rng.random((2, 2, 9, 131)), rng.random((2, 9, 130)).astype("f4").astype("f8")
    sums[1, :, 7] = 0
    means = backend.means(backend.asarray(sums), backend.asarray(centres), True)
    yield from zip(means, (0, 0, 0, 1e-12, 1e-9), strict=True)
    gain, medians = backend.asarray(np.ones(2)), backend.asarray(centres[::-1].copy())
    for rule in UpdateRule("direction", False), UpdateRule("median", True):
        updates = backend.start_updates(backend.asarray(centres), rule)
        some = sums if rule.centre == "direction" else sums[:, :1, :, -1:].copy()
        for going in {0, 1}, {1}:
            updates.advance(Step(backend.asarray(some), gain, medians), going, True)
            yield from ((updates.means, 0), (updates.centres, 0), (updates.active, 0))
            yield np.array(updates.report()), 1e-9
    yield backend.asarray(backend.asarray(centres * 1e-38, np.float32), np.float64), 0


def _search(shapes: list[tuple[int, int]], backend: Backend) -> Iterator[tuple[Any, float]]:
    """Two steps of two runs, with twins among the centres and rows midway between centres."""
    for turn, dtype in enumerate(_DTYPES):
        d, k = shapes[turn % len(shapes)]
        X, weights = _rows(2 * k + 130, d, dtype)
        centres = X[: 2 * k].astype(np.float64).reshape(2, k, d)
        centres[0, 2:40:2] = centres[0, 0]
        centres[1, -1] = centres[1, 1] * (1 + 1e-9)
        X[-20:] = (centres[0, 1] + centres[0, -20:]) / 2
        block = backend.open(X, backend.asarray(weights))
        state = block.start_lloyd(_LIMB_SPLIT, backend.asarray(centres))
        for order in (1, -1):
            moved = backend.asarray(centres[::order].copy())
            step = state.step(moved, backend.asarray(np.array([True, order == 1])))
            yield from ((state.labels, 0), (step.sums, 0))
        yield block.assign(moved[0, ...]), 0
        # For so few rows, several blocks share the centres.
        many = backend.asarray(np.tile(X.astype(np.float64), (2, 1)))
        yield backend.open(X[::9], None).assign(many), 0
        state.step(moved, backend.asarray(np.array([True, True])))
        yield (
            state.step(
                backend.asarray(centres[::-1] + 9.0), backend.asarray(np.array([True, True]))
            ).gain,
            1e-6,
        )


def _seeding(backend: Backend) -> Iterator[tuple[Any, float]]:
    for dtype in _DTYPES:
        X, weights = _rows(301, 19, dtype)
        block = backend.open(X, backend.asarray(weights))
        uniforms = backend.asarray(weights[:18].reshape(3, 2, 3))
        yield block.plusplus(backend.asarray(np.array([0, 1])), uniforms), 0


def _listed(backend: Backend) -> Iterator[tuple[Block, Any, Shortlists]]:
    """Rows in three groups, and centres among which there are twins."""
    rng = np.random.default_rng(0)
    for d, dtype in zip((132, 5, 8, 3), _DTYPES, strict=True):
        X, weights = _rows(150, d, dtype)
        centres = X[rng.integers(40, size=50)] + rng.integers(2, size=(50, 1)) * 1e-7
        lists = np.sort(np.argsort(rng.random((3, 50)))[:, :35]).astype(np.int32)
        listed = rng.permutation(150), np.arange(150, dtype=np.int32) // 50, lists
        block = backend.open(X, backend.asarray(weights))
        yield block, backend.asarray(centres), Shortlists(*map(backend.asarray, listed))


def _neighbours(backend: Backend) -> Iterator[tuple[Any, float]]:
    for turn, (block, centres, lists) in enumerate(_listed(backend)):
        found = block.nearest_centres(centres, 2 + turn**3, lists if turn % 2 else None)
        yield from zip(found, (0, 0), strict=True)


def _descent(backend: Backend) -> Iterator[tuple[Any, float]]:
    for block, centres, lists in _listed(backend):
        found = block.descend(_LIMB_SPLIT, centres, lists, 3, True)
        yield from zip(found, (0, 1e-12, 0, 0), strict=True)


def _color(backend: Backend) -> Iterator[tuple[Any, float]]:
    levels = np.random.default_rng(0).choice(np.array([0, 77, 255], np.uint8), (200, 4))
    pixels, palette, kernels = backend.asarray(levels.repeat(3, axis=0)), levels[:9], backend.color
    histogram = kernels.histogram(pixels)
    yield from ((column, 0) for column in histogram)  # before anything indexes by them
    yield (edges := kernels.cut(histogram, 20)), 0
    yield from ((column, 0) for column in kernels.pool(histogram, edges))
    labels = backend.asarray(np.arange(histogram.codes.shape[0], dtype=np.uint8) % 9)
    yield (indices := kernels.painter(histogram, labels, 4)(pixels)), 0
    yield np.append(*kernels.usage(pixels, None, indices, palette)), 1e-12


def _sampling(backend: Backend) -> Iterator[tuple[Any, float]]:
    distances, weights = map(backend.asarray, np.random.default_rng(0).pareto(1, (2, 2500)))
    yield np.array(backend.total(distances, weights)), 1e-12
    masses = backend.masses(distances, weights, MassRule(2.0, 3.0, 31.4, 200.0))
    yield np.array(masses.total), 0
    yield masses.locate(np.arange(0, masses.total, 301)), 0


def _ward(backend: Backend) -> Iterator[tuple[Any, float]]:
    X, weights = _rows(80, 9, np.float64)
    yield from zip(
        backend.ward(X.reshape(2, 40, 9), weights.reshape(2, 40), 25), (0, 0, 1e-6), strict=True
    )


def _pairs(manhattan: bool, backend: Backend) -> Iterator[tuple[Any, float]]:
    for dtype in _DTYPES:
        X, weights = _rows(70, 19, dtype)
        block = (backend.open_manhattan if manhattan else backend.open)(X, backend.asarray(weights))
        centres = backend.asarray(X[:6] + np.full(19, 0.5))
        yield block.pairwise(centres, np.float64), 1e-12
        clusters = np.column_stack([np.arange(70) // 30, 3 + np.arange(70) % 2])
        members = Memberships(np.argsort(weights), clusters, weights, 5)
        yield block.distance_sums(members, slice(2, 69)), 1e-9
        if manhattan:
            yield (labels := block.assign(centres)), 0
            yield block.distances(centres, labels, slice(0, 70)), 1e-12
            uniforms = backend.asarray(weights[:6].reshape(2, 1, 3))
            yield block.plusplus(backend.asarray(np.array([0])), uniforms), 0
            runs = centres.reshape(2, 3, 19)
            step = block.start_lloyd(_LIMB_SPLIT, runs).step(
                runs, backend.asarray(np.ones(2, bool))
            )
            yield from ((step.medians, 0), (step.sums, 1e-12))


def _searching(*shapes: tuple[int, int]) -> Probe:
    return partial(_search, list(shapes))


FAMILIES: dict[str, tuple[Probe, tuple[str, ...]]] = {
    "measure": (_measure, ()),
    "update": (_update, ()),
    "color": (_color, ()),
    "seeding": (_seeding, ("measure",)),
    "neighbours": (_neighbours, ("measure", "update")),
    "descent": (_descent, ("measure",)),
    "sampling": (_sampling, ()),
    "ward": (_ward, ()),
    "pairs": (partial(_pairs, False), ("measure",)),
    "manhattan": (partial(_pairs, True), ("measure", "seeding")),
    "tiled": (_searching((37, 70), (36, 70)), ("measure", "update")),
    # A shape for each layout of the warps.
    "tensor": (_searching((36, 50), (100, 70), (390, 130)), ("measure", "update", "tiled")),
    **{
        f"narrow{most}": (_searching((most, 50), (fewer + 1, 50)), ("measure", "update"))
        for fewer, most in pairwise([1, *(shape.features for shape in NARROW_SHAPES)])
    },
}
"""For each name that `CudaBackend.trusts` is asked about: its probe, and the families it uses."""
