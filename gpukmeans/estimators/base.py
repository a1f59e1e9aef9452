"""What every estimator shares: reading input and parameters, and applying the fitted model."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukmeans.algorithms.fit import EFFORTS
from gpukmeans.algorithms.fitted import Fitted
from gpukmeans.algorithms.measures import Measured
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.seeding import draw_seed
from gpukmeans.algorithms.variants import VARIANTS, fit_variant, measuring, nearest, predict
from gpukmeans.arrays import Array, aligned_empty, is_foreign, like, to_host
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.select import BACKEND_NAMES
from gpukmeans.estimators.inputs import as_rows, given_centres
from gpukmeans.estimators.onnx import OnnxExport
from gpukmeans.estimators.progress import progress_bar
from gpukmeans.estimators.validation import (
    AUTO,
    COUNT,
    NOT_NEGATIVE,
    RANDOM_STATE,
    SEEDING,
    Constraints,
    check_parameters,
    one_of,
)
from gpukmeans.model_file import Saved, write_model

_SAVED = ("inertia_", "inertia_history_", "n_iter_", "n_steps_", "backend_", "_seed", "_weights")

CLASSES: dict[str, type["Clusterer"]] = {}
"""The first class to name each algorithm, which is what its model files load as."""


def _is_lazy(X: Any) -> bool:
    """Whether X is a Dask array or data frame."""
    return hasattr(type(X), "__dask_graph__") and hasattr(X, "_meta")


def _chunked() -> Any:
    from gpukmeans.algorithms import chunked  # Dask is an extra

    return chunked


class Clusterer(
    OnnxExport, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """A subclass names its algorithm, and the parameters that go to it as they are."""

    _algorithm: ClassVar[str]
    _passed_on: ClassVar[tuple[str, ...]] = ()
    _random_restarts: ClassVar[int] = 10
    _parameter_constraints: ClassVar[Constraints] = {
        "n_clusters": [COUNT],
        "init": [SEEDING, callable, "array-like"],
        "n_init": [AUTO, COUNT],
        "max_iter": [COUNT],
        "tol": [NOT_NEGATIVE],
        "verbose": ["verbose"],
        "random_state": RANDOM_STATE,
        "refine": [AUTO, "boolean"],
        "effort": [one_of(*EFFORTS)],
        "max_samples": [COUNT, None],
        "backend": [one_of(*BACKEND_NAMES), ArrayApiBackend],
    }

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_algorithm" in vars(cls):
            CLASSES.setdefault(cls._algorithm, cls)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
            Of NumPy, CuPy, PyTorch or any array API library. It is never changed.
        y : ignored
        sample_weight : array of shape (n_samples,), default=None

        Returns
        -------
        self
            If the fit is refused or interrupted, the estimator stays as it was.

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> KMeans(1).fit([[0], [4]], sample_weight=[3, 1]).cluster_centers_.tolist()
        [[1.0]]
        """
        with self._all_or_nothing():
            self._fit(X, sample_weight)
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A fit that is refused or interrupted leaves the model as it was."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _fit(self, X: Any, sample_weight: Any) -> None:
        self._validate_params()
        X = self._rows(X, reset=True)
        options, callback = self._options(X), getattr(self, "callback", None)
        watching: AbstractContextManager[Any] = nullcontext(callback)
        if self.verbose:
            watching = progress_bar(*self._most_steps(X), callback)
        with watching as callback:
            found = (_chunked().fit_chunks if _is_lazy(X) else fit_variant)(
                self._algorithm,
                X,
                int(self.n_clusters),
                sample_weight=sample_weight,
                backend=self.backend,
                callback=callback,
                **options,
            )
        self._keep(found)
        self.n_iter_ = found.n_iter
        if (distinct := np.count_nonzero(found.weights)) < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({distinct}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows of X and return their labels.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        labels : int32 array of shape (n_samples,)

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> KMeans(2, init=[[0], [9]]).fit_predict([[1], [8], [2]]).tolist()
        [0, 1, 0]
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the rows of X and return their distances to the centres.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> KMeans(1).fit_transform([[0], [4]]).tolist()
        [[2.0], [2.0]]
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre. The lowest index wins a tie.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        labels : int32 array of shape (n_samples,)

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> model = KMeans(2, init=[[0], [10]]).fit([[0], [10]])
        >>> model.predict([[9], [5]]).tolist()
        [1, 0]
        """
        if _is_lazy(X):
            return _chunked().labels(self._model(), self._rows(X, reset=False), self.backend)
        return predict(self._model(), self._rows(X, reset=False), self.backend)

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre, in the estimator's own measure.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> model = KMeans(2, init=[[0], [10]]).fit([[0], [10]])
        >>> model.transform([[3]]).tolist()
        [[3.0, 7.0]]
        """
        if _is_lazy(X):
            return _chunked().table(self._model(), self._rows(X, reset=False), self.backend)
        with self._measuring(X) as measured:
            return like(measured.table(), X)

    def anomaly_scores(self, X: Any) -> Array:
        """Each row's distance to its nearest centre: the larger, the more unusual.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        scores : float64 array of shape (n_samples,)
            The least of each row's `transform`, found without making that matrix.

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> model = KMeans(2, init=[[0], [10]]).fit([[0], [10]])
        >>> model.anomaly_scores([[9], [50]]).tolist()
        [1.0, 40.0]
        """
        if _is_lazy(X):
            return _chunked().distances(self._model(), self._rows(X, reset=False), self.backend)
        return nearest(self._model(), self._rows(X, reset=False), self.backend)[1]

    def nearest_centers(self, X: Any, n: int = 1) -> tuple[Array, Array]:
        """Each row's `n` nearest centres, exactly, without the matrix that `transform` makes.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        n : int, default=1
            At most `n_clusters`.

        Returns
        -------
        distances : float64 array of shape (n_samples, n)
            In the measure of `transform`, the nearest first.
        labels : int32 array of shape (n_samples, n)
            The first column is ``predict(X)``. The lower index comes first in a tie.

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> model = KMeans(3, init=[[0], [10], [20]]).fit([[0], [10], [20]])
        >>> distances, labels = model.nearest_centers([[13]], 2)
        >>> distances.tolist(), labels.tolist()
        ([[3.0, 7.0]], [[1, 2]])
        """
        check_parameters({"n": [COUNT]}, {"n": n}, "nearest_centers")
        if n > (k := self._model().centres.shape[0]):
            raise ValueError(f"n={n} should be <= n_clusters={k}.")
        with self._measuring(X) as measured:
            labels, distances = measured.nearest(int(n))
            return like(distances, X), like(labels, X)

    def exemplars(self, X: Any, n: int = 5) -> Array:
        """The most typical rows of each cluster: those of its own that are nearest to its centre.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        n : int, default=5

        Returns
        -------
        rows : int64 array of shape (n_clusters, n)
            Positions in X, the nearest first. A cluster with fewer rows is filled up with -1.

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> X = [[0], [4], [5], [30]]
        >>> KMeans(2, init=[[0], [30]]).fit(X).exemplars(X, 2).tolist()
        [[1, 2], [3, -1]]
        """
        check_parameters({"n": [COUNT]}, {"n": n}, "exemplars")
        with self._measuring(X) as measured:
            return like(measured.exemplars(int(n)), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of the rows of X, each at its nearest centre.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), default=None

        Returns
        -------
        score : float

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> model = KMeans(2, init=[[0], [10]]).fit([[0], [10]])
        >>> model.score([[3], [9]])
        -10.0
        """
        if _is_lazy(X):
            model, rows = self._model(), self._rows(X, reset=False)
            return -_chunked().inertia(model, rows, sample_weight, self.backend)
        with self._measuring(X, sample_weight) as measured:
            return -measured.labels_and_inertia()[1]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the fitted model for `gpukmeans.load`. The file holds no code, and no labels.

        Parameters
        ----------
        path : str or path
        overwrite : bool, default=False
            Whether to replace a file that exists.

        Examples
        --------
        >>> from gpukmeans import KMeans
        >>> KMeans(1).fit([[0], [4]]).save("model.npz")
        """
        columns = list(vars(self).get("feature_names_in_", ())) or None
        write_model(path, Saved(self._model(), columns, None, self._record()), overwrite=overwrite)

    def _record(self) -> dict[str, Any]:
        """What a model file keeps beside the model."""
        parameters: dict[str, Any] = {}
        for name, value in self.get_params(deep=False).items():
            if getattr(value, "shape", ()):
                value = to_host(value).astype(np.float64)
            # Code and generators cannot be kept, and the backend is the loading machine's business.
            is_live = callable(value) or isinstance(
                value, np.random.RandomState | np.random.Generator
            )
            if not is_live and name != "backend":
                parameters[name] = value
        attributes = {name: vars(self)[name] for name in _SAVED if name in vars(self)}
        return {"parameters": parameters, "attributes": attributes, "stream": None}

    def _restore(self, record: dict[str, Any]) -> None:
        self.set_params(**record["parameters"])
        self.__dict__.update(
            {name: it for name, it in record["attributes"].items() if name in _SAVED}
        )

    def _measuring(self, X: Any, weights: Any = None) -> AbstractContextManager[Measured]:
        if _is_lazy(X):
            raise TypeError(
                "This method needs rows in memory. Pass X.compute(), or call it on each chunk."
            )
        return measuring(self._model(), self._rows(X, reset=False), weights, self.backend)

    def _model(self) -> Model:
        """Made anew each time, as some callers assign to `cluster_centers_`."""
        if not hasattr(self, "cluster_centers_"):
            check_is_fitted(self, "cluster_centers_")
        return Model(self._algorithm, self.cluster_centers_, *getattr(self, "_geometry", ()))

    def _set_model(self, model: Model) -> None:
        self.cluster_centers_ = centres = model.centres
        if type(centres) is np.ndarray and centres.dtype == np.float32:
            # Labelling one row is a read of the centres, which is a fifth quicker when aligned.
            self.cluster_centers_ = aligned_empty(centres.size, np.float32).reshape(centres.shape)
            self.cluster_centers_[:] = centres
        self._geometry = model.feature_weights, model.kernel_centres
        self._n_features_out = model.centres.shape[0]

    def _keep(self, found: Fitted) -> None:
        self._set_model(found.model)
        self.inertia_, self.backend_ = found.inertia, found.backend
        self.__dict__.pop("labels_", None)
        if found.labels is not None:
            self.labels_ = found.labels

    def _rows(self, X: Any, reset: bool) -> Array:
        if _is_lazy(X):
            from gpukmeans.sources.dask_arrays import in_whole_rows

            rows = in_whole_rows(X)
            X = X._meta if hasattr(X, "columns") else rows  # an empty frame with the names
        else:
            rows = as_rows(X, self)
        # Looking for column names costs more than labelling a row.
        is_plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if is_plain and reset:
            self.n_features_in_ = rows.shape[1]
        elif not (is_plain and rows.shape[1] == getattr(self, "n_features_in_", None)):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return rows

    def _options(self, X: Array) -> dict[str, Any]:
        """The algorithm's settings."""
        seed, is_named = draw_seed(self.random_state), isinstance(self.init, str)
        self._n_init = self._count_restarts()
        refine = getattr(self, "refine", "auto")
        options = {name: getattr(self, name) for name in ("max_iter", "tol", *self._passed_on)}
        return options | {
            "init": str(self.init) if is_named else self._initialiser(X, seed),
            "n_init": self._n_init,
            "refine": is_named if refine == "auto" else bool(refine),
            "seed": seed,
        }

    def _initialiser(self, X: Array, seed: int) -> Callable[..., np.ndarray]:
        state = np.random.RandomState(seed) if callable(self.init) else None
        return lambda rows=X, k=self.n_clusters: given_centres(self.init, rows, k, state)

    def _count_restarts(self) -> int:
        is_named = isinstance(self.init, str)
        if isinstance(self.n_init, str):
            is_luck = callable(self.init) or (is_named and self.init == "random")
            return self._random_restarts if is_luck else 1
        if is_named or callable(self.init) or self.n_init == 1:
            return int(self.n_init)
        warnings.warn(
            "Explicit initial center position passed: performing only one init in "
            f"{type(self).__name__} instead of n_init={self.n_init}.",
            RuntimeWarning,
            stacklevel=5,
        )
        return 1

    def _most_steps(self, X: Array) -> tuple[int, int]:
        """For the progress bar: the restarts, and the most reports from each."""
        return self._n_init, self.max_iter

    def _validate_params(self) -> None:
        """Defaults need no check, and checking them all would be an eighth of a small fit."""
        values = ((name, getattr(self, name), default) for name, default in self._defaults())
        chosen = {name: value for name, value, default in values if value is not default}
        check_parameters(self._parameter_constraints, chosen, type(self).__name__)

    @classmethod
    @cache
    def _defaults(cls) -> list[tuple[str, Any]]:
        parameters = inspect.signature(cls).parameters.values()
        return [(it.name, it.default) for it in parameters if it.kind is not it.VAR_KEYWORD]

    def __getstate__(self) -> dict[str, Any]:
        """Device arrays are saved as NumPy arrays, so that the model loads on any machine."""
        state = super().__getstate__()
        if not isinstance(self.backend, str):
            state = state | {"backend": "auto"}
        return {name: to_host(item) if is_foreign(item) else item for name, item in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Parameters that are newer than the pickle get their defaults."""
        super().__setstate__(dict(self._defaults()) | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = VARIANTS[self._algorithm].objective.takes_sparse
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
