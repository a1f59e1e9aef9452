"""The MiniBatchKMeans estimator."""

import warnings
from numbers import Integral
from typing import Any, ClassVar

from gpukmeans.arrays import Array
from gpukmeans.estimators.base import Clusterer
from gpukmeans.estimators.streaming import StreamClusterer
from gpukmeans.estimators.validation import (
    COUNT,
    NOT_NEGATIVE,
    Constraints,
    at_least,
)


class MiniBatchKMeans(StreamClusterer):
    """K-means that learns from small batches of rows, drawn by `fit` or given to `partial_fit`.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, refine, backend
        As for `KMeans`.
    max_iter : int, default=100
        The most passes' worth of batches.
    batch_size : int, default=1024
    compute_labels : bool, default=True
        Label every row at the end. Otherwise there is no `labels_`, and `inertia_` is an estimate.
    tol : float, default=0.0
        Stop when a step moves the centres this little, measured as for `KMeans`. 0 never does.
    max_no_improvement : int or None, default=10
        Stop after this many steps in a row that do not lower the smoothed inertia.
    init_size : int, default=None
        Seed on this many rows. None uses the samples of `KMeans`, which keep small clusters.
    n_init : int or "auto", default="auto"
        Starts to compare; only the best goes on. "auto" is 3 for "random" and callables, else 1.
    reassignment_ratio : float, default=0.01
        A centre with less than this share of the largest one's weight is moved to a badly served
        row, if that promises a lower inertia. With 0, neither `fit` nor `partial_fit` moves any.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, backend_, n_features_in_, feature_names_in_
        As for `KMeans`. After `partial_fit`, labels and inertia are those of its batch.
    n_steps_ : int
        Batches so far.
    n_iter_ : int
        Passes' worth of batches that `fit` began.

    Examples
    --------
    >>> from gpukmeans import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, random_state=0).fit([[0], [2], [9], [11]])
    >>> sorted(model.cluster_centers_.round(6).tolist())
    [[1.0], [10.0]]
    """

    _algorithm = "minibatch"
    _passed_on = ("batch_size", "compute_labels", "max_no_improvement", "reassignment_ratio")
    _passed_to_steps = ("compute_labels", "reassignment_ratio")
    _random_restarts = 3
    _parameter_constraints: ClassVar[Constraints] = Clusterer._parameter_constraints | {
        "batch_size": [COUNT],
        "compute_labels": ["boolean"],
        "max_no_improvement": [at_least(Integral, 0), None],
        "init_size": [COUNT, None],
        "reassignment_ratio": [NOT_NEGATIVE],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        refine: bool | str = "auto",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.refine = refine
        self.backend = backend

    def _options(self, X: Array) -> dict[str, Any]:
        options, size = super()._options(X), self.init_size
        if size is not None and size < self.n_clusters:
            size = 3 * self.n_clusters
            message = f"init_size={self.init_size} should be larger than n_clusters: using {size}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return options | {"init_size": size}

    def _most_steps(self, X: Array) -> tuple[int, int]:
        return 1, self.max_iter * X.shape[0] // min(self.batch_size, X.shape[0])
