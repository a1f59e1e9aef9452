"""Batch jobs against fits in memory and against dask-ml, and their peak resident memory on 2 GB.

The other memory cases write files of up to 20 GB, so they run only with `--only peak`.
"""

import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow.parquet import write_table

from benchmarks import datasets, peers
from benchmarks.figures import Comparison, Speeds, inertia_quality
from benchmarks.harness import Table, best_time, milliseconds, verdict, warm_time
from gpukmeans import KMeans, batch
from gpukmeans.algorithms.fit import Settings, fit
from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.fitting import feature_chunks
from gpukmeans.batch.listing import list_shards
from gpukmeans.batch.plan import plan_dataset
from gpukmeans.batch.workers import Workers
from gpukmeans.sources.partitioned import PartitionedSource
from gpukmeans.sources.storage import locate
from gpukmeans.tables.options import FeatureOptions, ReadOptions

STREAMED = [(2_000_000, 128, 64), (8_000_000, 32, 16), (340_000, 768, 256), (32_000_000, 8, 16)]
SMALL = [(2_000, 1), (200_000, 1), (200_000, 2_000)]
"""Rows of 32 features, and files."""
ON_DASK = [(2_000_000, 16, 16), (1_000_000, 32, 64)]
DEFAULT_ON_DASK = [(300_000, 32, 32)]
PEAKS = [(2, 128), (2, 4), (20, 128), (20, 4)]
"""Gigabytes, and features."""
BUDGET = 500_000_000
ITERATIONS = 20


def run(options) -> list:
    with TemporaryDirectory() as folder:
        streamed = _streaming(options, Path(folder) / "rows.npy")
        _small_files(options, Path(folder))
        _bucket(options)
        return [*streamed, *_dask(options), *_peaks(options, Path(folder))]


def _chosen(options, kind: str, shapes: list[tuple[int, int, int]]) -> dict[str, tuple]:
    shapes = [(20_000, 5, 8)] if options.quick else shapes
    named = {f"{kind} {n:,} x {d}, k={k}": (n, d, k) for n, d, k in shapes}
    return {name: shape for name, shape in named.items() if options.only in name}


def _opened(source, budget: int) -> Dataset:
    return Dataset(list_shards(locate(source)), ReadOptions(), Workers(budget))


def _streamed_fit(path: Path, init: np.ndarray) -> np.ndarray:
    """From opening the file, through the column plan, to having every label."""
    data, first = _opened(path, BUDGET // 2), partial(init.astype, np.float64)
    settings = Settings(len(init), first, max_iter=ITERATIONS, tol=0, refine=False)
    plan = plan_dataset(data, ReadOptions(), FeatureOptions(), hopes=True)
    chunks, costs = feature_chunks(data, plan, settings, False)
    source = PartitionedSource(data.workers.partitions(chunks, costs, data.budget, "cpu", 0))
    return np.concatenate([*fit(source, settings).labels.by_partition()])


def _bucket(options) -> None:
    if options.quick or options.only not in "bucket" or not find_spec("moto"):
        return
    import fsspec

    from tests.batch.servers import s3_server

    table = Table("A pass over Parquet in a bucket, with 30 ms a request", "data", "requests", "ms")
    rows = pa.table({f"x{at}": np.random.default_rng(at).random(20_000) for at in range(100)})
    with s3_server() as server:
        fsspec.filesystem("s3").mkdir("wide")
        with fsspec.open(url := "s3://wide/rows.parquet", "wb") as file:
            write_table(rows, file, row_group_size=5000)
        chunks = _opened(url, BUDGET).chunks()
        server.reset()
        server.latency = 0.03
        seconds, _ = best_time(lambda: [chunk.read() for chunk in chunks], repeats=1)
        table.add("20,000 x 100, in 4 row groups", len(server.requests), milliseconds(seconds))


def _streaming(options, path: Path) -> list[Speeds]:
    if not (cases := _chosen(options, "stream", STREAMED)):
        return []
    title = f"{ITERATIONS} Lloyd iterations on 1 GB in the page cache, with a budget of 250 MB, ms"
    table = Table(title, "data", "in memory", "streamed", "ratio")
    speeds = Speeds("streaming", "Streamed, against our own fit in memory", [])
    for name, (n, d, k) in cases.items():
        np.save(path, X := datasets.overlapping(n, d, k))
        model = KMeans(k, init=X[:k], max_iter=ITERATIONS, tol=0, backend="cpu")
        theirs, _ = warm_time(partial(model.fit, X))
        ours, labels = warm_time(partial(_streamed_fit, path, X[:k]))
        if not np.array_equal(labels, model.labels_):
            raise SystemExit(f"{name}: the labels differ")
        speeds.comparisons.append(Comparison(name, ours, "in memory", theirs))
        table.add(name, milliseconds(theirs), milliseconds(ours), f"{speeds.ratios[-1]:.2f}x")
    verdict("Lowest streamed speed, as a share of that in memory", min(speeds.ratios), 0.67)
    return [speeds]


def _small_files(options, folder: Path) -> None:
    named = {f"small {n:,} x 32 in {count:,} file(s)": (n, count) for n, count in SMALL}
    cases = {name: it for name, it in named.items() if options.only in name}
    if options.quick or not cases:
        return
    title = "A whole job with k=16, its output included, ms"
    table = Table(title, "data", "KMeans.fit in memory", ".npy", "Parquet")
    for name, (n, count) in cases.items():
        X, shards = datasets.overlapping(n, 32, 16), folder / name
        shards.mkdir()
        for number, rows in enumerate(np.split(X, count)):
            np.save(shards / f"{number}.npy", rows)
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), 32)
            write_table(pa.table({"vector": vectors}), shards / f"{number}.parquet")
        jobs = [partial(KMeans(16, random_state=0).fit, X)] + [
            partial(batch.cluster, shards / pattern, 16, folder / "out", overwrite=True)
            for pattern in ("*.npy", "*.parquet")
        ]
        table.add(name, *(milliseconds(warm_time(job)[0]) for job in jobs))


def _dask(options) -> list[Speeds]:
    cases = _chosen(options, "dask Lloyd", ON_DASK) | _chosen(
        options, "dask default", DEFAULT_ON_DASK
    )
    if options.quick or not cases or not find_spec("dask_ml"):
        return []
    import dask.array as da
    from dask_ml.cluster import KMeans as Theirs
    from distributed import Client

    columns = "data", "gpukmeans", "dask-ml", "ratio", "inertia against dask-ml"
    table = Table("A process for each core, with the rows persisted, ms", *columns)
    speeds = Speeds("dask", "On Dask, against dask-ml", [])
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
            _fit_and_label(Theirs(k, init=X[:k], max_iter=1), rows)  # the workers import it
            settings = {"init": X[:k], "max_iter": ITERATIONS, "tol": 0} if "Lloyd" in name else {}
            times, inertias = [], []
            for kind, timer in (KMeans, warm_time), (Theirs, best_time):
                model = kind(k, random_state=0, **settings)
                times.append(timer(partial(_fit_and_label, model, rows), budget=4)[0])
                inertias.append(peers.true_inertia(X, model.cluster_centers_))
            quality = inertia_quality(*inertias)
            speeds.comparisons.append(Comparison(name, times[0], "dask-ml", times[1], *quality))
            change = f"{inertias[0] / inertias[1] - 1:+.3%}"
            table.add(name, *map(milliseconds, times), f"{speeds.ratios[-1]:.1f}x", change)
    verdict("Lowest ratio to dask-ml", min(speeds.ratios), 5)
    return [speeds]


def _fit_and_label(model, rows) -> None:
    model.fit(rows).labels_.max().compute()


def _peaks(options, folder: Path) -> list[str]:
    sizes = PEAKS if options.only else PEAKS[:1]
    named = {f"peak {size} GB of {d} features": (size, d) for size, d in sizes}
    cases = {name: it for name, it in named.items() if options.only in name}
    if options.quick or not cases or sys.platform != "linux":
        return []
    sentences = []
    table = Table("cluster -k 16 --max-iter 3 --memory 500MB", "data", "rows", "peak resident, MB")
    for name, (gigabytes, d) in cases.items():
        n = gigabytes * 10**9 // (4 * d)
        _write_rows(folder / "rows.npy", n, d)
        words = [
            "cluster",
            folder / "rows.npy",
            "-k16",
            "--max-iter=3",
            f"--memory={BUDGET / 1e6:.0f}MB",
        ]
        peak = _peak_of([*words, "-o", folder / "out", "--force", "--quiet"])
        table.add(name, f"{n:,}", f"{peak / 1e6:.0f}")
        sentences.append(
            f"With `{words[-1]}`, a job on {gigabytes} GB peaks at {peak / 1e6:.0f} MB resident."
        )
    return sentences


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
