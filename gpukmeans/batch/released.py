"""Checkpoints and summaries of version 0.1, which fitted Parquet's numbers as they were stored."""

from functools import partial
from typing import Any

import numpy as np

from gpukmeans.batch.checkpoint import EarlierRun
from gpukmeans.sources.partition import Partition, checksum
from gpukmeans.sources.partitioned import PartitionedSource, ask_all, joint_checksum
from gpukmeans.tables.folder import CHECKPOINT
from gpukmeans.tables.preprocessor import Preprocessor

_STORAGE = "columns", "dtype", "data checksum"


def adopt_released(
    earlier: EarlierRun, job: dict[str, Any], preprocessor: Preprocessor, source: PartitionedSource
) -> None:
    """Update the record of the same rows in another dtype, or in the order of `--columns`."""
    for name, saved in earlier.jobs.items():
        is_other = any(saved.get(key) != job[key] for key in _STORAGE[:2])
        if "algorithm" in saved or not is_other or not job["columns"]:
            continue
        if sorted(saved["columns"]) != sorted(job["columns"]):
            continue
        ranks = [saved["columns"].index(str(it)) for it in preprocessor.columns]
        widths = [it.width for it in preprocessor.columns]
        order = np.argsort(np.repeat(ranks, widths), kind="stable")
        found = ask_all(source.partitions, partial(_checksum_as, order, saved["dtype"]))
        if f"{joint_checksum(found):08x}" == saved["data checksum"]:
            saved |= {key: job[key] for key in _STORAGE}
            if name == CHECKPOINT and (progress := earlier.progress):
                centres = np.take(progress.centres, np.argsort(order), axis=-1)
                earlier.progress = progress._replace(centres=centres)


def _checksum_as(order: np.ndarray, dtype: str, partition: Partition) -> tuple[int, int]:
    return checksum(partition.rows[:, order].astype(dtype))
