"""Every public call, on inputs of many sizes and kinds, beside the best peer."""

import io
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.cluster
import sklearn.metrics
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import gpukmeans
from benchmarks import peers
from benchmarks.harness import Table, best_time, milliseconds, verdict

SIZES = {"tiny": (150, 4, 3), "medium": (20_000, 20, 12), "large": (400_000, 24, 40)}
LONG_SECONDS = 0.05
"""Jobs that take the peer longer than this have a target of 2x, and the others of 1x."""


class Job(NamedTuple):
    call: str
    data: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]


def run(options) -> None:
    table = Table(
        "The sweep, ms",
        *("call", "input", "first call", "warm", "peak MB", "best peer", "its ms", "ratio"),
    )
    ratios, long_ratios = [], []
    for job in _jobs(options):
        if options.only not in f"{job.call} {job.data}":
            continue
        with warnings.catch_warnings(action="ignore"):
            first, warm, peak = _measure(job.ours)
            theirs = {name: best_time(peer, 20, budget=0.3)[0] for name, peer in job.peers.items()}
        versus = ["none", "-", "-"]
        if theirs:
            best = min(theirs, key=theirs.__getitem__)
            ratios.append(theirs[best] / warm)
            long_ratios += ratios[-1:] * (theirs[best] > LONG_SECONDS)
            versus = [best, milliseconds(theirs[best]), f"{ratios[-1]:.1f}x"]
        table.add(f"`{job.call}`", job.data, *map(milliseconds, (first, warm)), peak, *versus)
    verdict("Lowest ratio", min(ratios, default=np.nan), 1)
    verdict("Lowest ratio on jobs over 50 ms", min(long_ratios, default=np.nan), 2)
    if options.only in "commands" and not options.quick:
        _commands()


def _measure(job: Callable[[], Any]) -> tuple[float, float, str]:
    start = time.perf_counter()
    job()
    first = time.perf_counter() - start
    warm = best_time(job, 20, budget=0.3)[0]
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return first, warm, f"{peak / 1e6:.1f}"


def _blobs(n: int, d: int, k: int) -> np.ndarray:
    """Clusters of unequal width, half as many again as are asked for."""
    widths = np.linspace(1, 5, k + k // 2)
    return make_blobs(n, d, centers=len(widths), cluster_std=widths, random_state=1)[0]


def _jobs(options) -> Iterator[Job]:
    for size, (n, d, k) in list(SIZES.items())[: 1 if options.quick else None]:
        X = _blobs(n, d, k)
        yield from _methods(size, X, k)
        yield from _family(size, X, k)
        yield from _evaluation(size, X, k)
    if not options.quick:
        yield from _kinds()


def _both(call: str, data: str, job: Callable[[Any], Any], ours: Any, theirs: Any) -> Job:
    return Job(call, data, partial(job, ours), {"scikit-learn": partial(job, theirs)})


def _fit(data: str, X: Any, k: int, **settings: Any) -> Job:
    """Beside the peers whose default fit is as good as scikit-learn's."""
    rivals = {"scikit-learn": partial(peers.estimator, sklearn.cluster.KMeans)}
    rivals |= {
        name: fit for name, fit in peers.installed(np.empty(0), k).items() if name == "intelex"
    }
    jobs = {name: partial(fit, X, k, random_state=0, **settings) for name, fit in rivals.items()}
    return Job("KMeans.fit", data, partial(peers.ours, X, k, random_state=0, **settings), jobs)


def _fitted(X: Any, k: int) -> list[Any]:
    centres = gpukmeans.kmeans_plusplus(X, k, random_state=0)[0]
    libraries = gpukmeans, sklearn.cluster
    return [library.KMeans(k, init=centres, max_iter=2).fit(X) for library in libraries]


def _methods(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    yield _fit(size, X, k)
    ours, theirs = _fitted(X, k)
    for method in "predict", "transform", "score":
        job = partial(lambda method, model: getattr(model, method)(X), method)
        yield _both(f"KMeans.{method}", size, job, ours, theirs)
    distances = {"scikit-learn": lambda: theirs.transform(X).min(axis=1)}
    yield Job("KMeans.anomaly_scores", size, partial(ours.anomaly_scores, X), distances)
    for name in "k_means", "kmeans_plusplus":
        job = partial(lambda name, library: getattr(library, name)(X, k, random_state=0), name)
        yield _both(name, size, job, gpukmeans, sklearn.cluster)
    if size == "tiny":
        yield _both("KMeans.predict", "one row", lambda model: model.predict(X[:1]), ours, theirs)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.npz"
            yield Job("save, load", size, lambda: (ours.save(path), gpukmeans.load(path)), {})


def _family(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    def fit(name: str, library: Any, method: str = "fit") -> Any:
        return getattr(getattr(library, name)(k, random_state=0), method)(X)

    for name in "MiniBatchKMeans", "BisectingKMeans":
        yield _both(f"{name}.fit", size, partial(fit, name), gpukmeans, sklearn.cluster)
    step = partial(fit, "MiniBatchKMeans", method="partial_fit")
    yield _both("MiniBatchKMeans.partial_fit", size, step, gpukmeans, sklearn.cluster)
    yield Job("KMedians.fit", size, partial(fit, "KMedians", gpukmeans), {})
    landmarks = Nystroem(n_components=min(len(X), 512), random_state=0)  # as many as ours
    steps = {"SphericalKMeans": Normalizer(), "KernelKMeans": landmarks}
    for name, first in steps.items():
        pipeline = make_pipeline(first, sklearn.cluster.KMeans(k, random_state=0))
        peer = {f"{type(first).__name__}, KMeans": partial(pipeline.fit, X)}
        if size != "large" or name != "KernelKMeans":
            yield Job(f"{name}.fit", size, partial(fit, name, gpukmeans), peer)


def _evaluation(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    labels = gpukmeans.KMeans(k, random_state=0).fit_predict(X)
    names = ["davies_bouldin_score", "calinski_harabasz_score"]
    for name in names + ["silhouette_score"] * (size != "large"):
        job = partial(lambda name, library: getattr(library, name)(X, labels), name)
        yield _both(name, size, job, gpukmeans.metrics, sklearn.metrics)

    if size == "medium":
        yield Job(
            "adjusted_rand_score",
            size,
            partial(gpukmeans.metrics.adjusted_rand_score, labels, labels[::-1]),
            {},
        )
        for name in "clusters", "silhouette", "profiles":
            yield Job(f"plots.{name}", size, partial(_draw, name, X, labels), {})

    def by_silhouette() -> list[float]:
        fits = (sklearn.cluster.KMeans(n, random_state=0).fit_predict(X) for n in range(2, 11))
        return [sklearn.metrics.silhouette_score(X, fit, sample_size=5000) for fit in fits]

    choose = partial(gpukmeans.choose_k, X, random_state=0)
    yield Job("choose_k", size, choose, {"KMeans, silhouette": by_silhouette})


def _draw(name: str, X: np.ndarray, labels: np.ndarray) -> None:
    figure = Figure()
    getattr(gpukmeans.plots, name)(X, labels, ax=figure.subplots())
    figure.savefig(io.BytesIO())


def _kinds() -> Iterator[Job]:
    n, d, k = SIZES["large"]
    X, rng = _blobs(n, d, k), np.random.default_rng(1)
    forms = {
        "float32": lambda: X.astype(np.float32),
        "uint8": lambda: np.clip(X * 5 + 128, 0, 255).astype(np.uint8),
        "Fortran order": lambda: np.asfortranarray(X),
        "DataFrame": lambda: pd.DataFrame(X).add_prefix("x"),
        "sparse": lambda: scipy.sparse.csr_array(np.where(X[: n // 4] > 8, X[: n // 4], 0)),
    }
    for form, make in forms.items():
        rows = make()
        yield _fit(f"large, {form}", rows, k)
        job = partial(lambda rows, model: model.predict(rows), rows)
        yield _both("KMeans.predict", f"large, {form}", job, *_fitted(rows, k))
    yield _fit("no structure, 100,000 x 10, k=30", rng.normal(size=(100_000, 10)), 30)
    yield _fit("large, 500 distinct rows", X[rng.integers(500, size=n)], k)
    yield _fit("large, k=2", X, 2)
    yield _fit("50,000 x 8, k=10,000", X[:50_000, :8].astype(np.float32), 10_000)


def _commands() -> None:
    table = Table("Commands, ms. Target: --help within twice NumPy's import", "command", "ms")
    lines = [
        "--help",
        "info",
        "cluster tiny.csv -k 3 -o out --force",
        "predict out tiny.csv -o labelled.csv --force",
        "choose-k tiny.csv",
    ]
    commands = {'python -c "import numpy"': ["-c", "import numpy"]}
    commands |= {f"gpukmeans {line}": ["-m", "gpukmeans", *line.split()] for line in lines}
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    with tempfile.TemporaryDirectory() as folder:
        rows = pd.DataFrame(_blobs(*SIZES["tiny"])).add_prefix("x")
        rows.to_csv(Path(folder) / "tiny.csv", index=False)
        launch = partial(subprocess.check_output, cwd=folder, env=environment)
        for name, words in commands.items():
            launch([sys.executable, *words])  # compiles
            seconds = best_time(partial(launch, [sys.executable, *words]), 5, budget=1)[0]
            table.add(f"`{name}`", milliseconds(seconds))
