"""Which files `gpukmeans quantize` reads, and the names that it writes them to."""

# Path's own tests raise on a name that is too long, or in a locked folder.
# ruff: noqa: PTH110, PTH112, PTH113
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import exists, isdir, isfile
from pathlib import Path

import click

from gpukmeans.color.formats import format_of

DEFAULT_ENDING = "-quantized.png"
_COMPARE_ENDING = "-compare.png"
_PIPE = "-"
_STANDARD_OUTPUT = ("/dev/stdout", "/dev/fd/1")
_IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jfif", ".gif", ".webp", ".avif", ".tif", ".tiff"),
    *(".bmp", ".ico", ".tga", ".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".qoi", ".psd", ".heic"),
)


@dataclass
class Job:
    source: Path | None
    """None is standard input."""
    target: Path | None
    """None is standard output."""
    format: str
    comparison: Path | None = None
    refusal: str | None = None
    """Why it must not run, whatever the options."""

    @property
    def is_regular_file(self) -> bool:
        """Whether the source can be read twice."""
        return self.source is not None and isfile(self.source)

    @property
    def is_piped(self) -> bool:
        """Whether an image goes to standard output."""
        return self.target is None and not self.refusal

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.target, self.comparison) if path]


def plan(
    inputs: tuple[str, ...], output: str | None, ending: str | None, compare: bool
) -> list[Job]:
    if "" in (*inputs, output, ending):  # an unset shell variable must not mean this folder
        raise click.UsageError("An INPUT, -o or --ext is empty.")
    is_single = len(inputs) == 1 and not isdir(inputs[0])
    if output in _STANDARD_OUTPUT or (output is None and inputs == (_PIPE,)):
        output = _PIPE
    if output is None or (output != _PIPE and _names_folder(output)):
        if _PIPE in inputs:
            raise click.UsageError("Standard input must be the only INPUT, and -o a file or -.")
        jobs = list(_named_after(inputs, Path(output) if output else None, ending))
        _tell_namesakes_apart(jobs)
    elif not is_single:
        raise click.UsageError(f"With several inputs, -o must be a folder, not {output!r}.")
    else:
        source, target = (None if name == _PIPE else Path(name) for name in (inputs[0], output))
        is_file = target and (isfile(target) or not exists(target))
        if is_file and ending:
            raise click.UsageError("--ext and -o FILE exclude each other.")
        jobs = [Job(source, target, _format(output if is_file else ending or ".png"))]
    for job in jobs if compare else ():
        if job.target is None:
            raise click.UsageError("--compare needs an output file to put its picture beside.")
        job.comparison = job.target.with_name(job.target.stem + _COMPARE_ENDING)
    _refuse_clashes(jobs)
    return jobs


def _names_folder(output: str) -> bool:
    is_new_name = not (Path(output).suffix or exists(output))
    return isdir(output) or output.endswith(("/", os.sep)) or is_new_name


def _format(name: str) -> str:
    try:
        return format_of(Path("stem" + name))
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def _named_after(inputs: tuple[str, ...], folder: Path | None, ending: str | None) -> Iterator[Job]:
    ending = ending or (".png" if folder else DEFAULT_ENDING)
    if Path(ending).name != ending:
        raise click.UsageError("--ext is the end of a file name. Use -o for another folder.")
    format = _format(ending)
    seen = set()
    for given in map(Path, inputs):
        is_folder, errors = isdir(given), list[OSError]()
        sources = _images_in(given, folder, ending, errors) if is_folder else [given]
        for error in errors:
            yield Job(Path(error.filename), None, format, refusal=error.strerror)
        if not (sources or errors):
            yield Job(given, None, format, refusal="The folder holds no images.")
        for source in sources:
            place = folder / source.parent.relative_to(given) if folder and is_folder else folder
            target = (place or source.parent) / (source.stem + ending)
            if (identity := (_real(source), _real(target))) not in seen:
                seen.add(identity)
                yield Job(source, target, format)


def _images_in(root: Path, folder: Path | None, ending: str, errors: list[OSError]) -> list[Path]:
    """Without hidden files, and without what an earlier run of the same command wrote.

    Folders that cannot be listed are added to `errors`.
    """
    found = set[Path]()
    for parent, folders, names in os.walk(root, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found.update(path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES)
    if folder and _real(folder) != _real(root):
        is_inside = _real(root) in _real(folder).parents
        return sorted(p for p in found if not (is_inside and _real(folder) in _real(p).parents))
    outputs = {path.with_name(name + ending) for path in found for name in (path.stem, path.name)}
    comparisons = {path.with_name(path.stem + _COMPARE_ENDING) for path in outputs}
    # With a bare extension as the ending, a.png beside a.jpg may well be an original.
    return sorted(found - comparisons - (set() if ending.startswith(".") else outputs))


def _tell_namesakes_apart(jobs: list[Job]) -> None:
    """Of a.jpg and a.png, the one that changes format keeps its extension in its output's name."""
    files = [(job, job.source, job.target) for job in jobs if job.source and job.target]
    inputs = {_identity(source) for _, source, _ in files}
    suffixes = defaultdict(set)
    for _, source, target in files:
        suffixes[_identity(target)].add(source.suffix.lower())
    for job, source, target in files:
        # An output that is also an input may come from an earlier run: that is for the user to say.
        is_shared = len(suffixes[place := _identity(target)]) > 1 and place not in inputs
        if is_shared and source.suffix.lower() != target.suffix.lower():
            job.target = target.with_name(source.name + target.name.removeprefix(source.stem))


def _refuse_clashes(jobs: list[Job]) -> None:
    """No job may write where another reads or writes. One may replace its own input."""
    readers = defaultdict(list)
    for job in jobs:
        if job.source:
            readers[_identity(job.source)].append(job)
    writers: dict[str, Job] = {}
    for job in jobs:
        for path in reversed(job.outputs):  # so that a clash of targets is the one reported
            if others := [reader for reader in readers[_identity(path)] if reader is not job]:
                job.refusal = f"Its output would replace the input {others[0].source}."
            elif (writer := writers.setdefault(_identity(path), job)) is not job:
                job.refusal = f"Its output, {path}, is also that of {writer.source}."


def _identity(path: Path) -> str:
    """Equal for names that may be one file: many file systems ignore case and Unicode form."""
    return unicodedata.normalize("NFD", str(_real(path))).casefold()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, this survives a loop of links
