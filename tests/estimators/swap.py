"""A pytest plugin that puts our k-means in the place of scikit-learn's."""

import sklearn.cluster

import gpukmeans

for name in ("KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"):
    setattr(sklearn.cluster, name, getattr(gpukmeans, name))
