"""The BisectingKMeans estimator."""

from functools import partial
from typing import Any, ClassVar

from gpukmeans.algorithms.bisect import STRATEGIES
from gpukmeans.arrays import Array
from gpukmeans.estimators.base import Clusterer
from gpukmeans.estimators.validation import (
    COUNT,
    SEEDING,
    Constraints,
    one_of,
)


class BisectingKMeans(Clusterer):
    """K-means that starts from one cluster, and cuts one in two until there are enough.

    Centres come in the order of the tree's leaves. Each row belongs to its nearest centre.

    Parameters
    ----------
    n_clusters, random_state, verbose, copy_x, algorithm, backend
        As for `KMeans`.
    init : {"random", "k-means++", "k-means||"} or callable, default="random"
        How each cut starts. A callable is called as ``init(rows, 2, random_state=...)``.
    n_init : int, default=1
    max_iter : int, default=300
    tol : float, default=1e-4
        These three apply to each cut, which takes at most ``tol ** -0.25`` steps.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default="biggest_inertia"
        Which cluster is cut next: the one with the most inertia, or with the most weight.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, backend_, n_features_in_, feature_names_in_
        As for `KMeans`.
    n_iter_ : int
        Lloyd iterations over all rows, after the cuts.

    Examples
    --------
    >>> from gpukmeans import BisectingKMeans
    >>> model = BisectingKMeans(3, random_state=0).fit([[0], [2], [50], [99], [101]])
    >>> sorted(model.cluster_centers_.tolist())
    [[1.0], [50.0], [100.0]]
    """

    _algorithm = "bisecting"
    _passed_on = ("bisecting_strategy",)
    _parameter_constraints: ClassVar[Constraints] = Clusterer._parameter_constraints | {
        "init": [SEEDING, callable],
        "n_init": [COUNT],
        "copy_x": ["boolean"],
        "algorithm": [one_of("lloyd", "elkan")],
        "bisecting_strategy": [one_of(*STRATEGIES)],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: Any = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.backend = backend

    def _options(self, X: Array) -> dict[str, Any]:
        options = super()._options(X)
        if callable(self.init):
            options["seed_cut"] = partial(options.pop("init"), k=2)
        return options

    def _most_steps(self, X: Array) -> tuple[int, int]:
        return 1, self.n_clusters
