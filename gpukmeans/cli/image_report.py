"""What `gpukmeans quantize` says about each file, and about the whole run."""

import json
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpukmeans.cli.image_jobs import Job
from gpukmeans.cli.terminal import say

if TYPE_CHECKING:
    from gpukmeans.color.quantizer import Quantizer

_EXIT_CODES = {"failed": 1, "exists": 15, "low-quality": 99, "larger": 98}
"""The worst first. 15, 98 and 99 are pngquant's."""


class Report:
    def __init__(self, as_json: bool, verbose: bool | None) -> None:
        self._as_json, self._verbose = as_json, verbose
        self._statuses: set[str] = set()
        self._n_grown = 0

    def facts_of(self, result: "Quantizer") -> dict[str, Any]:
        frames, height, width, _ = result.picture.shape
        facts: dict[str, Any] = {
            "width": width,
            "height": height,
            "frames": frames,
            "colors": len(result.palette),
            "psnr": result.psnr if math.isfinite(result.psnr) else None,
            "mse": 255**2 / 10 ** (result.psnr / 10),
            "quality": result.quality,
            "backend": result.backend.name,
            "palette": None,
        }
        if self._as_json:
            with suppress(ValueError):  # HDR has no sRGB colours
                facts["palette"] = result.colors()
        return facts

    def add(self, job: Job, facts: dict[str, Any]) -> None:
        source = str(job.source or "-")
        output = "-" if job.is_piped else job.target and str(job.target)
        self._statuses.add("exists" if facts.pop("exists", False) else facts["status"])
        if self._as_json:
            say(json.dumps({"input": source, "output": output} | facts), err=job.is_piped)
        if facts["status"] != "written":
            say(f"Skipped {source}: {facts['reason']}", err=True)
        elif not self._as_json and (not job.is_piped if self._verbose is None else self._verbose):
            before, after = facts["input_bytes"], facts["output_bytes"]
            self._n_grown += after > before
            error = "exact" if facts["psnr"] is None else f"{facts['psnr']:.2f} dB"
            say(
                f"{source} -> {output}: {facts['colors']} colours, {error}, "
                f"{before:,} -> {after:,} bytes",
                err=job.is_piped,
            )

    def close(self) -> int:
        """Say what concerns all files, and return the exit status."""
        if self._n_grown:
            files = "1 file" if self._n_grown == 1 else f"{self._n_grown:,} files"
            say(
                f"Warning: {files} grew. Try fewer colours with -k, or --skip-if-larger.",
                err=True,
            )
        return next((code for status, code in _EXIT_CODES.items() if status in self._statuses), 0)
