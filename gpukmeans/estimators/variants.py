"""The estimators that measure distance in another way."""

from numbers import Real
from typing import Any, ClassVar

from gpukmeans.algorithms.model import KERNELS, Model
from gpukmeans.estimators.base import Clusterer
from gpukmeans.estimators.streaming import StreamClusterer
from gpukmeans.estimators.validation import (
    COUNT,
    NOT_NEGATIVE,
    SEEDING,
    Constraints,
    at_least,
    one_of,
)


class _Variant(Clusterer):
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
        refine: bool | str = "auto",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.refine = refine
        self.backend = backend


class KMedians(_Variant):
    """Clustering by Manhattan distance, with medians for centres. Outliers do not drag them.

    Parameters
    ----------
    n_clusters, init, n_init, max_iter, tol, verbose, random_state, refine, backend
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        Each feature's weighted median in each cluster.
    inertia_ : float
        The weighted sum of Manhattan distances from the rows to their centres.
    labels_, n_iter_, backend_, n_features_in_, feature_names_in_
        As for `KMeans`.

    Examples
    --------
    >>> from gpukmeans import KMedians
    >>> KMedians(1).fit([[1], [2], [900]]).cluster_centers_.tolist()
    [[2.0]]
    """

    _algorithm = "kmedians"


class SphericalKMeans(_Variant, StreamClusterer):
    """Clustering by cosine distance, for embeddings and TF-IDF rows. Lengths do not matter.

    A row of zeros has no direction: it moves no centre, is at distance 1 from each, and gets
    label 0.

    Parameters
    ----------
    n_clusters, init, n_init, max_iter, tol, verbose, random_state, refine, backend
        As for `KMeans`.
    effort, max_samples
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        Unit vectors.
    inertia_ : float
        The weighted sum of 1 - cosine from the rows to their centres.
    n_steps_ : int
        The batches that `partial_fit` has had since the last `fit`.
    labels_, n_iter_, backend_, n_features_in_, feature_names_in_
        As for `KMeans`.

    Examples
    --------
    >>> from gpukmeans import SphericalKMeans
    >>> SphericalKMeans(1).fit([[0, 2], [0, 50]]).cluster_centers_.tolist()
    [[0.0, 1.0]]
    """

    _algorithm = "spherical"
    _passed_on = ("effort", "max_samples")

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
        refine: bool | str = "auto",
        effort: str = "normal",
        max_samples: int | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            n_clusters,
            init=init,
            n_init=n_init,
            max_iter=max_iter,
            tol=tol,
            verbose=verbose,
            random_state=random_state,
            refine=refine,
            backend=backend,
        )
        self.effort = effort
        self.max_samples = max_samples


class KernelKMeans(Clusterer):
    """K-means in a kernel's feature space, which finds clusters that are not round.

    Parameters
    ----------
    n_clusters, n_init, max_iter, tol, verbose, random_state, backend
        As for `KMeans`.
    kernel : {"rbf", "poly"}, default="rbf"
        ``exp(-gamma * |x - y| ** 2)`` or ``(gamma * x @ y + coef0) ** degree``.
    gamma : float, default=None
        None chooses it from the rows, whatever their scale. For "rbf" it is the one that best holds
        any groups that `refine` finds, or else one over the median squared distance. A kernel
        that cannot tell the rows apart raises ValueError.
    degree : int, default=3
    coef0 : float, default=1.0
    n_components : int, default=None
        The landmark rows of Nyström's approximation; with as many as there are rows, the method
        is exact. None is every row up to 1,024, and 512 of a larger input. The fit uses a
        sample of 16,384 rows, or more for many landmarks or clusters.
    init : {"k-means++", "k-means||", "random"}, default="k-means++"
    refine : bool or "auto", default="auto"
        As for `KMeans`. With "rbf", groups that have empty space between them are found by
        spectral clustering of up to 512 rows. They are kept if kernel k-means holds them, even
        where a cut through one would have slightly less inertia.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The mean of each cluster's rows. It only describes: the true centres are in the feature
        space, and so are all distances.
    gamma_ : float
    labels_, inertia_, n_iter_, backend_, n_features_in_, feature_names_in_
        As for `KMeans`.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from gpukmeans import KernelKMeans
    >>> X, ring = make_circles(200, noise=0.02, factor=0.4, random_state=0)
    >>> labels = KernelKMeans(2, random_state=0).fit_predict(X)
    >>> len(set(zip(ring, labels)))
    2
    """

    _algorithm = "kernel"
    _passed_on = ("kernel", "gamma", "degree", "coef0", "n_components")
    _parameter_constraints: ClassVar[Constraints] = Clusterer._parameter_constraints | {
        "init": [SEEDING],
        "kernel": [one_of(*KERNELS)],
        "gamma": [at_least(Real, 0, "neither"), None],
        "degree": [COUNT],
        "coef0": [NOT_NEGATIVE],
        "n_components": [COUNT, None],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        n_components: int | None = None,
        init: str = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        refine: bool | str = "auto",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_components = n_components
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.refine = refine
        self.backend = backend

    def _set_model(self, model: Model) -> None:
        super()._set_model(model)
        assert model.kernel_centres
        self.gamma_ = model.kernel_centres.kernel.gamma
