"""The KMeans estimator."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar

from gpukmeans.algorithms.empty import STRATEGIES
from gpukmeans.algorithms.fit import Iteration
from gpukmeans.algorithms.fitted import Fitted
from gpukmeans.arrays import Array
from gpukmeans.estimators.base import Clusterer
from gpukmeans.estimators.validation import (
    Constraints,
    one_of,
)


class KMeans(Clusterer):
    """K-means clustering on a GPU or CPU, with exact labels and reproducible results.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "k-means||", "random"}, array or callable, default="k-means++"
        How to choose the first centres. Where k-means++ would be slow, it chooses 32 and splitting
        gives the rest; "k-means||" is the same. An array has shape (n_clusters, n_features). A
        callable is called as ``init(X, n_clusters, random_state=...)`` for each restart.
    n_init : int or "auto", default="auto"
        Restarts; the one with the least inertia wins. "auto" is 10 for "random" and callables,
        and otherwise 1.
    max_iter : int, default=300
        The most Lloyd iterations over all rows in one restart.
    tol : float, default=1e-4
        Stop when the centres' squared moves add up to at most `tol` times the mean variance of
        the features, far outliers aside. A large fit that chose its own centres also stops when
        they move by a small part of their standard errors. With 0, run until no label changes.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        The same integer gives the same result. None follows ``np.random.seed``.
    copy_x : bool, default=True
        Has no effect: X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give the same clusters, and distance bounds are always used.
    refine : bool or "auto", default="auto"
        Search for better first centres on a sample. "auto" does so unless `init` is an array or
        a callable.
    effort : {"normal", "quick"}, default="normal"
        "quick" gives rough centres: it seeds on a small sample, does not refine, and only labels
        the rows. Centres are then near their clusters' means, but not at them.
    max_samples : int, default=None
        Fit on at most this many rows, drawn so as to keep small far clusters, and then label all.
    empty_clusters : {"farthest", "random", "split", "keep"}, default="farthest"
        Where the centre of an empty cluster goes: to the row farthest from its own centre, to a
        random row, to the farthest row of the cluster with the most error, or nowhere. Rows of
        weight 0 and rows that sit on their centre are never taken.
    feature_weights : array of shape (n_features,), default=None
        The squared distance becomes ``sum(feature_weights * (row - centre) ** 2)``. Centres stay
        in the units of X.
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"
        "auto" follows the array, and moves a large NumPy job to a usable GPU. The environment
        variable GPUKMEANS_BACKEND sets what it means.
    callback : callable, default=None
        Called after each iteration with a record of `restart`, `number`, `centres` and `shift`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        float32 for floats of 16 or 32 bits, otherwise float64. Like `labels_`, it is in the library
        and on the device of X.
    labels_ : int32 array of shape (n_samples,)
        Each row's nearest centre: always equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    inertia_history_ : ndarray of shape (n_iter_,)
        The inertia after each iteration of the winning restart.
    n_iter_ : int
        The iterations over all rows. It is 1 if they are only labelled, as with `max_samples`, or
        with ``effort="quick"`` and no given centres.
    backend_ : str
        The backend that ran.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X has column names.

    Examples
    --------
    >>> from gpukmeans import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist()), model.inertia_
    ([[0.0, 1.0], [9.0, 1.0]], 4.0)
    """

    _algorithm = "kmeans"
    _passed_on = ("effort", "max_samples", "empty_clusters", "feature_weights")
    _parameter_constraints: ClassVar[Constraints] = Clusterer._parameter_constraints | {
        "copy_x": ["boolean"],
        "algorithm": [one_of("lloyd", "elkan")],
        "empty_clusters": [one_of(*STRATEGIES)],
        "feature_weights": ["array-like", None],
        "callback": [callable, None],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        refine: bool | str = "auto",
        effort: str = "normal",
        max_samples: int | None = None,
        empty_clusters: str = "farthest",
        feature_weights: Any = None,
        backend: str = "auto",
        callback: Callable[[Iteration], object] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.refine = refine
        self.effort = effort
        self.max_samples = max_samples
        self.empty_clusters = empty_clusters
        self.feature_weights = feature_weights
        self.backend = backend
        self.callback = callback

    def _options(self, X: Array) -> dict[str, Any]:
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = "algorithm='elkan' doesn't make sense for a single cluster, and is ignored."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return super()._options(X)

    def _keep(self, found: Fitted) -> None:
        super()._keep(found)
        self.inertia_history_ = found.history
