"""Estimators from model files."""

import os
from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.estimators.base import CLASSES, Clusterer
from gpukmeans.model_file import ModelFileError, read_model

if TYPE_CHECKING:
    from gpukmeans.tables.model import TableModel


def load(path: str | os.PathLike[str]) -> "Clusterer | TableModel":
    """Read a model file. No code in it is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    model : estimator or TableModel
        The fitted estimator that `save` wrote, with NumPy arrays. A model of a table gives a
        `TableModel`, whose `predict` also prepares the table.

    Raises
    ------
    ModelFileError
        If the file is no model, is damaged, or needs a newer gpukmeans.

    Examples
    --------
    >>> import gpukmeans
    >>> gpukmeans.KMeans(1).fit([[0], [4]]).save("model.npz")
    >>> gpukmeans.load("model.npz").cluster_centers_.tolist()
    [[2.0]]
    """
    model, columns, preprocessing, record = saved = read_model(path)
    if preprocessing is not None:
        from gpukmeans.tables.model import TableModel

        return TableModel.from_saved(saved, path)
    k, d = model.centres.shape
    estimator = CLASSES[model.algorithm](k)
    if record:
        try:
            estimator._restore(record)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ModelFileError(f"{path} is damaged ({error}).") from error
    estimator._set_model(model)
    estimator.n_features_in_ = d
    if columns is not None:
        estimator.feature_names_in_ = np.array(columns, dtype=object)
    return estimator
