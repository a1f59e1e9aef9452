"""`gpukmeans predict`, as a function."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.events import Report, report_start, warnings_only
from gpukmeans.batch.labelling import Labeller, Output, Tally, label_dataset, shard_names
from gpukmeans.batch.opening import Running, open_input
from gpukmeans.batch.plan import sample_indices
from gpukmeans.batch.request import load_model, model_place
from gpukmeans.batch.transformer import Transformer
from gpukmeans.sources.storage import Location, locate
from gpukmeans.tables.folder import Folder, check_free, check_not_inputs, remove_other_shards
from gpukmeans.tables.model import preprocessor_for, write_labelled
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Table
from gpukmeans.tables.writing import output_format

_FINISHED = "_SUCCESS"


def predict(
    model: str | os.PathLike[str],
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    memory: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    report: Report = warnings_only,
    **options: Any,
) -> None:
    """Give each row of files of any size the nearest cluster of a saved model.

    Parameters
    ----------
    model : path or URL
        A model file, or the folder that holds it.
    source : path or URL
        A `.npy`, Parquet or CSV file, a folder of them, or a pattern.
    output : path or URL
        A `.parquet`, `.csv` or `.tsv` file for the labelled rows, or `.npy` for the labels alone.
        For shards, a name without an extension is a folder that gets Parquet files.
    memory, scheduler, overwrite, report
        As for `cluster`.
    **options
        `backend`, `missing`, and the options of `cluster_table` for reading.

    Examples
    --------
    >>> import numpy as np
    >>> from gpukmeans import KMeans, batch
    >>> np.save("rows.npy", rows := [[0.0], [1.0], [10.0]])
    >>> KMeans(2, init=[[0.0], [10.0]]).fit(rows).save("model.npz")
    >>> batch.predict("model.npz", "rows.npy", "labels.npy")
    >>> np.load("labels.npy").tolist()
    [0, 0, 1]
    """
    running = Running(memory, scheduler, streams=True)
    run_predict(model, source, output, running, overwrite, report, **options)


def run_predict(
    model: str | os.PathLike[str],
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    running: Running,
    overwrite: bool,
    report: Report,
    missing: str | None = None,
    backend: str = "auto",
    **options: Any,
) -> Tally:
    loaded, place = load_model(saved := model_place(model)), locate(output)
    transformer = Transformer(preprocessor_for(loaded, missing), ReadOptions(**options))
    with open_input(source, transformer.reading, running, backend) as data:
        if isinstance(data, Table):
            check_not_inputs([place], [saved, locate(source)])
            check_free([place], overwrite)
            labeller = Labeller(loaded.model, transformer, backend, len(data), describes=False)
            labelled, tally = labeller.label_table(data)
            if not tally.sizes.any():
                raise data.error("every row has a missing value, so none is left to label.")
            write_labelled(labelled, place, overwrite)
        else:
            labeller = Labeller(loaded.model, transformer, backend, data.n_rows, describes=False)
            tally = _stream(data, labeller, place, saved, overwrite, report)
    return replace(
        tally, notes=[*tally.notes, *tally.missing.notes(transformer.preprocessor.missing)]
    )


def _stream(
    data: Dataset,
    labeller: Labeller,
    place: Location,
    saved: Location,
    overwrite: bool,
    report: Report,
) -> Tally:
    # A few rows show which columns are needed. Only a sample of text shows its decimal marks.
    is_text = data.listing.format == "text"
    table = data.take(sample_indices(data) if is_text else np.zeros(1, np.intp))
    sample = labeller.transformer(table)
    data.layout.decimal_marks = table.decimal_marks
    columns = data.require([values.place for values in sample.values])
    labeller = labeller._replace(transformer=labeller.transformer._replace(columns=columns))

    is_folder = "." not in place.name and not data.listing.is_one_file
    if is_folder:
        names = shard_names(len(data.groups()))
        Folder(place, overwrite).check_free([_FINISHED, *names])
        outputs = [Output(place / name, ".parquet", False, overwrite) for name in names]
    else:
        outputs = [Output(place, output_format(table, place), True, overwrite)]
        check_free([place], overwrite)
    for output in outputs:
        data.listing.refuse_output(output.place)
    check_not_inputs([output.place for output in outputs], [saved, *data.listing.shards])

    report_start(report, data, sample)
    if is_folder:
        (place / _FINISHED).remove()
    array = outputs.pop() if outputs[0].suffix == ".npy" else None
    tally = label_dataset(data, labeller, outputs, array)
    if is_folder:
        remove_other_shards(place, names)
        with (place / _FINISHED).write():
            pass
    report("done", rows=data.n_rows)
    return replace(tally, notes=[*table.notes, *tally.notes])
