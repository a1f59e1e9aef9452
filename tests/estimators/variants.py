import numpy as np
from scipy.spatial.distance import cdist

from gpukmeans import (
    BisectingKMeans,
    KernelKMeans,
    KMeans,
    KMedians,
    MiniBatchKMeans,
    SphericalKMeans,
)
from gpukmeans.arrays import to_host

EUCLIDEAN = [KMeans, MiniBatchKMeans, BisectingKMeans]
SPARSE = [*EUCLIDEAN, SphericalKMeans]
VARIANTS = [*SPARSE, KMedians, KernelKMeans]


def true_distances(model, X):
    """SciPy's float64 distances to the model's centres."""
    metric = {KMedians: "cityblock", SphericalKMeans: "cosine"}.get(type(model), "euclidean")
    return cdist(np.float64(X), np.float64(to_host(model.cluster_centers_)), metric)
