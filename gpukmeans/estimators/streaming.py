"""`partial_fit`, for the estimators that learn from streams."""

from typing import Any, ClassVar, Self

import numpy as np

from gpukmeans.algorithms.fitted import Fitted
from gpukmeans.algorithms.minibatch import MiniBatchSettings, Stream
from gpukmeans.algorithms.variants import fit_batch
from gpukmeans.arrays import to_host
from gpukmeans.estimators.base import Clusterer


class StreamClusterer(Clusterer):
    _passed_to_steps: ClassVar[tuple[str, ...]] = ()
    _stream: Stream | None = None
    _weights: np.ndarray | None = None
    """Of each cluster, after a fit that left no stream."""

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one batch. Batches may come in any order, even sorted by group.

        When a batch is served unusually badly, close centres merge to make room for it. A centre
        from `init` stays where it is until its rows come.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The first batch must have at least `n_clusters` rows.

        Returns
        -------
        self
            `labels_` and `inertia_` are those of the batch.

        Examples
        --------
        >>> from gpukmeans import MiniBatchKMeans
        >>> model = MiniBatchKMeans(2, init=[[0], [9]])
        >>> model.partial_fit([[0], [9]]).partial_fit([[2], [11]]).cluster_centers_.tolist()
        [[1.0], [10.0]]
        """
        with self._all_or_nothing():
            self._partial_fit(X, sample_weight)
        return self

    def _partial_fit(self, X: Any, sample_weight: Any) -> None:
        if hasattr(self, "cluster_centers_"):
            stream, X = self._resume(), self._rows(X, reset=False)
            options = {name: getattr(self, name) for name in self._passed_to_steps}
            options["seed"] = getattr(self, "_seed", 0)
        else:
            self._validate_params()
            stream, X = None, self._rows(X, reset=True)
            options = self._options(X)
        settings = MiniBatchSettings(int(self.n_clusters), **options)
        self._keep(fit_batch(self._algorithm, stream, X, settings, sample_weight, self.backend))

    def _resume(self) -> Stream:
        shown = to_host(self.cluster_centers_)
        if (stream := self._stream) is None:
            stream = Stream.at(shown.astype(np.float64))
            return stream if self._weights is None else stream._replace(counts=self._weights)
        # The stream keeps float64 centres, whose small steps float32 would swallow.
        if np.array_equal(stream.centres.astype(shown.dtype, copy=False), shown):
            return stream
        return stream._replace(centres=shown.astype(np.float64))  # the caller has replaced them

    def _options(self, X: Any) -> dict[str, Any]:
        options = super()._options(X)
        self._seed = options["seed"]
        return options

    def _keep(self, found: Fitted) -> None:
        super()._keep(found)
        self._stream, self._weights = found.stream, None if found.stream else found.weights
        self.n_steps_ = found.stream.n_steps if found.stream else 0

    def _record(self) -> dict[str, Any]:
        return super()._record() | {"stream": self._stream and self._resume()._asdict()}

    def _restore(self, record: dict[str, Any]) -> None:
        super()._restore(record)
        self._stream = record["stream"] and Stream(**record["stream"])
