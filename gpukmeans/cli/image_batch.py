"""Running `gpukmeans quantize` over its files, side by side."""

import json
import math
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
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
from gpukmeans.cli.terminal import explain, progress, quick_imports, say
from gpukmeans.color.formats import PALETTE_FORMATS, format_of, palettes
from gpukmeans.color.given import read_palette
from gpukmeans.color.picture import Picture
from gpukmeans.color.reading import read_picture
from gpukmeans.color.result import Quantized
from gpukmeans.files import atomic_write, check_writable

_EXIT_CODES = {"failed": 1, "low-quality": 99, "larger": 98}
"""The worst first. 98 and 99 are pngquant's."""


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
        self._standard_input = cache(lambda: sys.stdin.buffer.read())
        self._lock = threading.Lock()
        self._statuses: set[str] = set()
        self._n_grown = 0
        self._colors: dict[int, tuple[list[dict[str, Any]], int]] = {}
        """For --save-palette: each written job's colours and number of pixels."""
        self._read_ahead: dict[Path | None, Future[tuple[Picture, bytes | None]]] = {}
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
        if self._n_grown:
            files = "1 file" if self._n_grown == 1 else f"{self._n_grown:,} files"
            say(
                f"Warning: {files} grew, as JPEG photos usually do. Try fewer colours with -k, "
                "or --skip-if-larger.",
                err=True,
            )
        return next((code for status, code in _EXIT_CODES.items() if status in self._statuses), 0)

    def _prepare(self) -> None:
        """Find what is wrong with the whole run, and a palette that all files use."""
        options = self._options
        first = self._jobs[0]
        with ThreadPoolExecutor(1) as reader, quick_imports():
            # Decoding a large file takes as long as importing Numba, and needs no GIL.
            if first.is_regular_file and not first.refusal:
                self._read_ahead[first.source] = reader.submit(self._read_now, first)
            import_module("gpukmeans.color.quantize")
            self._on_gpu = select_backend(options.backend, np.empty((1, 1)), 0).name == "cuda"
        if (
            any(job.target is None and not job.refusal for job in self._jobs)
            and sys.stdout.isatty()
        ):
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
                    picture = None if job.refusal else self._read(job)[0].in_srgb()
                except Exception as error:
                    picture, job.refusal = None, explain(error)
                if picture:
                    yield picture
                advance()

    def _read(self, job: Job) -> tuple[Picture, bytes | None]:
        """The picture, and its file's bytes if they cannot be read again."""
        early = self._read_ahead.pop(job.source, None)
        return early.result() if early else self._read_now(job)

    def _read_now(self, job: Job) -> tuple[Picture, bytes | None]:
        if job.source is None:
            return read_picture(self._standard_input()), self._standard_input()
        if job.is_regular_file and job.target:
            return read_picture(job.source), None
        original = job.source.read_bytes()
        return read_picture(original), original

    def _attempt(self, index: int, advance: Callable[[], None]) -> None:
        job = self._jobs[index]
        output = str(job.target) if job.target else None if job.refusal else "-"
        report: dict[str, Any] = {"input": str(job.source or "-"), "output": output}
        try:
            report |= self._convert(index)
        except Exception as error:  # whatever one file does, the others go on
            report |= {"status": "failed", "reason": explain(error)}
        with self._lock:
            self._statuses.add(report["status"])
            self._show(report, beside_image=job.target is None and not job.refusal)
            advance()

    def _convert(self, index: int) -> dict[str, Any]:
        job, options = self._jobs[index], self._options
        if job.refusal:
            raise ValueError(job.refusal)
        for path in job.outputs:
            check_writable(path, options.force)
        picture, original = self._read(job)
        size = (
            job.source.stat().st_size if job.source and original is None else len(original or b"")
        )
        result = gpukmeans.quantize(
            picture,
            dither=options.dither,
            dither_method=options.dither_method,
            palette=self._palette,
            **self._fit,
        )
        data = result.to_bytes(job.format, strip=options.strip)
        report = _facts(result, options.as_json) | {"input_bytes": size, "output_bytes": len(data)}
        if result.quality < options.quality[0]:
            reason = f"Its quality, {result.quality}, is below {options.quality[0]}."
            report |= {"status": "low-quality", "reason": reason}
        elif options.skip_if_larger and len(data) >= size:
            reason = f"The result, {len(data):,} bytes, is no smaller than its {size:,}."
            report |= {"status": "larger", "reason": reason}
        else:
            self._write(job.target, data)
            if job.comparison:
                from gpukmeans.color.compare import comparison_png

                self._write(job.comparison, comparison_png(picture, result))
            if options.save_palette:
                self._colors[index] = result.colors(), result.indices.size
            return {"status": "written"} | report
        if job.target is None and original:
            self._write(None, original)  # as pngquant does: a pipeline still gets an image
        return report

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

    def _show(self, report: dict[str, Any], beside_image: bool) -> None:
        if self._options.as_json:
            say(json.dumps(report), err=beside_image)
        if report["status"] != "written":
            say(f"Skipped {report['input']}: {report['reason']}", err=True)
        elif not (self._options.as_json or self._options.quiet or beside_image):
            self._n_grown += report["output_bytes"] > report["input_bytes"]
            error = "exact" if report["psnr"] is None else f"{report['psnr']:.2f} dB"
            say(
                f"{report['input']} -> {report['output']}: {report['colors']} colours, {error}, "
                f"{report['input_bytes']:,} -> {report['output_bytes']:,} bytes"
            )


def _facts(result: Quantized, with_palette: bool) -> dict[str, Any]:
    *frames, height, width = result.indices.shape
    return {
        "width": width,
        "height": height,
        "frames": math.prod(frames),
        "colors": len(result.palette),
        "psnr": result.psnr if math.isfinite(result.psnr) else None,
        "mse": 255**2 / 10 ** (result.psnr / 10),
        "quality": result.quality,
        "backend": result.backend,
    } | ({"palette": result.colors()} if with_palette else {})
