"""How a job tells its caller what is happening. docs/batch.md lists the events."""

import warnings
from typing import Any, Protocol

from gpukmeans.batch.dataset import Dataset
from gpukmeans.sources.budget import Keep
from gpukmeans.sources.partitioned import Partitions
from gpukmeans.sources.streaming import StreamedPartitions
from gpukmeans.tables.preprocessor import Features


class Report(Protocol):
    def __call__(self, event: str, **facts: Any) -> object: ...


def warnings_only(event: str, **facts: Any) -> None:
    if event == "warning":
        warnings.warn(facts["message"], stacklevel=2)


def report_start(
    report: Report, data: Dataset, sample: Features, partitions: Partitions | None = None
) -> None:
    columns = [] if data.layout.suffix == ".npy" else sample.preprocessor.columns
    used = {sample.table.names[values.place] for values in sample.values}
    facts = {
        "rows": data.n_rows,
        "features": sample.X.shape[1],
        "shards": len(data.shards),
        "columns": [*map(str, columns)],
        "left_out": [name for name in sample.table.names if name not in used],
        "parts": len(partitions.spans if partitions else data.chunks()),
    }
    if data.workers.is_local:
        keeps = partitions.keeps if isinstance(partitions, StreamedPartitions) else []
        facts |= {"parts_cached": keeps.count(Keep.ROWS), "memory": data.workers.budget}
    report("start", **facts)
    if others := data.listing.others:
        message = f"Left out {len(others):,} file(s) of another kind, such as {others[0]}."
        report("warning", message=message)
