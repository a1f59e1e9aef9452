from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

from gpukmeans import (
    BalancedKMeans,
    BisectingKMeans,
    KernelKMeans,
    KMeans,
    KMedians,
    MiniBatchKMeans,
    SphericalKMeans,
)
from gpukmeans.arrays import to_host
from gpukmeans.estimators.base import CLASSES

EUCLIDEAN = [KMeans, MiniBatchKMeans, BisectingKMeans]
SPARSE = [*EUCLIDEAN, SphericalKMeans]
VARIANTS = list(CLASSES.values())


def true_distances(model, X):
    """SciPy's and scikit-learn's float64 distances to the model's centres."""
    X = np.float64(X)
    if isinstance(model, KernelKMeans):
        kernel, landmarks, mixes, _ = model._model().kernel_centres
        settings = kernel._asdict() | {"metric": kernel.name, "filter_params": True}
        gram = partial(pairwise_kernels, **settings)
        squares = np.diag(gram(X))[:, None] - 2 * gram(X, landmarks) @ mixes
        return np.sqrt(squares + np.diag(mixes.T @ gram(landmarks) @ mixes))
    metric = {KMedians: "cityblock", SphericalKMeans: "cosine"}.get(type(model), "euclidean")
    weights = getattr(model, "feature_weights", None)
    return cdist(X, np.float64(to_host(model.cluster_centers_)), metric, w=weights)


def loose(cls):
    """The parameters with which `labels_` are the nearest centres."""
    return {"size_min": 0} if cls is BalancedKMeans else {}
