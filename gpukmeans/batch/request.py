"""What `cluster` was asked to do, and how that turns into the settings of a fit."""

import io
import os
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from gpukmeans.algorithms.fit import EFFORTS, Settings, fit
from gpukmeans.algorithms.model import Model
from gpukmeans.algorithms.variants import NEAREST_VARIANTS, VARIANTS
from gpukmeans.batch.plan import Plan
from gpukmeans.model_file import parse_model
from gpukmeans.sources.storage import Location, locate, redacted
from gpukmeans.tables.choosing import choose_features_k, fit_without_outliers
from gpukmeans.tables.folder import MODEL
from gpukmeans.tables.model import TableModel
from gpukmeans.tables.options import (
    AUTO_KS,
    FeatureOptions,
    FitOptions,
    ReadOptions,
    check_choice,
    take,
)
from gpukmeans.tables.preprocessor import Preprocessor
from gpukmeans.tables.sampling import FEWEST_ROWS
from gpukmeans.tables.wording import counted, listing

if TYPE_CHECKING:
    from gpukmeans.selection import Choice

_WITHOUT_INIT = ("bisecting", "kernel")


class Start(NamedTuple):
    k: int
    options: dict[str, Any]
    """The keywords of `fit_variant`."""
    settings: Settings
    """The same, for a fit on the objective's view of the rows."""
    choice: "Choice | None"
    checksum: str | None
    """Of the first centres, if they were given."""


class Fit(NamedTuple):
    model: Model
    n_iter: int
    converged: bool
    backend: str
    choice: "Choice | None"


@dataclass(frozen=True)
class Request:
    k: int | str | None
    algorithm: str
    init: str | os.PathLike[str] | None
    seed: int
    backend: str
    fitting: FitOptions
    features: FeatureOptions
    reading: ReadOptions

    @classmethod
    def of(
        cls,
        k: int | str | None,
        algorithm: str = "kmeans",
        init: str | os.PathLike[str] | None = None,
        seed: int = 0,
        backend: str = "auto",
        **options: Any,
    ) -> "Request":
        check_choice("algorithm", algorithm, NEAREST_VARIANTS)
        is_count = isinstance(k, Integral) and int(k) >= 1
        if not (is_count or k == "auto" or (k is None and init)):
            raise ValueError(f"k must be a whole number from 1, or 'auto', not {k!r}.")
        check_choice("effort", options.get("effort") or EFFORTS[0], EFFORTS)
        options["effort"] = None if options.get("effort") == EFFORTS[0] else options.get("effort")
        if (options["effort"] or options.get("max_samples")) and VARIANTS[algorithm].fit is not fit:
            raise ValueError(f"The {algorithm} algorithm takes neither --effort nor --max-samples.")
        if init and algorithm in _WITHOUT_INIT:
            raise ValueError(f"The {algorithm} algorithm cannot start from a model.")
        groups = (
            take(FitOptions, options),
            take(FeatureOptions, options),
            take(ReadOptions, options),
        )
        if options:
            raise TypeError(f"Unknown option {next(iter(options))!r}.")
        return cls(k, algorithm, init, seed, backend, *groups)

    def parameters(self) -> dict[str, Any]:
        """The keywords that repeat the run."""
        init = self.init and redacted(os.fspath(self.init))
        first = {"k": self.k, "algorithm": self.algorithm, "init": init, **vars(self.fitting)}
        options = vars(self.features) | vars(self.reading)
        return first | {"seed": self.seed} | options | {"backend": self.backend}

    def job(self) -> dict[str, Any]:
        """What decides the centres, besides the rows. What version 0.1 lacked defaults to None."""
        defaults = {name: getattr(Settings, name) for name in ("n_init", "max_iter", "tol")}
        job = vars(self.fitting) | defaults | self.fitting.given | {"seed": self.seed}
        job["algorithm"] = None if self.algorithm == "kmeans" else self.algorithm
        return ({"k": int(self.k)} if isinstance(self.k, Integral) else {}) | job

    def start(self, plan: Plan) -> Start:
        choice, centres, sample = None, None, plan.sample
        if self.init:
            centres = _given_centres(self.init, sample.preprocessor)
            if (k := len(centres)) != self.k and self.k not in ("auto", None):
                raise ValueError(f"{model_place(self.init)} has {k} clusters, not {self.k}.")
        elif self.k == "auto":
            few = plan.sample_of(FEWEST_ROWS)
            choice = choose_features_k(few, AUTO_KS, self.seed, self.backend)
            k = choice.best_split
        else:
            k = int(self.k or 0)
        if (n_rows := plan.n_rows - sample.missing.left_out) < k:
            raise sample.table.error(f"{counted(n_rows, 'row')} cannot make {k:,} clusters.")

        variant = VARIANTS[self.algorithm]
        options: dict[str, Any] = {**self.fitting.given, "seed": self.seed}
        in_view, checksum = dict[str, Any](), None
        if choice and self.algorithm not in _WITHOUT_INIT:
            # From these centres, an outlier that the sample missed joins a cluster too.
            found, left_out = fit_without_outliers(few, self.algorithm, k, self.backend, **options)
            centres = found if left_out or len(few.X) < n_rows else None
            if left_out:
                options["max_iter"] = 0
                note = f"The centres were fitted without {counted(left_out, 'outlier')}."
                choice = replace(choice, reason=f"{choice.reason} {note}")
        if centres is not None:
            options |= {"init": centres.copy, "refine": False}
            in_view = {"init": variant.objective.to_view(centres).copy}
            checksum = f"{zlib_ng.crc32(centres.tobytes()):08x}"
        settings = variant.settings(k, objective=variant.objective, **options | in_view)
        return Start(k, options, settings, choice, checksum)


def model_place(name: str | os.PathLike[str]) -> Location:
    """A model file, given itself or the folder that holds it."""
    place = locate(name)
    return place if place.name.endswith(".npz") or place.is_file() else place / MODEL


def load_model(place: Location) -> TableModel:
    return TableModel.from_saved(parse_model(io.BytesIO(place.read_all()), place), place)


def _given_centres(name: str | os.PathLike[str], preprocessor: Preprocessor) -> np.ndarray:
    """The model's centres in the scaled units of these rows, which may not be its own."""
    model, ours = load_model(place := model_place(name)), preprocessor.features
    theirs = model.features
    if len(ours) == len(theirs) and "array[0]" in (ours[0], theirs[0]):
        theirs = ours
    if {*ours} != {*theirs}:
        raise ValueError(
            f"{place} has other features: they differ in {listing(sorted({*ours} ^ {*theirs}))}. "
            "Choose the same with --columns, --exclude and --one-hot."
        )
    if model.preprocessor.scales_rows != preprocessor.scales_rows:
        raise ValueError(f"Either both {place} and this run use --scale rows, or neither does.")
    places = {feature: at for at, feature in enumerate(theirs)}
    centres = model.cluster_centers_[:, [places[feature] for feature in ours]]
    return np.ascontiguousarray(preprocessor.scaler.apply(centres))
