"""The scikit-learn classes: parameters and attributes, no algorithm."""

from gpukmeans.estimators.balanced import BalancedKMeans
from gpukmeans.estimators.bisecting import BisectingKMeans
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.estimators.variants import KernelKMeans, KMedians, SphericalKMeans

__all__ = [
    "BalancedKMeans",
    "BisectingKMeans",
    "KMeans",
    "KMedians",
    "KernelKMeans",
    "MiniBatchKMeans",
    "SphericalKMeans",
]
