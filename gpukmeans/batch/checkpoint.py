"""A fit's progress, and the file that lets another process go on from it.

Sums are exact, so an iteration depends on nothing but its centres: no labels need to be saved.
"""

import io
import json
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.model_file import read_arrays
from gpukmeans.sources.storage import Location

_VERSION = 1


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
