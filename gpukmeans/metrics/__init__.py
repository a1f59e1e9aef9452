"""Scores of a clustering, under scikit-learn's names, computed on the array's device."""

from gpukmeans.metrics.agreement import adjusted_rand_score, normalized_mutual_info_score
from gpukmeans.metrics.dispersion import calinski_harabasz_score, davies_bouldin_score
from gpukmeans.metrics.silhouette import silhouette_samples, silhouette_score

__all__ = [
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "davies_bouldin_score",
    "normalized_mutual_info_score",
    "silhouette_samples",
    "silhouette_score",
]
