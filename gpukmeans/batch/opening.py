"""Whether a job's input is held in memory as one table, or streamed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from gpukmeans.batch.dataset import Dataset
from gpukmeans.batch.listing import list_shards
from gpukmeans.batch.workers import open_workers
from gpukmeans.sources.budget import default_budget
from gpukmeans.sources.storage import Local, locate
from gpukmeans.tables import workbook
from gpukmeans.tables.opening import TooLargeError
from gpukmeans.tables.options import GIGABYTE_LIMIT, ReadOptions
from gpukmeans.tables.reading import read_table
from gpukmeans.tables.table import Table

LARGE_BYTES = 10**9
"""A larger .npy file is streamed."""


class Running(NamedTuple):
    """How a job runs, which changes none of its results."""

    memory: int | None = None
    scheduler: str | None = None
    streams: bool = False
    """Whether to stream even a table that fits in memory."""

    def must_stream(self, source: str | os.PathLike[str]) -> bool:
        place = locate(source)
        is_many = isinstance(place, Local) and (place.is_pattern() or place.path.is_dir())
        return any(self) or is_many or not isinstance(place, Local)


@contextmanager
def open_input(
    source: str | os.PathLike[str],
    reading: ReadOptions,
    running: Running,
    backend: str,
    can_stream: bool = True,
) -> Iterator[Table | Dataset]:
    place = locate(source)
    is_workbook = place.name.lower().endswith(tuple(workbook.SUFFIXES))
    if running.must_stream(source):
        if is_workbook:
            raise ValueError(f"{place}: a workbook cannot be streamed. Save it as CSV or Parquet.")
    elif isinstance(place, Local):
        table = _in_memory(place, reading, can_stream and not is_workbook)
        if table is not None:
            yield table
            return
    with open_workers(running.memory, running.scheduler, backend) as workers:
        yield Dataset(list_shards(place), reading, workers)


def _in_memory(place: Local, reading: ReadOptions, can_stream: bool) -> Table | None:
    if not can_stream:
        return read_table(place.path, reading)
    if place.name.lower().endswith(".npy") and place.stamp()[0] > LARGE_BYTES:
        return None
    if reading.max_gigabytes == GIGABYTE_LIMIT:  # a table takes about five times its size
        reading = replace(reading, max_gigabytes=min(GIGABYTE_LIMIT, default_budget() / 4e9))
    with suppress(TooLargeError):
        return read_table(place.path, reading)
    return None
