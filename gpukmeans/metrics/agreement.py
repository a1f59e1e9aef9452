"""How well two labellings agree: scikit-learn's scores, for labels on any device.

Hubert and Arabie, "Comparing partitions", J. Classification 2, 1985.
Strehl and Ghosh, "Cluster ensembles", JMLR 3, 2002.
"""

from typing import Any

from gpukmeans.arrays import to_host


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Agreement on pairs of rows: 1 for the same partition, about 0 for unrelated ones.

    Parameters
    ----------
    labels_true, labels_pred : arrays of shape (n_samples,)

    Returns
    -------
    float

    Examples
    --------
    >>> from gpukmeans import metrics
    >>> metrics.adjusted_rand_score([0, 0, 1, 1], ["b", "b", "a", "a"])
    1.0
    """
    from sklearn import metrics

    return float(metrics.adjusted_rand_score(to_host(labels_true), to_host(labels_pred)))


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Mutual information over the mean entropy: 1 for the same partition, 0 for independent.

    Parameters
    ----------
    labels_true, labels_pred : arrays of shape (n_samples,)
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        The mean of the two entropies.

    Returns
    -------
    float

    Examples
    --------
    >>> from gpukmeans import metrics
    >>> metrics.normalized_mutual_info_score([0, 0, 1, 1], ["b", "b", "a", "a"])
    1.0
    """
    from sklearn import metrics

    labels = to_host(labels_true), to_host(labels_pred)
    return float(metrics.normalized_mutual_info_score(*labels, average_method=average_method))
