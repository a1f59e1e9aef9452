"""A job's output folder: whose files it holds, and the order in which they appear."""

import errno
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukmeans.batch.checkpoint import Progress, read_checkpoint, write_checkpoint
from gpukmeans.model_file import Saved, dump_model
from gpukmeans.sources.storage import Location


class Folder:
    """A *job* is a flat dict of all that decides the result."""

    def __init__(self, place: Location, overwrite: bool) -> None:
        if place.is_file():
            raise NotADirectoryError(errno.ENOTDIR, "Not a folder", str(place))
        self._place, self._overwrite = place, overwrite
        self.checkpoint, self.summary = place / "checkpoint.npz", place / "summary.json"
        self.labels, self.model = place / "labels.npy", place / "model.npz"

    def finished(self, job: dict[str, Any]) -> dict[str, Any] | None:
        """The summary, if this job needs no more work. Another job's is refused."""
        if self._overwrite or not self.summary.is_file():
            return None
        try:
            summary = json.loads(self.summary.read_all())
            saved = dict(summary["job"])
        except (ValueError, LookupError, TypeError):
            raise taken(self.summary) from None
        if difference := _difference(saved, job):
            raise ValueError(f"{self.summary} is of another job: {difference}. {_WAYS_OUT}")
        return summary if self.labels.is_file() and self.model.is_file() else None

    def progress(self, job: dict[str, Any]) -> Progress | None:
        """How far this job came. Another job's checkpoint or results are refused."""
        if not self.checkpoint.is_file():
            may_be_there = self._overwrite or self.summary.is_file()
            for place in (self.labels, self.model):
                if not may_be_there and place.is_file():
                    raise taken(place)
            return None
        try:
            saved, progress = read_checkpoint(self.checkpoint)
            if difference := _difference(saved, job):
                raise ValueError(f"{self.checkpoint} is of another job: {difference}.")
        except ValueError as error:
            if self._overwrite:
                return None
            raise ValueError(f"{error} {_WAYS_OUT}") from None
        return progress

    def save(self, job: dict[str, Any], progress: Progress) -> None:
        write_checkpoint(self.checkpoint, job, progress)

    def finish(self, labels: Iterator[np.ndarray], model: Saved, summary: dict[str, Any]) -> None:
        """Until the summary is written, the checkpoint shows whose the other files are."""
        self.summary.remove()
        write_labels(self.labels, labels, summary["rows"])
        data = io.BytesIO()
        dump_model(data, model)
        text = json.dumps(summary, indent=2) + "\n"
        for place, contents in ((self.model, data.getvalue()), (self.summary, text.encode())):
            with place.write() as file:
                file.write(contents)
        self.checkpoint.remove()

    def tidy(self) -> None:
        self._place.tidy()


_WAYS_OUT = "Choose another folder, or use --force to start again."


def write_labels(place: Location, parts: Iterator[np.ndarray], n_rows: int) -> None:
    with place.write() as file:
        header = {"descr": "<i4", "fortran_order": False, "shape": (n_rows,)}
        np.lib.format.write_array_header_1_0(file, header)
        for labels in parts:
            file.write(labels.astype("<i4", copy=False).tobytes())


def taken(place: Location) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "File exists", str(place))


def _difference(saved: dict[str, Any], job: dict[str, Any]) -> str:
    changed = (name for name in job if saved.get(name) != job[name])
    return "; ".join(f"its {name} is {saved.get(name)}, not {job[name]}" for name in changed)
