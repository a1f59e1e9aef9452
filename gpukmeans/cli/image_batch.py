"""Running `gpukmeans quantize` over its files, side by side."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

import gpukmeans
from gpukmeans.backends.cpu.threads import share, thread_count
from gpukmeans.backends.select import select_backend
from gpukmeans.cli.image_jobs import Job
from gpukmeans.cli.image_reader import Reader
from gpukmeans.cli.image_report import Report
from gpukmeans.cli.terminal import explain, progress, quick_imports, say
from gpukmeans.color.formats import PALETTE_FORMATS, format_of, palettes
from gpukmeans.color.given import read_palette
from gpukmeans.color.picture import Picture
from gpukmeans.files import atomic_write, check_writable


@dataclass(frozen=True)
class Options:
    colors: int
    dither: float
    dither_method: str
    space: str
    quality: tuple[int, int]
    palette: Path | None
    shared_palette: bool
    save_palette: Path | None
    compare: bool
    skip_if_larger: bool
    strip: bool
    force: bool
    as_json: bool
    quiet: bool
    max_megapixels: int
    backend: str


class Batch:
    def __init__(self, jobs: list[Job], options: Options) -> None:
        self._jobs, self._options = jobs, options
        self._reader = Reader()
        self._report = Report(options.as_json, options.quiet)
        self._lock = threading.Lock()
        self._colors: dict[int, tuple[list[dict[str, Any]], int]] = {}
        """For --save-palette: each written job's colours and number of pixels."""
        self._on_gpu = False
        self._palette: np.ndarray | None = None
        self._fit: dict[str, Any] = {
            "n_colors": options.colors,
            "space": options.space,
            "quality": options.quality[1],
            "backend": options.backend,
        }

    def run(self) -> int:
        """Convert every file, and return the exit status."""
        options = self._options
        # Pillow warns at this many pixels, and refuses at twice as many.
        Image.MAX_IMAGE_PIXELS = options.max_megapixels * 500_000
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            self._prepare()
            n_jobs, workers = len(self._jobs), 1 if self._on_gpu else thread_count()
            with (
                progress("Quantizing", n_jobs, options.quiet) as advance,
                # With enough files to fill the cores, threads within one only get in the way.
                threadpool_limits(1) if n_jobs >= 4 * workers else nullcontext(),
            ):
                share(lambda _, job: self._attempt(job, advance), n_jobs, workers)
            if options.save_palette and self._colors:
                self._save_palette(options.save_palette)
        except (ValueError, OSError, RuntimeError) as error:
            say(f"Error: {explain(error)}", err=True)
            return 1
        return self._report.close()

    def _prepare(self) -> None:
        """Find what is wrong with the whole run, and a palette that all files use."""
        options = self._options
        with self._reader.ahead(self._jobs[0]), quick_imports():
            import_module("gpukmeans.color.quantize")
            self._on_gpu = select_backend(options.backend, np.empty((1, 1)), 0).name == "cuda"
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
                self._palette = gpukmeans.shared_palette(self._readable_pictures(), **self._fit)
            except ValueError:
                if not all(job.refusal for job in self._jobs):
                    raise

    def _readable_pictures(self) -> Iterator[Picture]:
        with progress("Reading", len(self._jobs), self._options.quiet) as advance:
            for job in self._jobs:
                try:
                    picture = None if job.refusal else self._reader.read(job).picture.in_srgb()
                except Exception as error:
                    picture, job.refusal = None, explain(error)
                if picture:
                    yield picture
                advance()

    def _attempt(self, index: int, advance: Callable[[], None]) -> None:
        try:
            facts = self._convert(index)
        except Exception as error:  # whatever one file does, the others go on
            facts = {"status": "failed", "reason": explain(error)}
        with self._lock:
            self._report.add(self._jobs[index], facts)
            advance()

    def _convert(self, index: int) -> dict[str, Any]:
        job, options = self._jobs[index], self._options
        if job.refusal:
            raise ValueError(job.refusal)
        for path in job.outputs:
            check_writable(path, options.force)
        picture, size, original = self._reader.read(job)
        result = gpukmeans.quantize(
            picture,
            dither=options.dither,
            dither_method=options.dither_method,
            palette=self._palette,
            **self._fit,
        )
        data = result.to_bytes(job.format, strip=options.strip)
        facts = self._report.facts_of(result) | {"input_bytes": size, "output_bytes": len(data)}
        if result.quality < options.quality[0]:
            reason = f"Its quality, {result.quality}, is below {options.quality[0]}."
            facts |= {"status": "low-quality", "reason": reason}
        elif options.skip_if_larger and len(data) >= size:
            reason = f"The result, {len(data):,} bytes, is no smaller than its {size:,}."
            facts |= {"status": "larger", "reason": reason}
        else:
            self._write(job.target, data)
            if job.comparison:
                from gpukmeans.color.compare import comparison_png

                self._write(job.comparison, comparison_png(picture, result))
            if options.save_palette:
                self._colors[index] = result.colors(), result.indices.size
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
