"""How good the default fit is: true clusters, best-known optima, and time to a peer's quality."""

import csv
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import sklearn.cluster
from scipy.spatial.distance import cdist

from benchmarks import datasets, peers
from benchmarks.harness import Table, best_time, milliseconds, verdict
from gpukmeans import KMeans

SEEDS = range(20)
WIDE_SHAPES = [(100_000, 128, 1024), (30_000, 768, 256)]


def run(options) -> None:
    if options.data:
        _true_clusters(options.data)
        _best_known(options.data)
    _time_to_quality(options)


def _true_clusters(data: Path) -> None:
    from bkmeans import BKMeans

    table = Table(
        "Seeds of 20 that find every true cluster",
        *("data", "gpukmeans", "scikit-learn", "ms", "scikit-learn ms", "bkmeans ms", "ratio"),
    )
    found, ratios = [], []
    for name, k in datasets.SIPU.items():
        X = datasets.sipu(data, name)
        labels = np.loadtxt(data / "sipu" / f"{name}.labels0.gz")
        truth = np.stack([X[labels == label].mean(axis=0) for label in np.unique(labels)])
        hits, seconds = [], []
        for cls in KMeans, sklearn.cluster.KMeans:
            cls(k).fit(X)
            elapsed, fits = best_time(partial(_fit_seeds, cls, X, k, SEEDS), budget=1)
            hits.append(sum(_matches(centres, truth) for centres in fits))
            seconds.append(elapsed / len(SEEDS))
        seconds.append(best_time(partial(_fit_seeds, BKMeans, X, k, range(2)), budget=1)[0] / 2)
        found.append(hits[0])
        ratios.append(seconds[2] / seconds[0])
        table.add(f"{name}, k={k}", *hits, *map(milliseconds, seconds), f"{ratios[-1]:.0f}x")
    verdict("Fewest seeds", min(found), 19)
    verdict("Lowest ratio to bkmeans", min(ratios), 4)


def _fit_seeds(cls, X: np.ndarray, k: int, seeds: range) -> list[np.ndarray]:
    return [cls(n_clusters=k, random_state=seed).fit(X).cluster_centers_ for seed in seeds]


def _matches(centres: np.ndarray, truth: np.ndarray) -> bool:
    """Centroid index 0: each centre of either set is the nearest to one of the other."""
    distances = cdist(centres, truth)
    return all(len(set(distances.argmin(axis))) == len(truth) for axis in (0, 1))


def _best_known(data: Path) -> None:
    shares, reached = [], []
    with (data / "optima" / "best_known.csv").open() as file:
        for row in csv.DictReader(file):
            X = np.loadtxt(data / "optima" / f"{row['dataset']}.txt", skiprows=1)
            k, best = int(row["k"]), float(row["best_known_sse"])
            fits = _fit_seeds(KMeans, X, k, range(100))
            shares.append(np.mean([peers.true_inertia(X, fit) <= 1.001 * best for fit in fits]))
            reached.append(KMeans(k, n_init=20, random_state=0).fit(X).inertia_ <= best * 1.000001)
    verdict("Share of runs within 0.1% of the best-known inertia", np.mean(shares), 0.8)
    verdict("The same, on the hardest problem", min(shares), 0.8)
    verdict("Best-known values reached with n_init=20", sum(reached), len(reached))


def _superkmeans(X: np.ndarray, k: int) -> tuple[np.ndarray, None]:
    from superkmeans import SuperKMeans

    model = SuperKMeans(k, X.shape[1])
    centres = model.train(X)
    model.assign(X, centres)
    return centres, None


def _efforts_reaching(X: np.ndarray, k: int, goal: float) -> Iterator[tuple[float, dict]]:
    """The time of each way to start, with the fewest iterations that reach the goal."""
    yield np.inf, {"reached": False}
    plain = {"refine": False, "n_init": 1}
    for start in {"init": "random", **plain}, plain, {}:
        history = KMeans(k, random_state=0, max_iter=25, **start).fit(X).inertia_history_
        if history[-1] <= goal:
            effort = start | {"max_iter": 1 + int(np.argmax(history <= goal))}
            seconds, (centres, _) = best_time(partial(peers.ours, X, k, random_state=0, **effort))
            assert peers.true_inertia(X, centres) <= goal * (1 + 1e-9)
            yield seconds, effort


def _time_to_quality(options) -> None:
    table = Table(
        "Time to reach the inertia of a peer's default run, labels included",
        *("data", "peer", "its ms", "gpukmeans ms", "with", "ratio"),
    )
    rivals = {"faiss": partial(peers.faiss, subsample=True), "superkmeans": _superkmeans}
    ratios = []
    for shape in [(2000, 128, 8)] if options.quick else WIDE_SHAPES:
        sets = [("overlapping", datasets.overlapping(*shape), shape[2])]
        if options.data and shape == WIDE_SHAPES[-1]:
            sets.append(("mnist", datasets.mnist(options.data).astype(np.float32), 256))
        for source, X, k in sets:
            name = f"{source} {len(X):,} x {X.shape[1]}, k={k}"
            for rival in filter(find_spec, rivals):
                theirs, (centres, _) = best_time(partial(rivals[rival], X, k))
                goal = peers.true_inertia(X, centres)
                ours, effort = min(_efforts_reaching(X, k, goal), key=lambda found: found[0])
                ratios.append(theirs / ours)
                used = ", ".join(
                    f"{key}={value!r}" for key, value in effort.items() if key != "n_init"
                )
                times = milliseconds(theirs), milliseconds(ours)
                table.add(name, rival, *times, used, f"{ratios[-1]:.1f}x")
    if ratios:
        verdict("Lowest ratio", min(ratios), 2)
