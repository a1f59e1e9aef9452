"""Batch jobs: streaming against memory, Dask against dask-ml, and peak resident memory.

The memory cases write files of up to 20 GB, so they run only with `--only peak`, or part of a name.
"""

import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import datasets, peers
from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import KMeans
from gpukmeans.algorithms.fit import Settings, fit
from gpukmeans.backends.select import select_backend
from gpukmeans.sources.budget import Costs
from gpukmeans.sources.dataset import Dataset
from gpukmeans.sources.parted import PartedSource
from gpukmeans.sources.storage import locate
from gpukmeans.sources.stream import StreamedParts

STREAMED = [(2_000_000, 128, 64), (8_000_000, 32, 16), (340_000, 768, 256), (32_000_000, 8, 16)]
ON_DASK = [(2_000_000, 16, 16), (1_000_000, 32, 64)]
DEFAULT_ON_DASK = [(300_000, 32, 32)]
PEAKS = [(2, 128), (2, 4), (20, 128), (20, 4)]
"""Gigabytes, and features."""
BUDGET = 500_000_000
ITERATIONS = 20


def run(options) -> None:
    with TemporaryDirectory() as folder:
        _streaming(options, Path(folder) / "rows.npy")
        _dask(options)
        _peaks(options, Path(folder))


def _chosen(options, kind: str, shapes: list[tuple[int, int, int]]) -> dict[str, tuple]:
    shapes = [(20_000, 5, 8)] if options.quick else shapes
    named = {f"{kind} {n:,} x {d}, k={k}": (n, d, k) for n, d, k in shapes}
    return {name: shape for name, shape in named.items() if options.only in name}


def _streamed_fit(path: Path, init: np.ndarray) -> np.ndarray:
    """From opening the file to having every label."""
    data, backend = Dataset(locate(path)), select_backend("cpu", init, 0)
    costs = Costs(*data.layout[:2], len(init), 1)
    pieces = data.pieces(costs.part_rows(BUDGET // 2, data.is_mapped))
    source = PartedSource(backend, StreamedParts(backend, pieces, costs, BUDGET // 2))
    first = partial(init.astype, np.float64)
    found = fit(source, Settings(len(init), first, max_iter=ITERATIONS, tol=0, refine=False))
    return np.concatenate([*found.labels.in_parts()])


def _streaming(options, path: Path) -> None:
    if not (cases := _chosen(options, "stream", STREAMED)):
        return
    title = f"{ITERATIONS} Lloyd iterations on 1 GB in the page cache, with a budget of 250 MB, ms"
    table, ratios = Table(title, "data", "in memory", "streamed", "ratio"), []
    for name, (n, d, k) in cases.items():
        np.save(path, X := datasets.overlapping(n, d, k))
        KMeans(k, init=X[:k], max_iter=1).fit(X[: 4 * k])  # compiles
        model = KMeans(k, init=X[:k], max_iter=ITERATIONS, tol=0, backend="cpu")
        theirs, _ = best_time(partial(model.fit, X))
        ours, labels = best_time(partial(_streamed_fit, path, X[:k]))
        if not np.array_equal(labels, model.labels_):
            raise SystemExit(f"{name}: the labels differ")
        ratios.append(ours / theirs)
        table.add(name, milliseconds(theirs), milliseconds(ours), f"{ratios[-1]:.2f}")
    verdict("Lowest streamed speed, as a share of that in memory", 1 / max(ratios), 0.67)


def _dask(options) -> None:
    cases = _chosen(options, "dask Lloyd", ON_DASK) | _chosen(
        options, "dask default", DEFAULT_ON_DASK
    )
    if options.quick or not cases or not find_spec("dask_ml"):
        return
    import dask.array as da
    from dask_ml.cluster import KMeans as Theirs
    from distributed import Client

    columns = "data", "gpukmeans", "dask-ml", "ratio", "inertia against dask-ml"
    table, ratios = Table("A process for each core, with the rows persisted, ms", *columns), []
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(**local, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as client:
        n_workers = len(client.nthreads())
        for name, (n, d, k) in cases.items():
            X = datasets.overlapping(n, d, k)
            # A chunk for each worker is dask-ml's best layout.
            chunks = client.scatter(np.array_split(X, n_workers))
            shapes = [part.shape for part in np.array_split(X, n_workers)]
            rows = da.concatenate([*map(partial(da.from_delayed, dtype=X.dtype), chunks, shapes)])
            rows = rows.persist()
            for kind in (KMeans, Theirs):  # the workers import and compile
                _fit_and_label(kind(k, init=X[:k], max_iter=1), rows)
            settings = {"init": X[:k], "max_iter": ITERATIONS, "tol": 0} if "Lloyd" in name else {}
            times, inertias = [], []
            for kind in (KMeans, Theirs):
                model = kind(k, random_state=0, **settings)
                times.append(best_time(partial(_fit_and_label, model, rows), budget=4)[0])
                inertias.append(peers.true_inertia(X, model.cluster_centers_))
            ratios.append(times[1] / times[0])
            change = f"{inertias[0] / inertias[1] - 1:+.3%}"
            table.add(name, *map(milliseconds, times), f"{ratios[-1]:.1f}x", change)
    verdict("Lowest ratio to dask-ml", min(ratios), 5)


def _fit_and_label(model, rows) -> None:
    model.fit(rows).labels_.max().compute()


def _peaks(options, folder: Path) -> None:
    named = {f"peak {size} GB of {d} features": (size, d) for size, d in PEAKS}
    if not (
        cases := {name: it for name, it in named.items() if options.only and options.only in name}
    ):
        return
    table = Table("cluster -k 16 --max-iter 3 --memory 500MB", "data", "rows", "peak resident, MB")
    for name, (gigabytes, d) in cases.items():
        n = gigabytes * 10**9 // (4 * d)
        _write_rows(folder / "rows.npy", n, d)
        words = [
            "cluster",
            folder / "rows.npy",
            "-k16",
            "--max-iter=3",
            f"--memory={BUDGET / 1e6}MB",
        ]
        peak = _peak_of([*words, "-o", folder / "out", "--force", "--quiet"])
        table.add(name, f"{n:,}", f"{peak / 1e6:.0f}")


def _write_rows(path: Path, n: int, d: int) -> None:
    """One block of rows again and again, a little further along each time."""
    block = datasets.overlapping(25_000_000 // d, d, 16)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (n, d)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, n, len(block)):
            block += 0.001
            block[: n - start].tofile(file)


def _peak_of(words: list) -> int:
    """Linux's high-water mark, mapped pages included. getrusage would add this process's."""
    peak = 0
    with subprocess.Popen([sys.executable, "-m", "gpukmeans", *words]) as job:
        while job.poll() is None:
            for line in Path(f"/proc/{job.pid}/status").read_text().splitlines():
                peak = 1024 * int(line.split()[1]) if line.startswith("VmHWM") else peak
            time.sleep(0.02)
    if job.returncode:
        raise SystemExit(job.returncode)
    return peak
