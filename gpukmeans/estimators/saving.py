"""Estimators to and from model files."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukmeans.algorithms.minibatch import Stream
from gpukmeans.arrays import to_host
from gpukmeans.estimators.base import CLASSES, Clusterer
from gpukmeans.estimators.minibatch import MiniBatchKMeans
from gpukmeans.model_file import ModelFileError, Saved, read_model, write_model

if TYPE_CHECKING:
    from gpukmeans.tables.model import TableModel

_ATTRIBUTES = ("inertia_", "inertia_history_", "n_iter_", "n_steps_", "backend_", "_seed")


def save(estimator: Clusterer, path: str | os.PathLike[str], overwrite: bool) -> None:
    model, state = estimator._model(), vars(estimator)
    parameters: dict[str, Any] = {}
    for name, value in estimator.get_params(deep=False).items():
        if hasattr(value, "shape") and value.shape:
            value = to_host(value).astype(np.float64)
        # Code and generators cannot be kept, and the backend is the loading machine's business.
        is_live = callable(value) or isinstance(value, np.random.RandomState | np.random.Generator)
        if not is_live and name != "backend":
            parameters[name] = value
    record = {
        "parameters": parameters,
        "attributes": {name: state[name] for name in _ATTRIBUTES if name in state},
        "stream": estimator._resume()._asdict() if isinstance(estimator, MiniBatchKMeans) else None,
    }
    columns = list(state["feature_names_in_"]) if "feature_names_in_" in state else None
    write_model(path, Saved(model, columns, None, record), overwrite=overwrite)


def load(path: str | os.PathLike[str]) -> "Clusterer | TableModel":
    """The fitted estimator that `save` wrote. Its arrays are NumPy's.

    A file from `gpukmeans cluster` gives a `TableModel`, whose `predict` also prepares the table.
    """
    model, columns, preprocessing, record = saved = read_model(path)
    if preprocessing is not None:
        from gpukmeans.tables.model import TableModel

        return TableModel.from_saved(saved, path)
    k, d = model.centres.shape
    estimator = CLASSES[model.algorithm](k)
    if record:
        try:
            estimator.set_params(**record["parameters"])
            known = record["attributes"].keys() & _ATTRIBUTES
            estimator.__dict__.update({name: record["attributes"][name] for name in known})
            if record["stream"]:
                estimator._stream = Stream(**record["stream"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ModelFileError(f"{path} is damaged ({error}).") from error
    estimator._set_model(model)
    estimator.n_features_in_ = d
    if columns is not None:
        estimator.feature_names_in_ = np.array(columns, dtype=object)
    return estimator
