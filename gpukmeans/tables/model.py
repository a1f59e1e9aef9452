"""A fitted model with its preprocessor, which labels new tables."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.algorithms import variants
from gpukmeans.algorithms.model import Model
from gpukmeans.backends.select import select_for_output
from gpukmeans.model_file import ModelFileError, Saved, read_model, write_model
from gpukmeans.sources.storage import Local, Location, locate
from gpukmeans.tables import writing
from gpukmeans.tables.folder import check_not_inputs
from gpukmeans.tables.options import MISSING_POLICIES, ReadOptions, check_choice
from gpukmeans.tables.preprocessor import Features, Preprocessor
from gpukmeans.tables.reading import read_table
from gpukmeans.tables.scaling import Scaler
from gpukmeans.tables.table import Table
from gpukmeans.tables.totals import refuse_totals
from gpukmeans.tables.values import Column


def nearest(model: Model, X: np.ndarray, backend: str, n_rows: int) -> tuple[Any, Any]:
    """Labels and distances of some of `n_rows` rows.

    A fit finds them here too, so that `predict` repeats every digit, however the rows are split.
    """
    landmarks = model.kernel_centres.landmarks.size if model.kernel_centres else 0
    chosen = select_for_output(backend, X, n_rows * max(model.centres.size, landmarks))
    return variants.nearest(model, X, chosen)


@dataclass(repr=False)
class Labelled:
    """A table's rows with their clusters, as `TableModel.label` returns them.

    Attributes
    ----------
    labels : ndarray of shape (n_rows,)
        -1 for a row without any feature's value, or one that `missing="drop"` left out.
    distances : ndarray of shape (n_rows,)
        To the cluster's centre, in scaled units. NaN for a row without a cluster.
    notes : list of str
        Guesses made, lines left out and missing values filled.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import cluster_table
    >>> model = cluster_table(pa.table({"spend": [10, 12, 14]}), 1, scale="none").model
    >>> model.label(pa.table({"spend": [17, None]})).to_arrow().to_pydict()
    {'spend': [17, None], 'cluster': [0, None], 'distance': [5.0, None]}
    """

    table: Table
    labels: np.ndarray
    distances: np.ndarray
    notes: list[str]

    @classmethod
    def of(cls, features: Features, labels: np.ndarray, distances: np.ndarray) -> "Labelled":
        labels, distances = features.spread(labels, -1), features.spread(distances, np.nan)
        notes, names = features.notes, writing.result_names(features.table)
        if names[0] != "cluster":
            notes = [*notes, f"The new columns are {' and '.join(names)}: a plain name is taken."]
        return cls(features.table, labels, distances, notes)

    def to_arrow(self) -> pa.Table:
        """The rows with `cluster` and `distance`. Plain numbers in a text file become numbers.

        Returns
        -------
        pyarrow.Table
        """
        return writing.labelled(self.table, self.labels, self.distances)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the rows as .csv, .tsv or .parquet, or the labels alone as .npy.

        Parameters
        ----------
        path : path
            Its extension picks the format.
        overwrite : bool, default=False
            Whether to replace an existing file. The input is never replaced.
        """
        write_labelled(self, locate(path), overwrite)


def write_labelled(rows: Labelled, place: Location, overwrite: bool) -> None:
    table, suffix = rows.table, writing.output_format(rows.table, place)
    check_not_inputs([place], [Local(table.path)] if table.path else [])
    with (
        place.write(overwrite, durable=False) as file,
        writing.RowWriter(file, suffix, len(table)) as writer,
    ):
        writer.add(table, rows.labels, rows.distances)


@dataclass(repr=False)
class TableModel:
    """What `gpukmeans cluster` saves. It takes tables as they come, and scales them itself.

    Attributes
    ----------
    features : list of str
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In the table's own units. After `scale="rows"`, they are z-scores.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import TableModel, cluster_table
    >>> cluster_table(pa.table({"spend": [10, 12, 90, 96]}), 2).model.save("model.npz")
    >>> model = TableModel.load("model.npz")
    >>> model.cluster_centers_[model.predict(pa.table({"Spend": ["$80", "$5"]}))]
    array([[93.], [11.]])
    """

    model: Model
    preprocessor: Preprocessor
    has_medians: bool = True

    @property
    def features(self) -> list[str]:
        """The features' names, in order."""
        return self.preprocessor.features

    @property
    def cluster_centers_(self) -> np.ndarray:
        """The centres, in the table's own units."""
        return self.preprocessor.scaler.undo(self.model.centres)

    def predict(
        self, source: Any, *, missing: str | None = None, backend: str = "auto", **options: Any
    ) -> np.ndarray:
        """The cluster of each row.

        Parameters
        ----------
        source, missing, backend, **options
            As for `label`.

        Returns
        -------
        ndarray of shape (n_rows,)
            -1 for a row without a cluster.
        """
        X = None if missing or options else self.preprocessor.transform_plain(source)
        features = self._transform(source, missing, options) if X is None else None
        labels = variants.predict(self.model, features.X if features else X, backend)
        return features.spread(labels, -1) if features else labels

    def label(
        self, source: Any, *, missing: str | None = None, backend: str = "auto", **options: Any
    ) -> Labelled:
        """The rows with their clusters and distances, as `gpukmeans predict` writes them.

        Parameters
        ----------
        source : path, data frame or array
            Its columns are matched by name.
        missing : {"median", "drop", "refuse"}, default=None
            What to do about missing values. None does as the fit did.
        backend : {"auto", "cuda", "cpu", "array-api"}, default="auto"
        **options
            How to read a file, as for `cluster_table`.

        Returns
        -------
        Labelled
        """
        features = self._transform(source, missing, options)
        return Labelled.of(features, *nearest(self.model, features.X, backend, len(features.table)))

    def _transform(self, source: Any, missing: str | None, options: dict[str, Any]) -> Features:
        reading = ReadOptions(**options)
        table = read_table(source, reading)
        features = preprocessor_for(self, missing).transform(table, reading)
        if table.has_lines:
            numbers = [it.data[:, 0] for it in features.values if it.column.kind == "number"]
            refuse_totals(table, numbers, reading.skip_footer)
        if not len(features.X):
            raise table.error("every row has a missing value, so none is left to label.")
        return features

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a model file, whole or not at all.

        Parameters
        ----------
        path : path
        overwrite : bool, default=False
            Whether to replace an existing file.
        """
        write_model(path, saved_model(self), overwrite=overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TableModel":
        """Read a model file.

        Parameters
        ----------
        path : path
            An estimator's file serves too: its columns are taken as they are.

        Returns
        -------
        TableModel
        """
        return cls.from_saved(read_model(path), path)

    @classmethod
    def from_saved(cls, saved: Saved, path: object) -> "TableModel":
        """`load`, for a file that has been read."""
        width = saved.model.centres.shape[1]
        if saved.preprocessing is None:
            named = [Column(name, "number") for name in saved.columns or []]
            columns = named or [Column("array", "vector", width)]
            return cls(saved.model, Preprocessor(columns, Scaler.identity(width)), False)
        try:
            fields = dict(saved.preprocessing)
            has_medians = fields.pop("has_medians", True)
            preprocessor = Preprocessor.from_dict(fields)
            if len(preprocessor.features) != width:
                raise ValueError("its preprocessing does not fit its columns")
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ModelFileError(f"{path} is damaged ({error}).") from error
        return cls(saved.model, preprocessor, has_medians)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "recipe" in state:  # version 0.1.0
            old = vars(state.pop("recipe"))
            columns = [Column(**vars(column)) for column in old.pop("ingredients")]
            state["preprocessor"] = Preprocessor(columns, old.pop("scaling"), **old)
        vars(self).update(state)

    def __repr__(self) -> str:
        k, width = self.model.centres.shape
        return f"<TableModel: {self.model.algorithm}, {k} clusters, {width} features>"


def preprocessor_for(model: TableModel, missing: str | None) -> Preprocessor:
    """The model's, with another policy for missing values if one is given."""
    missing = missing or model.preprocessor.missing
    check_choice("missing", missing, MISSING_POLICIES)
    if missing == "median" and not model.has_medians:
        raise ValueError("The model has no medians to fill with, as an estimator's has none.")
    return replace(model.preprocessor, missing=missing)


def saved_model(model: TableModel) -> Saved:
    preprocessing = model.preprocessor.to_dict() | {"has_medians": model.has_medians}
    return Saved(model.model, model.features, preprocessing)
