"""What `cluster_table` returns, and the folder that it saves."""

import json
import math
import os
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gpukmeans import __version__
from gpukmeans.files import atomic_write
from gpukmeans.lazy import cached_property
from gpukmeans.tables import display
from gpukmeans.tables.columns import Decision
from gpukmeans.tables.folder import check_folder
from gpukmeans.tables.model import Labelled, TableModel
from gpukmeans.tables.options import FeatureOptions, FitOptions, ReadOptions
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.segments import Profile, Segment

if TYPE_CHECKING:
    from gpukmeans.selection import Choice


@dataclass(repr=False)
class Segmentation(Labelled):
    """A clustered table. Print it for the decisions, the sizes and the profiles."""

    model: TableModel
    features: Features
    profile: Profile
    parameters: dict[str, Any]
    """The keywords of `cluster_table` that repeat the run."""
    scores: dict[str, Any]
    backend: str
    fingerprint: dict[str, Any] | None
    """The input file's path, size and SHA-256."""
    choice: "Choice | None"
    """The evidence for k, if it was "auto"."""

    @property
    def segments(self) -> list[Segment]:
        return self.profile.segments

    @property
    def decisions(self) -> list[Decision]:
        return self.features.decisions

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`."""
        import numba

        libraries = {module.__name__: module.__version__ for module in (np, numba, pa)}
        summary = {
            "command": self._command(),
            "parameters": self.parameters,
            "versions": {"gpukmeans": __version__, "python": platform.python_version()} | libraries,
            "backend": self.backend,
            "input": self.fingerprint,
            "rows": len(self.table),
            "rows_clustered": len(self.features.X),
            "notes": self.notes,
            "columns": [
                {"name": it.name, "role": it.role, "reason": it.reason, "gaps": it.n_missing}
                for it in self.decisions
            ],
            "k": len(self.segments),
            "k_reason": self.choice.reason if self.choice else None,
            "scores": self.scores,
            "means": self.profile.means,
            "categories": self.profile.categories,
            "clusters": list(map(vars, self.segments)),
        }
        return plain(summary)

    def report(self) -> str:
        """One self-contained HTML page."""
        from gpukmeans.tables.report import render

        return render(self)

    def save(
        self, folder: str | os.PathLike[str], *, report: bool = False, overwrite: bool = False
    ) -> list[Path]:
        """Write the labelled rows, `model.npz` and, last of all, `summary.json`."""
        folder = Path(folder)
        check_folder(folder, self.table.path, report, overwrite)
        texts = {"report.html": self.report()} if report else {}
        # Only without indentation does json use its C encoder.
        indent = 2 if len(self.profile.means) * len(self.segments) < 5000 else None
        texts["summary.json"] = json.dumps(self.summary, indent=indent, ensure_ascii=False) + "\n"
        names = [f"labels{self.table.suffix}", "model.npz", *texts]

        # The rows are the write most likely to fail. If it does, the earlier run stays whole.
        self.write(folder / names[0], overwrite=overwrite)
        if overwrite:
            (folder / "summary.json").unlink(missing_ok=True)  # it marks a finished run
        self.model.save(folder / "model.npz", overwrite=overwrite)
        for name, text in texts.items():
            with atomic_write(folder / name, overwrite=overwrite) as file:
                file.write(text.encode(errors="backslashreplace"))
        return [folder / name for name in names]

    def lines(self) -> list[str]:
        return [
            *display.preparation(self.features, self.notes),
            *(["", *display.wrapped(self.choice.reason, hang="")] if self.choice else []),
            "",
            *display.clusters(self.profile, self.scores),
        ]

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _command(self) -> list[str] | None:
        if self.table.path is None:
            return None
        defaults = asdict(ReadOptions()) | asdict(FeatureOptions()) | asdict(FitOptions())
        words = ["gpukmeans", "cluster", str(self.table.path), "-k", str(self.parameters["k"])]
        for name, value in self.parameters.items():
            if name != "k" and value != defaults.get(name):
                values = value if isinstance(value, tuple) else [value]
                words += [f"--{name.replace('_', '-')}={item}" for item in values]
        return words


def plain(value: Any) -> Any:
    """As strict JSON takes it: without NaN or NumPy's numbers."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
