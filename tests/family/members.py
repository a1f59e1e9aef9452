from gpukmeans import (
    BisectingKMeans,
    KernelKMeans,
    KMeans,
    KMedians,
    MiniBatchKMeans,
    SphericalKMeans,
)

EUCLIDEAN = [KMeans, MiniBatchKMeans, BisectingKMeans]
SPARSE = [*EUCLIDEAN, SphericalKMeans]
MEMBERS = [*SPARSE, KMedians, KernelKMeans]
