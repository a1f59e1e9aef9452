"""Which files `gpukmeans quantize` reads, and the names that it writes them to."""

# Path's own tests raise on a name that is too long, or in a locked folder.
# ruff: noqa: PTH110, PTH112, PTH113
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from os.path import exists, isdir, isfile, lexists
from pathlib import Path

import click

from gpukmeans.color.formats import format_of

_MARK = "-quantized"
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
    format: str | None
    """None is GIF for an animated GIF, and else PNG."""
    comparison: Path | None = None
    refusal: str | None = None
    """Why it must not run, whatever the options."""
    frames: tuple[Path, ...] = ()
    """The files of an animation that is made of several. The source is the first."""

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


def starts_with_count(words: tuple[str, ...]) -> bool:
    """A number is a name only where it exists and no image follows, as in `16 32 -o out`."""
    if not re.fullmatch("[0-9]+", words[0]):
        return False
    has_image = any(word == _PIPE or (isfile(word) and not word.isdigit()) for word in words[1:2])
    return not exists(words[0]) or (has_image and int(words[0]) <= 256)


def plan(
    inputs: tuple[str, ...], output: str | None, ending: str | None, compare: bool
) -> list[Job]:
    _check_names(inputs, output, ending)
    is_single = len(inputs) == 1 and not isdir(inputs[0])
    if output in _STANDARD_OUTPUT or (output is None and inputs == (_PIPE,)):
        output = _PIPE
    # A pipe or a temporary file goes to a file, even to one without an extension.
    is_nameless = is_single and not Path(inputs[0]).suffix
    if output is None or (output != _PIPE and _names_folder(output, is_nameless)):
        if _PIPE in inputs:
            raise click.UsageError("Standard input must be the only INPUT, and -o a file or -.")
        jobs = list(_named_after(inputs, Path(output) if output else None, ending))
        _tell_namesakes_apart(jobs)
    elif not is_single:
        raise click.UsageError(f"With several inputs, -o must be a folder, not {output!r}.")
    else:
        jobs = [_single(None if inputs[0] == _PIPE else Path(inputs[0]), output, ending)]
    return _checked(jobs, compare)


def plan_animation(
    inputs: tuple[str, ...], output: str | None, ending: str | None, compare: bool
) -> list[Job]:
    """One job, with the inputs as its frames."""
    _check_names(inputs, output, ending)
    if _PIPE in inputs or output is None or (output != _PIPE and _names_folder(output, False)):
        raise click.UsageError("--fps needs image files or folders, and -o FILE such as out.gif.")
    job = _single(None, _PIPE if output in _STANDARD_OUTPUT else output, ending)
    # A shell puts frame10 before frame2. Any other order is the user's own.
    names = sorted(inputs, key=_by_number) if [*inputs] == sorted(inputs) else inputs
    try:
        job.frames = tuple(listed_images(names, _checked([job], compare)[0].outputs))
    except (OSError, ValueError) as error:
        raise click.UsageError(str(error)) from error
    job.source = job.frames[0]
    if len(job.frames) > 1 and {*map(_identity, job.frames)} & {*map(_identity, job.outputs)}:
        job.refusal = "Its output would replace one of its frames."
    return [job]


def listed_images(inputs: Iterable[str], outputs: Iterable[Path] = ()) -> list[Path]:
    """Files as they are, and the images in folders, except `outputs`."""
    found, ignored = [], set(map(_real, outputs))
    for given in map(Path, inputs):
        errors = list[OSError]()
        images = _images_in(given, errors) if isdir(given) else None
        if errors:
            raise errors[0]
        found += [given] if images is None else [p for p in images if _real(p) not in ignored]
    if not found:
        raise ValueError("The folder holds no images.")
    return found


def _check_names(inputs: tuple[str, ...], output: str | None, ending: str | None) -> None:
    if "" in (*inputs, output, ending):  # an unset shell variable must not mean this folder
        raise click.UsageError("An INPUT, -o or --ext is empty.")
    for name in inputs:
        # Such a word is a misplaced option or value, so the other files must not be written.
        if not (name == _PIPE or lexists(name) or Path(name).suffix.lower() in _IMAGE_SUFFIXES):
            raise click.UsageError(f"{name!r} is neither a file nor a folder.")


def _by_number(path: str | Path) -> list[str | int]:
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _single(source: Path | None, output: str, ending: str | None) -> Job:
    target = None if output == _PIPE else Path(output)
    is_file = target and (isfile(target) or not exists(target))
    if is_file and ending:
        raise click.UsageError("--ext and -o FILE exclude each other.")
    name = output if is_file else ending
    return Job(source, target, _format(name) if name else None)


def _checked(jobs: list[Job], compare: bool) -> list[Job]:
    for job in jobs if compare else ():
        if job.target is None:
            raise click.UsageError("--compare needs an output file to put its picture beside.")
        job.comparison = job.target.with_name(job.target.stem + _COMPARE_ENDING)
    _refuse_clashes(jobs)
    return jobs


def _names_folder(output: str, is_nameless: bool) -> bool:
    is_new_name = not (is_nameless or Path(output).suffix or exists(output))
    return isdir(output) or output.endswith(("/", os.sep)) or is_new_name


def _format(name: str) -> str | None:
    """A name such as out.tmp leaves it open, and that of another kind of image is refused."""
    path = Path("stem" + name)
    try:
        return format_of(path) if path.suffix.lower() in _IMAGE_SUFFIXES else None
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def _is_animated_gif(path: Path) -> bool:
    from PIL import Image

    if path.suffix.lower() == ".gif" and isfile(path):
        with suppress(Exception), Image.open(path) as image:  # reading it will name the fault
            return getattr(image, "is_animated", False)
    return False


def _named_after(inputs: tuple[str, ...], folder: Path | None, ending: str | None) -> Iterator[Job]:
    if ending and Path(ending).name != ending:
        raise click.UsageError("--ext is the end of a file name. Use -o for another folder.")
    mark = "" if folder else _MARK
    usual, animated = ending or f"{mark}.png", ending or f"{mark}.gif"
    format = _format(usual)
    seen = set()
    for given in map(Path, inputs):
        is_folder, errors = isdir(given), list[OSError]()
        sources = [given]
        if is_folder:
            sources = _originals(_images_in(given, errors), given, folder, (usual, animated))
        for error in errors:
            yield Job(Path(error.filename), None, format, refusal=error.strerror)
        if not (sources or errors):
            yield Job(given, None, format, refusal="The folder holds no images.")
        for source in sources:
            place = folder / source.parent.relative_to(given) if folder and is_folder else folder
            ending = animated if usual != animated and _is_animated_gif(source) else usual
            target = (place or source.parent) / (source.stem + ending)
            if (identity := (_real(source), _real(target))) not in seen:
                seen.add(identity)
                yield Job(source, target, _format(ending))


def _images_in(root: Path, errors: list[OSError]) -> list[Path]:
    """Without hidden files. Folders that cannot be listed are added to `errors`."""
    found = set[Path]()
    for parent, folders, names in os.walk(root, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found.update(path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES)
    return sorted(found, key=lambda path: (_by_number(path), path))


def _originals(
    found: list[Path], root: Path, folder: Path | None, endings: tuple[str, str]
) -> list[Path]:
    """Without what an earlier run of the same command wrote."""
    if folder and _real(folder) != _real(root):
        is_inside = _real(root) in _real(folder).parents
        return [path for path in found if not (is_inside and _real(folder) in _real(path).parents)]
    outputs = {
        p.with_name(name + end) for p in found for name in (p.stem, p.name) for end in endings
    }
    written = {path.with_name(path.stem + _COMPARE_ENDING) for path in outputs}
    # With a bare extension as the ending, a.png beside a.jpg may well be an original.
    written |= set() if endings[0].startswith(".") else outputs
    return [path for path in found if path not in written]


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
