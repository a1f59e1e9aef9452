"""The CUDA backend against the card's measured limits, the generic CuPy code, and GPU peers."""

import gc
import sys
import time
from collections import Counter
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks import gpu_peers, peers
from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import KMeans
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.cuda.backend import CudaBackend
from gpukmeans.backends.select import select_backend
from gpukmeans.sources.memory import MemorySource

ITERATIONS = 20
PEER_SECONDS = 240
"""No peer starts later than this, as some tune themselves for a long time."""
CHECKED_ROWS = 20_000
AGREEMENT = 1e-2


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    dtype: str
    target: float
    """Milliseconds an iteration on an H100."""

    def __str__(self) -> str:
        return f"{self.n:,} x {self.d} {self.dtype}, k={self.k}"


SHAPES = [
    Shape(24_000_000, 3, 256, "uint8", 1.1),
    Shape(10_000_000, 32, 64, "float32", 0.8),
    Shape(1_000_000, 128, 1024, "float32", 0.8),
    Shape(1_000_000, 768, 4096, "float32", 15),
    Shape(8_000_000, 128, 1024, "float16", 5.5),
]


class Limits(NamedTuple):
    """What CuPy's copy and matrix product reach on this card, a second."""

    bytes: float
    single: float
    half: float

    def floor(self, shape: Shape, method: str) -> float:
        n, d, k, dtype, _ = shape
        flops = self.half if method == "tensor" else self.single
        return max(n * d * np.dtype(dtype).itemsize / self.bytes, 2 * n * d * k / flops)


def run(options) -> None:
    try:
        backend = select_backend("cuda", np.empty((1, 1)), 0)
    except RuntimeError as error:
        raise SystemExit(str(error)) from None
    deadline = time.monotonic() + PEER_SECONDS
    shapes = [shape for shape in SHAPES if options.only in str(shape)]
    n_iter, repeats = (2, 1) if options.quick else (ITERATIONS, 3)
    if options.quick:
        shapes = [shape._replace(n=300, d=min(shape.d, 40), k=8) for shape in shapes[:3]]
    timed = partial(best_time, repeats=repeats)

    with backend.activate():
        limits = measure_limits(backend, 64 if options.quick else 8192, timed)
        print(
            f"sm_{backend.gpu.capability}: copy {limits.bytes / 1e12:.2f} TB/s, matrix product "
            f"{limits.single / 1e12:.0f} TFLOP/s in float32 and {limits.half / 1e12:.0f} in float16"
        )
        steps, kernels, fits, ratios = [], {}, [], []
        for shape in shapes:
            X, init = make_data(shape)
            rows = backend.asarray(X)
            steps.append(step_row(backend, limits, shape, rows, init, n_iter))
            kernels[shape] = kernel_times(backend, rows, init, n_iter)
            row, ratio = fit_row(shape, X, rows, init, n_iter, timed, deadline)
            fits.append(row)
            ratios += [(shape, ratio)] if ratio else []
            del rows
            release_memory(backend)
            print(f"measured {shape}", file=sys.stderr)

    columns = "search", "first", "later", "floor", "H100 target", "float32 tiles", "generic CuPy"
    print_table("One Lloyd iteration, ms", ("data", *columns), steps)
    names = sorted({name for times in kernels.values() for name in times})
    cells = [[name, *(times.get(name, "-") for times in kernels.values())] for name in names]
    print_table("Kernels: launches x mean ms, each awaited", ("kernel", *map(str, shapes)), cells)
    columns = "gpukmeans", *gpu_peers.installed(), "ratio", "from the host", "default fit"
    print_table(f"{n_iter} iterations from the same centres, ms", ("data", *columns), fits)
    for shape, ratio in ratios:
        verdict(f"{shape}: ratio to the fastest peer", ratio, 1 if shape.dtype == "float16" else 2)


def print_table(title: str, columns: tuple[str, ...], rows: list) -> None:
    table = Table(title, *columns)
    for row in rows:
        table.add(*row)


def wait(backend: CudaBackend) -> None:
    backend.gpu.cupy.cuda.get_current_stream().synchronize()


def release_memory(backend: CudaBackend) -> None:
    """CuPy's pool and PyTorch's would each keep from the other what they no longer use."""
    gc.collect()
    backend.gpu.cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def measure_limits(backend: CudaBackend, side: int, timed) -> Limits:
    def rate(amount: float, job) -> float:
        job()
        wait(backend)
        return 4 * amount / timed(lambda: ([job() for _ in range(4)], wait(backend)))[0]

    # Not zeros, on which a card draws less power and runs faster.
    single = backend.asarray(np.random.default_rng(0).standard_normal((side, side), np.float32))
    half = single.astype(np.float16)
    return Limits(
        rate(2 * single.nbytes, single.copy),
        *(rate(2 * side**3, lambda a=a: a @ a) for a in (single, half)),
    )


def make_data(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping clusters, and distinct rows as first centres."""
    n, d, k, dtype, _ = shape
    rng = np.random.default_rng(0)
    middles = rng.standard_normal((k, d), np.float32) * np.float32(min(1, 4 / d**0.5))
    X = np.empty((n, d), dtype)
    for part in np.array_split(X, 1 + X.size // 2**22):
        values = middles[rng.integers(k, size=len(part))] + rng.standard_normal(part.shape, "f4")
        part[...] = np.clip(128 + 30 * values, 0, 255) if dtype == "uint8" else values
    return X, rng.permutation(np.unique(X[: 4 * k], axis=0))[:k].astype(np.float64)


def iterate(backend, rows, init: np.ndarray, n_iter: int) -> tuple[float, float, np.ndarray]:
    """Seconds for the first iteration and for a later one, and the labels after the first."""
    source, centres = MemorySource(backend, rows), backend.asarray(init[None])
    state, active = source.start_lloyd(centres), backend.asarray(np.array([True]))
    source.block.assign(centres[0])  # compiles, and makes the float16 copy
    seconds, labels = [], None
    for count in (1, n_iter - 1):
        backend.to_host(active)
        start = time.perf_counter()
        for _ in range(count):
            sums = state.step(centres, active).sums
            centres = backend.means(sums, centres, source.is_float32).centres
        backend.to_host(active)
        seconds.append((time.perf_counter() - start) / max(count, 1))
        labels = backend.to_host(state.labels(0)) if labels is None else labels
    return seconds[0], seconds[1], labels


def step_row(backend, limits, shape, rows, init, n_iter) -> list:
    method = backend.open(rows, None).method(1, shape.k)
    tiled = CudaBackend(backend.gpu, {"tiled", "measure", "update"}.__contains__)
    generic = ArrayApiBackend(backend.xp, backend.device)
    generic.slab_cells = backend.slab_cells
    for each in (backend, tiled, generic):
        iterate(each, rows[: shape.n // 16], init, 2)
    first, later, labels = iterate(backend, rows, init, n_iter)
    others = []
    for name, other in (("float32 tiles", tiled), ("generic code", generic)):
        _, seconds, theirs = iterate(other, rows, init, 2)
        if wrong := np.count_nonzero(labels != theirs):
            raise SystemExit(f"{shape}: {wrong} labels differ from those of the {name}")
        others.append(milliseconds(seconds))
    times = map(milliseconds, (first, later, limits.floor(shape, method)))
    return [shape, method, *times, shape.target, *others]


def kernel_times(backend: CudaBackend, rows, init: np.ndarray, n_iter: int) -> dict[str, str]:
    """In a fit from given centres, a seeded one of a single iteration, and a transform."""
    bind, seconds, counts = backend.gpu.bind, Counter(), Counter()

    def awaited(name, launch):
        wait(backend)
        start = time.perf_counter()
        launch()
        wait(backend)
        seconds[name] += time.perf_counter() - start
        counts[name] += 1

    def bind_awaited(kernel, *args, **options):
        return partial(awaited, kernel.name, bind(kernel, *args, **options))

    def jobs():
        some = rows[: 16 * len(init)]
        model = KMeans(len(init), init=init, max_iter=n_iter, tol=1e-12, backend="cuda").fit(rows)
        model.transform(some)
        found = dict(seconds), dict(counts)
        KMeans(len(init), max_iter=1, refine=False, random_state=0, backend="cuda").fit(some)
        # The seeded fit's small searches would drag the means of the large ones down.
        return {**seconds, **found[0]}, {**counts, **found[1]}

    jobs()
    with mock.patch.object(backend.gpu, "bind", bind_awaited):
        seconds, counts = jobs()
    return {name: f"{n} x {milliseconds(seconds[name] / n)}" for name, n in counts.items()}


def fit_row(shape, X, rows, init, n_iter, timed, deadline) -> tuple[list, float | None]:
    def ours(data, **settings):
        model = KMeans(shape.k, backend="cuda", random_state=0, **settings).fit(data)
        centres = model.cluster_centers_
        return centres if isinstance(centres, np.ndarray) else centres.get(), model.n_iter_

    given = {"init": init, "max_iter": n_iter, "tol": 0}
    seconds, (centres, done) = timed(partial(ours, rows, **given))
    inertia = peers.true_inertia(X[-CHECKED_ROWS:], centres)
    cells, times = [], []
    for name, peer in gpu_peers.installed().items():
        if time.monotonic() > deadline:
            cells.append("no time left")
            continue
        try:
            job = peer(X, init)
            job(1)
            taken, theirs = timed(partial(job, done))
        except Exception as error:  # many do not take every shape
            print(f"{name} failed on {shape}: {error!r:.200}", file=sys.stderr)
            cells.append("failed")
            continue
        difference = inertia / peers.true_inertia(X[-CHECKED_ROWS:], theirs) - 1
        note = "" if abs(difference) <= AGREEMENT else f" (our inertia: {difference:+.1%})"
        cells.append(milliseconds(taken) + note)
        times.append(taken)
    job = None
    ratio = min(times) / seconds if times else None
    from_host = timed(partial(ours, X, **given), budget=1)[0]
    default = timed(partial(ours, rows, max_iter=n_iter), budget=1)[0]
    last = f"{ratio:.1f}x" if ratio else "-", milliseconds(from_host), milliseconds(default)
    return [shape, milliseconds(seconds), *cells, *last], ratio
