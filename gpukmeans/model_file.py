"""`model.npz`: NumPy arrays and one versioned JSON header. Nothing in it is pickled."""

import json
import os
import zipfile
import zlib
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukmeans import __version__
from gpukmeans.algorithms.model import KERNELS, Kernel, KernelCentres, Model
from gpukmeans.algorithms.variants import VARIANTS
from gpukmeans.arrays import is_foreign, to_host
from gpukmeans.files import atomic_write

FORMAT = "gpukmeans model"
VERSION = 1

_HEADER = "header"
_ARRAY = "$array"
"""In the header, {"$array": name} stands for that member of the archive."""


class ModelFileError(ValueError):
    """The file is no model, is damaged, or needs a newer gpukmeans."""


class Saved(NamedTuple):
    """What a model file holds. The dicts may nest JSON values and arrays of numbers."""

    model: Model
    columns: list[str] | None = None
    """The names of the model's features, in order."""
    preprocessing: dict[str, Any] | None = None
    """How a table's cells became those features."""
    estimator: dict[str, Any] | None = None
    """An estimator's parameters and other fitted attributes."""


def write_model(path: str | os.PathLike[str], saved: Saved, *, overwrite: bool) -> None:
    """Write the file whole or not at all."""
    with atomic_write(path, overwrite=overwrite) as file:
        dump_model(file, saved)


def dump_model(file: BinaryIO, saved: Saved) -> None:
    """The same model always gives the same bytes."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not (isinstance(value, np.ndarray) or is_foreign(value)):
            raise TypeError(f"A {type(value).__name__} cannot be saved in a model file.")
        name = f"array_{len(arrays)}"
        arrays[name] = to_host(value)
        return {_ARRAY: name}

    model = dict(vars(saved.model))
    if centres := saved.model.kernel_centres:
        model["kernel_centres"] = centres._asdict() | {"kernel": centres.kernel._asdict()}
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    text = json.dumps(header | saved._asdict() | {"model": model}, default=set_aside)
    arrays[_HEADER] = np.frombuffer(text.encode(), np.uint8)
    np.savez(file, allow_pickle=False, **arrays)


def read_model(path: str | os.PathLike[str]) -> Saved:
    """The file's contents, with every array in NumPy."""
    with open(path, "rb") as file:  # noqa: PTH123
        return parse_model(file, path)


def parse_model(file: BinaryIO, path: object) -> Saved:
    try:
        return _read(read_arrays(file), path)
    except ModelFileError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelFileError(
            f"{path} is damaged, or is not a gpukmeans model ({error})."
        ) from error


def read_arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` archive, or a ValueError if any byte of them is damaged."""
    try:
        # NumPy believes an array's header, and may stop reading before the checksum.
        if name := zipfile.ZipFile(file).testzip():
            raise ValueError(f"{name} fails its checksum")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(str(error)) from error


def _read(archive: dict[str, np.ndarray], path: object) -> Saved:
    text = archive[_HEADER].tobytes() if _HEADER in archive else b"{}"
    header = json.loads(text)
    if header.get("format") != FORMAT:
        raise ModelFileError(f"{path} is not a gpukmeans model.")
    if header["version"] > VERSION:
        raise ModelFileError(
            f"{path} has format version {header['version']}, and gpukmeans {__version__} reads "
            f"up to version {VERSION}. Upgrade gpukmeans."
        )
    header = json.loads(text, object_hook=lambda it: archive[it[_ARRAY]] if _ARRAY in it else it)
    fields = header["model"]
    if centres := fields["kernel_centres"]:
        centres["kernel"] = Kernel(**centres["kernel"])
        fields["kernel_centres"] = KernelCentres(**centres)
    saved = Saved(Model(**fields), *(header[name] for name in Saved._fields[1:]))
    _check(saved)
    return saved


def _check(saved: Saved) -> None:
    model, in_kernel = saved.model, saved.model.kernel_centres
    k, d = model.centres.shape
    if model.algorithm not in VARIANTS or (model.algorithm == "kernel") != bool(in_kernel):
        raise ValueError(f"unknown algorithm {model.algorithm!r}")
    if saved.columns is not None and len(saved.columns) != d:
        raise ValueError(f"{len(saved.columns)} column names for {d} features")
    expected: list[tuple[np.ndarray, tuple[int, ...]]] = [(model.centres, (k, d))]
    if model.feature_weights is not None:
        expected.append((np.where(model.feature_weights < 0, np.nan, model.feature_weights), (d,)))
    if in_kernel:
        if in_kernel.kernel.name not in KERNELS:
            raise ValueError(f"unknown kernel {in_kernel.kernel.name!r}")
        m = len(in_kernel.landmarks)
        expected += zip(in_kernel[1:], [(m, d), (m, k), (k,)], strict=True)
    for array, shape in expected:
        is_sound = array.shape == shape and array.size and array.dtype.kind == "f"
        if not (is_sound and np.isfinite(array).all()):
            raise ValueError("an array has the wrong shape or impossible values")
