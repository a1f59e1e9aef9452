"""How good the default fit is: true clusters and best-known optima."""

import csv
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.cluster
from scipy.spatial.distance import cdist

from benchmarks import datasets, peers
from benchmarks.harness import Table, best_time, milliseconds, verdict, warm_time
from gpukmeans import KMeans

SEEDS = range(20)


def run(options) -> list:
    if not options.data:
        print("This suite needs --data.")
        return []
    sentences = [measure(options.data) for measure in (_true_clusters, _best_known, _harder)]
    print("", *sentences, sep="\n")
    return [" ".join(sentences)]


def _true_clusters(data: Path) -> str:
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
        for cls in partial(KMeans, backend="cpu"), sklearn.cluster.KMeans:
            elapsed, fits = warm_time(partial(_fit_seeds, cls, X, k, SEEDS), budget=1)
            hits.append(sum(_matches(centres, truth) for centres in fits))
            seconds.append(elapsed / len(SEEDS))
        seconds.append(best_time(partial(_fit_seeds, BKMeans, X, k, range(2)), budget=1)[0] / 2)
        found.append(hits)
        ratios.append(seconds[2] / seconds[0])
        table.add(f"{name}, k={k}", *hits, *map(milliseconds, seconds), f"{ratios[-1]:.0f}x")
    verdict("Fewest seeds", min(ours for ours, _ in found), 19)
    verdict("Lowest ratio to bkmeans", min(ratios), 4)
    ours, theirs = np.sum(found, axis=0)
    return (
        f"On {len(found)} benchmarks with known clusters, {ours} of {len(found) * len(SEEDS)} fits "
        f"find them all, against {theirs} for scikit-learn."
    )


def _fit_seeds(cls, X: np.ndarray, k: int, seeds: range) -> list[np.ndarray]:
    return [cls(n_clusters=k, random_state=seed).fit(X).cluster_centers_ for seed in seeds]


def _matches(centres: np.ndarray, truth: np.ndarray) -> bool:
    """Centroid index 0: each centre of either set is the nearest to one of the other."""
    distances = cdist(centres, truth)
    return all(len(set(distances.argmin(axis))) == len(truth) for axis in (0, 1))


def _best_known(data: Path) -> str:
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
    return (
        f"On Iris and Ruspini, {np.mean(shares):.0%} of fits come within 0.1% of the best known "
        f"inertia, and {min(shares):.0%} on the hardest k."
    )


def _harder(data: Path) -> str:
    gaps = []
    with (data / "optima" / "harder.csv").open() as file:
        for row in csv.DictReader(file):
            X = np.loadtxt(data / "optima" / f"{row['dataset']}.txt", skiprows=1)
            fits = _fit_seeds(KMeans, X, int(row["k"]), range(10))
            gaps += [peers.true_inertia(X, fit) / float(row["lowest_seen"]) - 1 for fit in fits]
    return (
        f"On three harder sets, fits end {np.mean(gaps):.1%} above the lowest inertia seen, "
        f"and {max(gaps):.1%} at worst."
    )
