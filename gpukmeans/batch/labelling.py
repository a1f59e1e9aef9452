"""The batch form of `gpukmeans predict`."""

import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.variants import measure
from gpukmeans.batch.columns import open_for
from gpukmeans.batch.events import Report, warnings_only
from gpukmeans.batch.folder import taken, write_labels
from gpukmeans.batch.running import check_backend, open_parts
from gpukmeans.model_file import parse_model
from gpukmeans.sources.budget import Costs
from gpukmeans.sources.memory import MemorySource
from gpukmeans.sources.partition import Partition
from gpukmeans.sources.partitioned import Partitions, ask_all
from gpukmeans.sources.storage import locate

if TYPE_CHECKING:
    from gpukmeans.tables.scaling import Scaler


def predict(
    model: str | os.PathLike[str],
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    memory: int | None = None,
    scheduler: str | None = None,
    backend: str = "auto",
    overwrite: bool = False,
    report: Report = warnings_only,
) -> None:
    """Write each row's label to a `.npy` file. `model` is a model file, or a job's folder."""
    check_backend(backend, scheduler)
    found, origin, place = locate(model), locate(source), locate(output)
    if not str(place).lower().endswith(".npy"):
        raise ValueError(f"{place}: a batch job writes the labels alone, so name a .npy file.")
    found = found if str(found).endswith(".npz") or found.is_file() else found / "model.npz"
    saved = parse_model(io.BytesIO(found.read_all()), found)
    data, scaling = open_for(saved, found, origin)
    if data.holds(place):
        raise ValueError(f"{place} is the input or within it. Choose another output.")

    def check_free() -> None:
        if not overwrite and place.is_file():
            raise taken(place)

    def labels(parts: Partitions) -> Iterator[np.ndarray]:
        yield from ask_all(parts, _label, saved.model, scaling)
        # The pass may have taken hours, and the output does not have its name yet.
        data.check_unchanged()
        check_free()

    check_free()
    k, d = saved.model.centres.shape
    costs = Costs(d, np.dtype(np.float64) if scaling else data.layout.dtype, k, runs=0)
    work = data.n_rows * d * k
    with open_parts(data, costs, work, backend, memory, scheduler, report) as (_, parts):
        write_labels(place, labels(parts), data.n_rows)
    report("done", rows=data.n_rows)


def _label(part: Partition, model: Model, scaling: "Scaler | None") -> np.ndarray:
    rows = scaling.apply(part.rows.astype(np.float64)) if scaling else part.rows
    measured = measure(model, MemorySource(part.backend, rows))
    return part.backend.to_host(measured.labels())
