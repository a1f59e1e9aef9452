import numpy as np
from scipy.spatial.distance import cdist

from gpukmeans import (
    BisectingKMeans,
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
    """SciPy's float64 distances to the model's centres."""
    metric = {KMedians: "cityblock", SphericalKMeans: "cosine"}.get(type(model), "euclidean")
    return cdist(np.float64(X), np.float64(to_host(model.cluster_centers_)), metric)
