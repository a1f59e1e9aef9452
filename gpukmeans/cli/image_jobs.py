"""Which files `gpukmeans quantize` reads, and the names that it writes them to."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from gpukmeans.color.formats import format_of

DEFAULT_ENDING = "-quantized.png"
_COMPARE_ENDING = "-compare.png"
_PIPE = "-"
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
    def outputs(self) -> list[Path]:
        return [path for path in (self.target, self.comparison) if path]


def plan(
    inputs: tuple[str, ...], output: str | None, ending: str | None, compare: bool
) -> list[Job]:
    is_single = len(inputs) == 1 and not Path(inputs[0]).is_dir()
    if output is None and inputs == (_PIPE,):
        output = _PIPE
    if output is None or (output != _PIPE and _names_folder(output)):
        if _PIPE in inputs:
            raise click.UsageError("Standard input must be the only INPUT, and -o a file or -.")
        jobs = list(_named_after(inputs, Path(output) if output else None, ending))
    elif not is_single:
        raise click.UsageError(f"With several inputs, -o must be a folder, not {output!r}.")
    else:
        source, target = (None if name == _PIPE else Path(name) for name in (inputs[0], output))
        is_file = target and (target.is_file() or not target.exists())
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
    path = Path(output)
    return path.is_dir() or output.endswith(("/", os.sep)) or not (path.suffix or path.exists())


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
        is_folder = given.is_dir()
        sources = _images_in(given, folder, ending) if is_folder else [given]
        if not sources:
            yield Job(given, None, format, refusal="The folder holds no images.")
        for source in sources:
            place = folder / source.parent.relative_to(given) if folder and is_folder else folder
            target = (place or source.parent) / (source.stem + ending)
            if (identity := (_real(source), _real(target))) not in seen:
                seen.add(identity)
                yield Job(source, target, format)


def _images_in(root: Path, folder: Path | None, ending: str) -> list[Path]:
    """Without hidden files, and without what an earlier run of the same command wrote."""
    found = {
        path
        for path in root.rglob("*")
        if path.suffix.lower() in _IMAGE_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    }
    if folder and _real(folder) != _real(root):
        is_inside = _real(root) in _real(folder).parents
        return sorted(p for p in found if not (is_inside and _real(folder) in _real(p).parents))
    outputs = {path.with_name(path.stem + ending) for path in found}
    comparisons = {path.with_name(path.stem + _COMPARE_ENDING) for path in outputs}
    # With a bare extension as the ending, a.png beside a.jpg may well be an original.
    return sorted(found - comparisons - (set() if ending.startswith(".") else outputs))


def _refuse_clashes(jobs: list[Job]) -> None:
    """No job may write where another reads or writes. One may replace its own input."""
    readers = {_real(job.source): job for job in jobs if job.source}
    writers: dict[str, Job] = {}
    for job in jobs:
        for path in reversed(job.outputs):  # so that a clash of targets is the one reported
            if (reader := readers.get(_real(path), job)) is not job:
                job.refusal = f"Its output would replace the input {reader.source}."
            # Many file systems ignore case.
            elif (writer := writers.setdefault(str(_real(path)).casefold(), job)) is not job:
                job.refusal = f"Its output, {path}, is also that of {writer.source}."


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, this survives a loop of links
