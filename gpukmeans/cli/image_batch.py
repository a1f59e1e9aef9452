"""Running `gpukmeans quantize` over its files, side by side."""

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import gpukmeans
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.tasks import for_each
from gpukmeans.cli.image_jobs import Job
from gpukmeans.cli.image_report import Report
from gpukmeans.cli.terminal import explain, progress, quick_imports, say
from gpukmeans.color.formats import PALETTE_FORMATS, format_of, palettes
from gpukmeans.color.given import read_palette
from gpukmeans.color.picture import Picture
from gpukmeans.color.reading import read_picture
from gpukmeans.color.settings import Settings
from gpukmeans.files import atomic_write, check_writable
from gpukmeans.parallel import in_background

_CYCLES_A_FILE = 1e8


@dataclass(frozen=True)
class Options:
    colors: int
    dither: float
    dither_method: str
    space: str
    quality: tuple[int, int]
    speed: int
    posterize: int
    fps: float | None
    plays: int | None
    palette: Path | None
    shared_palette: bool
    save_palette: Path | None
    compare: bool
    skip_if_larger: bool
    strip: bool
    transbug: bool
    force: bool
    as_json: bool
    verbose: bool | None
    bit_depth: int | None
    backend: str


class _Input(NamedTuple):
    picture: Picture
    n_bytes: int
    original: bytes = b""
    """The file, if it may have to go to standard output."""


class Batch:
    def __init__(self, jobs: list[Job], options: Options) -> None:
        self._jobs, self._options = jobs, options
        self._report = Report(options.as_json, options.verbose)
        self._is_quiet = options.verbose is False
        self._piped_in: dict[Path | None, bytes] = {}
        """What can be read only once."""
        self._lock = threading.Lock()
        self._colors: dict[int, tuple[list[dict[str, Any]], int]] = {}
        """For --save-palette: each written job's colours and number of pixels."""
        self._palette: np.ndarray | None = None
        self._fit: dict[str, Any] = {
            "n_colors": options.colors,
            "space": options.space,
            "quality": options.quality[1],
            "speed": options.speed,
            "posterize": options.posterize,
            "backend": options.backend,
        }
        self._settings = Settings(
            dither=options.dither, dither_method=options.dither_method, **self._fit
        )

    def run(self) -> int:
        """Convert every file, and return the exit status."""
        options = self._options
        n_jobs = len(self._jobs)
        try:
            self._prepare()
            reads: list[Any] = [partial(self._read, job) for job in self._jobs]
            with ExitStack() as stack, quick_imports():
                if self._jobs[0].is_regular_file:  # Ctrl-C must not wait for a pipe
                    reads[0] = stack.enter_context(in_background(reads[0]))
                backend = self._warm_up()
            with progress("Quantizing", n_jobs, self._is_quiet) as advance:
                for_each(
                    backend,
                    lambda index: self._attempt(index, reads[index], advance),
                    range(n_jobs),
                    n_jobs * _CYCLES_A_FILE,
                )
            if options.save_palette and self._colors:
                self._save_palette(options.save_palette)
        except (ValueError, OSError, RuntimeError) as error:
            say(f"Error: {explain(error)}", err=True)
            return 1
        return self._report.close()

    def _prepare(self) -> None:
        """Find what is wrong with the whole run, and a palette that all files use."""
        options = self._options
        if any(job.is_piped for job in self._jobs) and sys.stdout.isatty():
            raise click.UsageError("Standard output is a terminal. Redirect it, or use -o FILE.")
        if options.save_palette:
            check_writable(options.save_palette, options.force)
        if options.palette:
            try:
                self._palette = read_palette(options.palette)
            except ValueError as error:
                raise ValueError(f"Cannot read the palette {options.palette}: {error}") from error
        elif options.shared_palette:
            try:
                shared = gpukmeans.shared_palette(self._readable_pictures(), **self._fit)
                self._palette = read_palette(shared)
            except ValueError:
                if not all(job.refusal for job in self._jobs):
                    raise

    def _warm_up(self) -> Backend:
        """Load the kernels, which takes as long as decoding a large file does."""
        from gpukmeans.color.quantizer import Quantizer

        noise = np.frombuffer(random.Random(0).randbytes(900), np.uint8).reshape(15, 20, 3)
        result = Quantizer(read_picture(noise), replace(self._settings, quality=100), None)
        with result.backend.activate():
            list(result.indices())
        return result.backend

    def _readable_pictures(self) -> Iterator[Picture]:
        with progress("Reading", len(self._jobs), self._is_quiet) as advance:
            for job in self._jobs:
                try:
                    picture = None if job.refusal else self._read(job).picture.in_srgb()
                except Exception as error:
                    picture, job.refusal = None, explain(error)
                if picture:
                    yield picture
                advance()

    def _read(self, job: Job) -> _Input:
        options = self._options
        if job.refusal:
            raise ValueError(job.refusal)
        if options.fps:
            picture = read_picture([*job.frames], options.bit_depth)
            n_bytes = sum(frame.stat().st_size for frame in job.frames)
            return _Input(picture.timed(1000 / options.fps, options.plays), n_bytes)
        if job.source and job.is_regular_file and job.target:
            return _Input(read_picture(job.source, options.bit_depth), job.source.stat().st_size)
        if job.source not in self._piped_in:
            data = job.source.read_bytes() if job.source else sys.stdin.buffer.read()
            self._piped_in[job.source] = data
        original = self._piped_in[job.source]
        return _Input(read_picture(original, options.bit_depth), len(original), original)

    def _attempt(self, index: int, read: Callable[[], _Input], advance: Callable[[], None]) -> None:
        try:
            facts = self._convert(index, read)
        except Exception as error:  # whatever one file does, the others go on
            exists = isinstance(error, FileExistsError)
            facts = {"status": "failed", "reason": explain(error), "exists": exists}
        with self._lock:
            self._report.add(self._jobs[index], facts)
            advance()

    def _convert(self, index: int, read: Callable[[], _Input]) -> dict[str, Any]:
        from gpukmeans.color.quantizer import Quantizer

        job, options = self._jobs[index], self._options
        for path in () if job.refusal else job.outputs:
            check_writable(path, options.force)
        picture, size, original = read()
        result = Quantizer(picture, self._settings, self._palette)
        is_animated_gif = picture.timing and original.startswith(b"GIF")
        with result.backend.activate():
            image = result.indexed()
            frames = iter(image.frames)
            first_frame = next(frames)
            image = image._replace(frames=chain([first_frame], frames))
            image = image.with_invisible_last() if options.transbug else image
            data = image.encode(job.format or ("gif" if is_animated_gif else "png"), options.strip)
        # pngquant's rule: the lower the quality, the more must be saved, up to half.
        most_bytes = int((size - 1) * max((result.quality / 100) ** 1.5, 0.5))
        facts = self._report.facts_of(result) | {"input_bytes": size, "output_bytes": len(data)}
        if result.quality < options.quality[0]:
            reason = f"Its quality, {result.quality}, is below {options.quality[0]}."
            facts |= {"status": "low-quality", "reason": reason}
        elif options.skip_if_larger and len(data) > most_bytes:
            reason = (
                f"The result has {len(data):,} bytes. At quality {result.quality}, it is worth "
                f"writing only up to {most_bytes:,} of the input's {size:,}."
            )
            facts |= {"status": "larger", "reason": reason}
        else:
            self._write(job.target, data)
            if job.comparison:
                from gpukmeans.color.compare import comparison_png

                self._write(job.comparison, comparison_png(result, first_frame))
            if options.save_palette:
                self._colors[index] = result.colors(), int(result.usage.counts.sum())
            return {"status": "written"} | facts
        if job.is_piped:
            self._write(None, original)  # as pngquant does: a pipeline still gets an image
        return facts

    def _write(self, path: Path | None, data: bytes) -> None:
        if path is None:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            return
        if not path.parent.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, overwrite=self._options.force) as file:
            file.write(data)

    def _save_palette(self, path: Path) -> None:
        """With shares of the pixels of all files."""
        files = [self._colors[index] for index in sorted(self._colors)]
        # A file with invisible pixels may have added an entry to a given palette.
        entries = [entry | {"share": 0.0} for entry in max((each for each, _ in files), key=len)]
        total = sum(n_pixels for _, n_pixels in files)
        for colors, n_pixels in files:
            for entry, color in zip(entries, colors, strict=False):
                entry["share"] += color["share"] * (n_pixels / total)
        self._write(path, palettes.encode(entries, format_of(path, PALETTE_FORMATS)))
