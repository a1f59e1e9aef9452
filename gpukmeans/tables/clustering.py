"""`cluster_table` and `choose_table_k`: the commands, as functions."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukmeans.algorithms import variants
from gpukmeans.parallel import in_background
from gpukmeans.tables.features import fit_features
from gpukmeans.tables.model import Labelled, TableModel, nearest
from gpukmeans.tables.options import (
    AUTO_KS,
    FeatureOptions,
    FitOptions,
    ReadOptions,
    check_choice,
    take,
)
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.reading import read_table
from gpukmeans.tables.segmentation import Segmentation
from gpukmeans.tables.segments import ClusterTotals, describe
from gpukmeans.tables.wording import counted

if TYPE_CHECKING:
    from gpukmeans.selection import Choice

_SILHOUETTE_ROWS = 2000
_SILHOUETTE_METRICS = {"kmedians": "manhattan", "spherical": "cosine"}


def cluster_table(
    source: Any,
    k: int | str = "auto",
    *,
    algorithm: str = "kmeans",
    n_init: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    backend: str = "auto",
    **options: Any,
) -> Segmentation:
    """Cluster a table as `gpukmeans cluster` does.

    Parameters
    ----------
    source : path, data frame or array
        CSV or TSV (also compressed), a workbook, Parquet or `.npy`; a pandas or Arrow table.
    k : int or "auto", default="auto"
        "auto" takes the best of 2 to 10 by `choose_k`.
    algorithm : {"kmeans", "minibatch", "bisecting", "kmedians", "spherical", "kernel"}
    n_init : int, default=None
        Restarts, of which the best is kept. None leaves it to the algorithm.
    max_iter : int, default=None
    tol : float, default=None
        As in the algorithm's estimator. None is its default.
    seed : int, default=0
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"
    **options
        The command's options: `columns`, `exclude`, `one_hot`, `weights`, `scale`, `missing`,
        `encoding`, `delimiter`, `decimal`, `skip_rows`, `header_rows`, `skip_footer`, `sheet`,
        `na_values` and `max_gigabytes`.

    Returns
    -------
    Segmentation
        Print it for the decisions and profiles; `save(folder)` writes the command's files.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import cluster_table
    >>> table = pa.table({"id": ["01", "02", "03", "04"], "spend": [10, 12, 90, 95]})
    >>> sorted(segment.name for segment in cluster_table(table, 2).segments)
    ['high spend', 'low spend']
    """
    check_choice("algorithm", algorithm, tuple(variants.VARIANTS))
    if k != "auto" and not (isinstance(k, Integral) and int(k) >= 1):
        raise ValueError(f"k must be a whole number from 1, or 'auto', not {k!r}.")
    fitting = FitOptions(n_init, max_iter, tol)
    features, settings = read_features(source, options)
    parameters = {"k": k, "algorithm": algorithm, **vars(fitting), "seed": seed} | settings

    choice = choose_features_k(features, AUTO_KS, seed, backend) if k == "auto" else None
    n_clusters = choice.best_split if choice else int(k)
    X = features.X
    if len(X) < n_clusters:
        raise features.table.error(f"{counted(len(X), 'row')} cannot make {n_clusters} clusters.")
    with in_background(_fingerprint, features.table.path) as hashed:  # while Numba is imported
        fitted = variants.fit_variant(
            algorithm,
            X,
            n_clusters,
            sample_weight=features.weights,
            seed=seed,
            backend=backend,
            **fitting.given,
        )
        fingerprint = hashed()
    labels, distances = nearest(fitted.model, X, backend)
    scores = {
        "inertia": fitted.inertia,
        "silhouette": _silhouette(features, labels, algorithm, seed, backend),
        "iterations": fitted.n_iter,
    }
    return Segmentation(
        **vars(Labelled.of(features, labels, distances)),
        model=TableModel(fitted.model, features.preprocessor),
        features=features,
        profile=describe(
            ClusterTotals.of(features, labels, n_clusters), features, labels, distances
        ),
        parameters=parameters | {"backend": backend},
        scores=scores,
        backend=fitted.backend,
        fingerprint=fingerprint,
        choice=choice,
    )


def choose_table_k(
    source: Any,
    ks: Iterable[int] = AUTO_KS,
    *,
    seed: int = 0,
    backend: str = "auto",
    **options: Any,
) -> "Choice":
    """`choose_k` on a table that is read and scaled as by `cluster_table`."""
    return choose_features_k(read_features(source, options)[0], ks, seed, backend)


def read_features(source: Any, options: dict[str, Any]) -> tuple[Features, dict[str, Any]]:
    """The table's features, and the value of every option."""
    options = dict(options)
    reading, preprocessing = take(ReadOptions, options), take(FeatureOptions, options)
    if options:
        raise TypeError(f"Unknown option {next(iter(options))!r}.")
    features = fit_features(read_table(source, reading), reading, preprocessing)
    return features, asdict(preprocessing) | asdict(reading)


def choose_features_k(features: Features, ks: Iterable[int], seed: int, backend: str) -> "Choice":
    from gpukmeans.selection import choose_k

    weights = features.weights
    return choose_k(features.X, ks, sample_weight=weights, random_state=seed, backend=backend)


def _fingerprint(path: Path | None) -> dict[str, Any] | None:
    if path is None:
        return None
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"path": str(path), "bytes": path.stat().st_size, "sha256": digest}


def _silhouette(
    features: Features, labels: np.ndarray, algorithm: str, seed: int, backend: str
) -> float | None:
    """Of a sample drawn evenly. None where it is not defined."""
    from gpukmeans.metrics.silhouette import silhouette_score

    rows = features.sample(_SILHOUETTE_ROWS, seed)
    if not 1 < np.count_nonzero(np.bincount(labels[rows])) < len(rows):
        return None
    metric = _SILHOUETTE_METRICS.get(algorithm, "euclidean")
    return silhouette_score(features.X[rows], labels[rows], metric=metric, backend=backend)
