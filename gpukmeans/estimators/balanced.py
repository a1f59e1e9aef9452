"""The BalancedKMeans estimator."""

from numbers import Integral
from typing import Any, ClassVar

from gpukmeans.estimators.base import Clusterer
from gpukmeans.estimators.validation import COUNT, Constraints, at_least


class BalancedKMeans(Clusterer):
    """K-means whose clusters have equal sizes, or sizes within given limits.

    The limits hold for `labels_`, which is therefore not always the nearest centre. `predict` and
    the other methods use the nearest centre.

    Parameters
    ----------
    n_clusters, init, n_init, max_iter, tol, verbose, random_state, refine, backend
        As for `KMeans`.
    size_min, size_max : int, default=None
        The fewest and the most rows in a cluster, whatever their weights. With neither, sizes
        differ by at most one.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
    inertia_ : float
        The weighted sum of squared distances from the rows to the centres of their `labels_`.
    cluster_centers_, n_iter_, backend_, n_features_in_, feature_names_in_
        As for `KMeans`.

    Examples
    --------
    >>> from gpukmeans import BalancedKMeans
    >>> model = BalancedKMeans(2, random_state=0).fit([[0], [1], [2], [10]])
    >>> sorted(model.cluster_centers_.tolist())
    [[0.5], [6.0]]
    """

    _algorithm = "balanced"
    _passed_on = ("size_min", "size_max")
    _parameter_constraints: ClassVar[Constraints] = Clusterer._parameter_constraints | {
        "size_min": [at_least(Integral, 0), None],
        "size_max": [COUNT, None],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: int | None = None,
        size_max: int | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        refine: bool | str = "auto",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.refine = refine
        self.backend = backend
