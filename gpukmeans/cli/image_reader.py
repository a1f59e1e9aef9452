"""Reading the inputs of `gpukmeans quantize`, the first one ahead of its turn."""

import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gpukmeans.cli.image_jobs import Job
from gpukmeans.color.picture import Picture
from gpukmeans.color.reading import read_picture
from gpukmeans.lazy import cached_property


class Input(NamedTuple):
    picture: Picture
    n_bytes: int
    original: bytes = b""
    """The file, if it may have to go to standard output."""


class Reader:
    def __init__(self) -> None:
        self._early: dict[Path | None, Future[Input]] = {}

    @contextmanager
    def ahead(self, job: Job) -> Iterator[None]:
        """Decode a file during the block. A large one takes as long as importing Numba."""
        with ThreadPoolExecutor(1) as thread:
            if job.is_regular_file and not job.refusal:
                self._early[job.source] = thread.submit(self._read_now, job)
            yield

    def read(self, job: Job) -> Input:
        early = self._early.pop(job.source, None)
        return early.result() if early else self._read_now(job)

    def _read_now(self, job: Job) -> Input:
        if job.source and job.is_regular_file and job.target:
            return Input(read_picture(job.source), job.source.stat().st_size)
        original = job.source.read_bytes() if job.source else self._standard_input
        return Input(read_picture(original), len(original), original)

    @cached_property
    def _standard_input(self) -> bytes:
        return sys.stdin.buffer.read()
