"""The KMeans estimator."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gpukmeans.algorithms.empty import STRATEGIES
from gpukmeans.algorithms.fit import Iteration, Settings, expected_work, fit
from gpukmeans.arrays import Array, is_foreign, like, to_host
from gpukmeans.backends.select import BACKEND_NAMES, select_backend
from gpukmeans.estimators.progress import progress_bar
from gpukmeans.sources.checks import LARGEST_VALUE, check_shape
from gpukmeans.sources.memory import MemorySource


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """K-means clustering on a GPU or CPU, with exact labels and reproducible results.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "k-means||", "random"}, array or callable, default="k-means++"
        How to choose the first centres. "k-means||" is quicker for thousands of clusters. An
        array has shape (n_clusters, n_features). A callable is called as
        ``init(X, n_clusters, random_state=...)`` for each restart.
    n_init : int or "auto", default="auto"
        Restarts; the one with the least inertia wins. "auto" is 10 for "random" and callables,
        and otherwise 1.
    max_iter : int, default=300
        The most Lloyd iterations over all rows in one restart.
    tol : float, default=1e-4
        Stop when the centres' squared moves add up to at most `tol` times the mean variance of
        the features, far outliers aside. With 0, run until no label changes.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        The same integer gives the same result. NumPy's global generator is never used.
    copy_x : bool, default=True
        Has no effect: X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give the same clusters, and distance bounds are always used.
    refine : bool or "auto", default="auto"
        Search for better first centres on a sample. "auto" does so unless `init` is an array or
        a callable.
    empty_clusters : {"farthest", "random", "split", "keep"}, default="farthest"
        Where the centre of an empty cluster goes: to the row farthest from its own centre, to a
        random row, to the farthest row of the cluster with the most error, or nowhere.
    backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"
        "auto" follows the array, and moves a large NumPy job to a usable GPU. The environment
        variable GPUKMEANS_BACKEND sets what it means.
    callback : callable, default=None
        Called after each iteration with a record of `restart`, `number`, `centres` and `shift`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        float32 for float32 input, otherwise float64. Like `labels_`, it is in the library and on
        the device of X.
    labels_ : int32 array of shape (n_samples,)
        Each row's nearest centre: always equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    inertia_history_ : ndarray of shape (n_iter_,)
        The inertia after each iteration of the winning restart.
    n_iter_ : int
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

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "init": [StrOptions({"k-means++", "k-means||", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
        "random_state": ["random_state", np.random.Generator],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "refine": [StrOptions({"auto"}), "boolean"],
        "empty_clusters": [StrOptions(set(STRATEGIES))],
        "backend": [StrOptions(set(BACKEND_NAMES))],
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
        empty_clusters: str = "farthest",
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
        self.empty_clusters = empty_clusters
        self.backend = backend
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        self._validate_params()
        X = self._as_rows(X, reset=True)
        settings = self._settings(X)
        backend = select_backend(self.backend, X, expected_work(X.shape, settings))
        bar = progress_bar(settings, self.callback) if self.verbose else nullcontext(self.callback)
        with backend.activate(), bar as callback:
            source = MemorySource(backend, X, sample_weight)
            result = fit(source, settings, callback)
            self.cluster_centers_ = like(backend.asarray(result.centres, _dtype(source)), X)
            self.labels_ = like(result.labels, X)
        self.inertia_ = result.inertia
        self.inertia_history_ = result.history
        self.n_iter_ = len(result.history)
        self.backend_ = backend.name
        self._n_features_out = self.n_clusters
        found = np.count_nonzero(result.weights)
        if found < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({found}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows of X and return their labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre."""
        with self._open(X) as (source, centres):
            return like(source.block.assign(centres), X)

    def transform(self, X: Any) -> Array:
        """The Euclidean distance from each row to each centre."""
        with self._open(X) as (source, centres):
            return like(source.block.pairwise(centres, _dtype(source)), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances from each row to its nearest centre."""
        with self._open(X, sample_weight) as (source, centres):
            return -source.inertia(centres, source.block.assign(centres))

    @contextmanager
    def _open(self, X: Any, weights: Any = None) -> Iterator[tuple[MemorySource, Array]]:
        """New rows and the fitted centres, on one backend."""
        check_is_fitted(self, "cluster_centers_")
        X = self._as_rows(X, reset=False)
        backend = select_backend(self.backend, X, X.shape[0] * X.shape[1] * self._n_features_out)
        with backend.activate():
            centres = backend.asarray(self.cluster_centers_, backend.xp.float64)
            yield MemorySource(backend, X, weights), centres

    def _as_rows(self, X: Any, reset: bool) -> Array:
        """X as a 2D array of numbers. The source checks the values, in a pass it needs anyway."""
        rows = X
        is_ready = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu"
        if not (is_ready or is_foreign(X)):
            rows = check_array(X, ensure_all_finite=False, estimator=self, input_name="X")
        check_shape(rows)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return rows

    def _settings(self, X: Array) -> Settings:
        seed = _draw_seed(self.random_state)
        is_named, is_array = isinstance(self.init, str), hasattr(self.init, "__len__")
        is_array &= not is_named
        refine = is_named if self.refine == "auto" else bool(self.refine)
        if isinstance(self.n_init, str):
            n_init = 10 if callable(self.init) or (is_named and self.init == "random") else 1
        elif is_array and self.n_init > 1:
            warnings.warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
                stacklevel=3,
            )
            n_init = 1
        else:
            n_init = self.n_init
        return Settings(
            n_clusters=int(self.n_clusters),
            init=self.init if is_named else self._given_centres(X, seed),
            n_init=int(n_init),
            max_iter=self.max_iter,
            tol=self.tol,
            refine=refine,
            empty_clusters=self.empty_clusters,
            seed=seed,
        )

    def _given_centres(self, X: Array, seed: int) -> Callable[[], np.ndarray]:
        random_state = np.random.RandomState(seed) if callable(self.init) else None
        is_single = str(X.dtype).endswith("float32")
        limit = float(np.finfo(np.float32).max) if is_single else LARGEST_VALUE

        def next_centres() -> np.ndarray:
            given = self.init
            if callable(given):
                given = given(X, self.n_clusters, random_state=random_state)
            centres = np.array(to_host(given), dtype=np.float64, order="C")
            wrong = f"The shape of the initial centers {centres.shape} does not match the number of"
            if centres.shape[:1] != (self.n_clusters,):
                raise ValueError(f"{wrong} clusters {self.n_clusters}.")
            if centres.shape[1:] != (X.shape[1],):
                raise ValueError(f"{wrong} features of the data {X.shape[1]}.")
            for row, column in np.argwhere(~(np.abs(centres) <= limit))[:1]:
                value = centres[row, column]
                raise ValueError(f"init contains {value} at row {row}, column {column}.")
            return centres

        return next_centres

    def __getstate__(self) -> dict[str, Any]:
        """Device arrays are saved as NumPy arrays, so that the model loads on any machine."""
        state = super().__getstate__()
        return {name: to_host(item) if is_foreign(item) else item for name, item in state.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _dtype(source: MemorySource) -> Any:
    return source.backend.xp.float32 if source.single else source.backend.xp.float64


def _draw_seed(random_state: Any) -> int:
    """One number that decides a fit. NumPy's global generator is neither read nor advanced."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return int(np.random.default_rng(random_state).integers(2**32))
