"""Other k-means libraries behind one call: (X, k, init, max_iter, tol) -> (centres, iterations)."""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import sklearn.cluster

import gpukmeans


def estimator(cls, X: np.ndarray, k: int, **settings) -> tuple[np.ndarray, int]:
    with warnings.catch_warnings(action="ignore"):
        model = cls(k, **settings).fit(X)
    return model.cluster_centers_, model.n_iter_


def intelex(X: np.ndarray, k: int, **settings) -> tuple[np.ndarray, int]:
    from sklearnex.cluster import KMeans

    return estimator(KMeans, X, k, **settings)


def faiss(X, k, init=None, max_iter=25, random_state=0, subsample=False, **_):
    """Training, then labelling every row, as the others do. It always computes in float32."""
    import faiss

    X = np.ascontiguousarray(X, dtype=np.float32)
    most = 256 if subsample else len(X)
    model = faiss.Kmeans(
        X.shape[1],
        k,
        niter=max_iter,
        seed=random_state,
        min_points_per_centroid=1,
        max_points_per_centroid=most,
    )
    model.train(X, init_centroids=None if init is None else init.astype(np.float32))
    model.assign(X)
    return model.centroids, len(model.iteration_stats)


def superkmeans(X, k, random_state=0, **settings):
    """Training, then labelling every row. It takes no first centres, and computes in float32."""
    from superkmeans import SuperKMeans

    X = np.ascontiguousarray(X, dtype=np.float32)
    model = SuperKMeans(k, X.shape[1], seed=random_state, **settings)
    centres = model.train(X)
    model.assign_training_points(X, centres)
    return centres, None


ours = partial(estimator, gpukmeans.KMeans)


def installed(X: np.ndarray, k: int) -> dict:
    peers = {"scikit-learn": partial(estimator, sklearn.cluster.KMeans)}
    if len(X) * k <= 2**23:  # on more, Elkan's n x k bounds make it the slowest by far
        peers["Elkan"] = partial(estimator, sklearn.cluster.KMeans, algorithm="elkan")
    if find_spec("sklearnex"):
        peers["intelex"] = intelex
    if find_spec("faiss"):
        peers["faiss"] = faiss
    return peers


def self_starting(X: np.ndarray, k: int) -> dict:
    """Peers for whole fits only. SuperKMeans is hierarchical by default above 100,000 rows."""
    if not find_spec("superkmeans"):
        return {}
    return {
        "SuperKMeans": partial(superkmeans, hierarchical=False),
        "SuperKMeans, hierarchical": partial(superkmeans, hierarchical=True),
    }


def true_inertia(X: np.ndarray, centres: np.ndarray) -> float:
    """In float64, and without the code under test."""
    total, centres = 0.0, centres.astype(np.float64)
    for rows in np.array_split(X, 1 + len(X) // 4096):
        rows = rows.astype(np.float64)
        labels = np.argmin(np.sum(centres**2, axis=1) - 2 * rows @ centres.T, axis=1)
        total += float(np.sum((rows - centres[labels]) ** 2))
    return total
