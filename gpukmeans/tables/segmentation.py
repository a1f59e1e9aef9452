"""What `cluster_table` returns, and the folder that it saves."""

import io
import json
import os
import platform
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gpukmeans import __version__
from gpukmeans.model_file import dump_model
from gpukmeans.sources.storage import Local
from gpukmeans.tables import display
from gpukmeans.tables.columns import Decision
from gpukmeans.tables.folder import MODEL, REPORT, SUMMARY, Folder
from gpukmeans.tables.model import Labelled, TableModel, saved_model, write_labelled
from gpukmeans.tables.options import FeatureOptions, FitOptions, ReadOptions
from gpukmeans.tables.preprocessor import Features
from gpukmeans.tables.segments import Profile, Segment

if TYPE_CHECKING:
    from gpukmeans.selection import Choice


@dataclass(repr=False)
class Segmentation(Labelled):
    """A clustered table. Print it for the decisions, the sizes and the profiles.

    Attributes
    ----------
    labels, distances : ndarray of shape (n_rows,)
        As in `Labelled`.
    model : TableModel
    segments : list of Segment
    decisions : list of Decision
        What was done with each column, and why.
    summary : dict
        The contents of `summary.json`.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from gpukmeans import cluster_table
    >>> result = cluster_table(pa.table({"spend": [10, 12, 90, 95]}), 2)
    >>> [path.name for path in result.save("segments")]
    ['labels.parquet', 'model.npz', 'summary.json']
    """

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
    n_rows: int
    """Of the input. If that was streamed, `table` and `labels` are those of a sample."""
    shards: list[dict[str, Any]]
    job: dict[str, Any] | None = None
    """What a streamed job knows itself again by."""
    files: dict[str, int] = field(default_factory=dict)
    """The size of each file that was saved."""

    @property
    def segments(self) -> list[Segment]:
        """Each cluster's name, size and description."""
        return self.profile.segments

    @property
    def decisions(self) -> list[Decision]:
        """What was done with each column, and why."""
        return self.features.decisions

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`."""
        return plain(self._summary())

    def _summary(self) -> dict[str, Any]:
        return {
            "command": self._command(),
            "parameters": self.parameters,
            "versions": _versions(),
            "backend": self.backend,
            "input": self.fingerprint,
            "shards": self.shards,
            "job": self.job,
            "files": self.files,
            "rows": self.n_rows,
            "rows_clustered": sum(segment.rows for segment in self.segments),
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

    def report(self) -> str:
        """One self-contained HTML page.

        Returns
        -------
        str
        """
        from gpukmeans.tables.report import render

        centres = self.model.model.centres
        return render(self, self.features, centres, self.profile, self.choice, self.summary)

    def save(
        self, folder: str | os.PathLike[str], *, report: bool = False, overwrite: bool = False
    ) -> list[Path]:
        """Write the labelled rows, `model.npz` and, last of all, `summary.json`.

        Parameters
        ----------
        folder : path
        report : bool, default=False
            Whether to write `report.html` too.
        overwrite : bool, default=False
            Whether to replace the files of an earlier run. The input is never replaced.

        Returns
        -------
        list of Path
            The files.
        """
        save_table(self, output := Folder(Local(Path(folder)), overwrite, report))
        return [Path(folder, name) for name in output.written]

    def lines(self) -> list[str]:
        """What the command prints.

        Returns
        -------
        list of str
        """
        return [
            *display.preparation(self.features, self.notes, self.n_rows),
            *(["", *display.wrapped(self.choice.reason, hang="")] if self.choice else []),
            "",
            *display.clusters(self.profile, self.scores),
        ]

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _command(self) -> list[str] | None:
        if self.fingerprint is None:
            return None
        defaults = asdict(ReadOptions()) | asdict(FeatureOptions()) | asdict(FitOptions())
        words = [
            "gpukmeans",
            "cluster",
            self.fingerprint["path"],
            "-k",
            str(self.parameters["k"] or "auto"),
        ]
        for name, value in self.parameters.items():
            if name != "k" and value != defaults.get(name):
                values = value if isinstance(value, tuple) else [value]
                words += [f"--{name.replace('_', '-')}={item}" for item in values]
        return words


def save_table(result: Segmentation, folder: Folder) -> None:
    rows, path = f"labels{result.table.suffix}", result.table.path
    names = [SUMMARY, MODEL, *[REPORT] * folder.has_report]
    folder.check_not_inputs(names, [Local(path)] if path else [])
    folder.check_free(names)
    # The rows are the write most likely to fail. If it does, the earlier run stays whole.
    write_labelled(result, folder / rows, folder.overwrite)
    if folder.overwrite:
        (folder / SUMMARY).remove()
    save_rest(result, folder, [rows])


def save_rest(result: Segmentation, folder: Folder, rows: list[str]) -> None:
    """After the files of labelled `rows`. The summary lists all files, and marks success."""
    dump_model(model := io.BytesIO(), saved_model(result.model))
    contents = {MODEL: model.getvalue()}
    if folder.has_report:
        contents[REPORT] = result.report().encode(errors="backslashreplace")
    result.files = folder.sizes(rows) | {name: len(it) for name, it in contents.items()}
    # Only without indentation does json use its C encoder.
    indent = 2 if len(result.profile.means) * len(result.segments) < 5000 else None
    dump = partial(json.dumps, indent=indent, ensure_ascii=False, allow_nan=False)
    try:
        text = dump(result._summary()) + "\n"
    except (ValueError, TypeError):  # making it plain takes twice as long as writing it
        text = dump(result.summary) + "\n"
    folder.finish(rows, contents | {SUMMARY: text.encode(errors="backslashreplace")})


@cache
def _versions() -> dict[str, str]:
    own = {"gpukmeans": __version__, "python": platform.python_version()}
    # Numba's is found without importing it.
    return own | {"numpy": np.__version__, "pyarrow": pa.__version__, "numba": version("numba")}


def plain(value: Any) -> Any:
    """As strict JSON takes it: without NaN or NumPy's numbers."""
    text = json.dumps(value, default=lambda number: number.item())
    return json.loads(text, parse_constant=lambda _: None)
