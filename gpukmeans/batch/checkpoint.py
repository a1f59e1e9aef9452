"""What an earlier run of a job left in its folder: a checkpoint, or finished results.

A *job* is a flat dict of all that decides the centres. Sums are exact, so an iteration depends on
nothing but its centres, and a checkpoint needs no labels.
"""

import io
import json
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.model_file import ModelFileError, parse_model, read_arrays
from gpukmeans.sources.storage import Location
from gpukmeans.tables.folder import CHECKPOINT, LABELS, MODEL, SUMMARY, Folder
from gpukmeans.tables.model import TableModel

_VERSION = 1
_WAYS_OUT = "Choose another folder, or use --force to start again."


class Progress(NamedTuple):
    centres: np.ndarray
    """(restarts, k, d)"""
    n_iter: np.ndarray
    """(restarts,)"""
    converged: np.ndarray
    """(restarts,) bool"""
    tolerance: float


def write_checkpoint(place: Location, job: dict[str, Any], progress: Progress) -> None:
    data = io.BytesIO()
    np.savez(data, version=_VERSION, job=json.dumps(job), **progress._asdict())
    with place.write() as file:
        file.write(data.getvalue())


def read_checkpoint(place: Location) -> tuple[dict[str, Any], Progress]:
    data = io.BytesIO(place.read_all())
    try:
        saved = read_arrays(data)
        if saved["version"] != _VERSION:
            raise ValueError(f"it has version {saved['version']}")
        progress = Progress._make(saved[name][()] for name in Progress._fields)
        return json.loads(str(saved["job"])), progress
    except (ValueError, LookupError) as error:
        raise ValueError(f"{place} is damaged, or is not a checkpoint ({error}).") from None


class EarlierRun:
    """Under `overwrite`, only a checkpoint of the same job counts. Otherwise others are refused."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.jobs: dict[str, dict[str, Any]] = {}
        """By the name of the file that records it."""
        self.progress: Progress | None = None
        self.summary: dict[str, Any] | None = None
        if not folder.overwrite and (folder / SUMMARY).is_file():
            with suppress(ValueError, LookupError, TypeError):
                summary = json.loads((folder / SUMMARY).read_all())
                self.jobs[SUMMARY], self.summary = dict(summary["job"]), summary
            folder.check_free([] if self.summary else [SUMMARY])
        if (folder / CHECKPOINT).is_file():
            try:
                self.jobs[CHECKPOINT], self.progress = read_checkpoint(folder / CHECKPOINT)
            except ValueError as error:
                if not folder.overwrite:
                    raise ValueError(f"{error} {_WAYS_OUT}") from None

    def check(self, job: dict[str, Any]) -> None:
        """`job` may lack what is not known yet."""
        for name, saved in [*self.jobs.items()]:
            changed = [key for key in job if saved.get(key) != job[key]]
            if changed and not self._folder.overwrite:
                words = "; ".join(f"its {it} is {saved.get(it)}, not {job[it]}" for it in changed)
                raise ValueError(f"{self._folder / name} is of another job: {words}. {_WAYS_OUT}")
            if changed:
                self.jobs, self.progress = {}, None

    def finished_model(self) -> TableModel | None:
        place = self._folder / MODEL
        with suppress(FileNotFoundError, ModelFileError):
            if self.summary:
                return TableModel.from_saved(
                    parse_model(io.BytesIO(place.read_all()), place), place
                )
        return None

    def has_all_files(self, names: list[str], shards: list[dict[str, Any]]) -> bool:
        """Whether the results are whole, and their carried columns still those of the input."""
        assert self.summary
        if (sizes := self.summary.get("files")) is None:  # version 0.1 did not list them
            sizes = {LABELS: 128 + 4 * self.summary["rows"]}
        elif {*names} - {*sizes} or _versions(self.summary["shards"]) != _versions(shards):
            return False
        return self._folder.sizes([*sizes]) == sizes


def _versions(shards: list[dict[str, Any]]) -> list[str]:
    return [it["version"] for it in shards if "version" in it]
