"""Scores of a clustering, under scikit-learn's names, computed on the array's device.

Arithmetic is float64 for every input type, and a large offset or a far row costs no accuracy. On
one backend, a score has the same bits for any thread count. The two scores that compare labellings
are scikit-learn's, on the host.
"""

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
