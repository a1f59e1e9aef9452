"""What `gpukmeans quantize` says about each file, and about the whole run."""

import json
import math
from typing import Any

from gpukmeans.cli.image_jobs import Job
from gpukmeans.cli.terminal import say
from gpukmeans.color.result import Quantized

_EXIT_CODES = {"failed": 1, "low-quality": 99, "larger": 98}
"""The worst first. 98 and 99 are pngquant's."""


class Report:
    def __init__(self, as_json: bool, quiet: bool) -> None:
        self._as_json, self._quiet = as_json, quiet
        self._statuses: set[str] = set()
        self._n_grown = 0

    def facts_of(self, result: Quantized) -> dict[str, Any]:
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
        } | ({"palette": result.colors()} if self._as_json else {})

    def add(self, job: Job, facts: dict[str, Any]) -> None:
        source = str(job.source or "-")
        output = "-" if job.is_piped else job.target and str(job.target)
        self._statuses.add(facts["status"])
        if self._as_json:
            say(json.dumps({"input": source, "output": output} | facts), err=job.is_piped)
        if facts["status"] != "written":
            say(f"Skipped {source}: {facts['reason']}", err=True)
        elif not (self._as_json or self._quiet or job.is_piped):
            before, after = facts["input_bytes"], facts["output_bytes"]
            self._n_grown += after > before
            error = "exact" if facts["psnr"] is None else f"{facts['psnr']:.2f} dB"
            say(
                f"{source} -> {output}: {facts['colors']} colours, {error}, "
                f"{before:,} -> {after:,} bytes"
            )

    def close(self) -> int:
        """Say what concerns all files, and return the exit status."""
        if self._n_grown:
            files = "1 file" if self._n_grown == 1 else f"{self._n_grown:,} files"
            say(
                f"Warning: {files} grew, as JPEG photos usually do. Try fewer colours with -k, "
                "or --skip-if-larger.",
                err=True,
            )
        return next((code for status, code in _EXIT_CODES.items() if status in self._statuses), 0)
