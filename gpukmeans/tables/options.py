"""What a user can ask for. Nothing heavy is imported here, so that `--help` stays fast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, TypeVar

SCALES = ("auto", "z-score", "min-max", "robust", "log", "rows", "none")
MISSING_POLICIES = ("median", "drop", "refuse")
GIGABYTE_LIMIT = 4.0
AUTO_KS = range(2, 11)

_Options = TypeVar("_Options", "ReadOptions", "FeatureOptions", "FitOptions")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. What is None is guessed."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    header_rows: int | None = None
    skip_footer: int | None = None
    sheet: str | None = None
    na_values: Sequence[str] = ()
    max_gigabytes: float = GIGABYTE_LIMIT

    def __post_init__(self) -> None:
        _listify(self, "na_values")
        check_choice("decimal", self.decimal or ".", (".", ","))
        mark = self.delimiter
        if mark is not None and not (len(mark) == 1 and mark.isascii() and mark not in '"\r\n'):
            raise ValueError(f"The delimiter must be one ASCII character, not {mark!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"There is no text encoding called {self.encoding!r}.") from None
        if not self.max_gigabytes > 0:
            raise ValueError("max_gigabytes must be positive.")
        for name in ("skip_rows", "header_rows", "skip_footer"):
            _check_count(name, getattr(self, name), 0)


@dataclass(frozen=True)
class FeatureOptions:
    """How columns become features."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    one_hot: Sequence[str] = ()
    weights: str | None = None
    scale: str = "auto"
    missing: str = "median"

    def __post_init__(self) -> None:
        _listify(self, "columns", "exclude", "one_hot")
        check_choice("scale", self.scale, SCALES)
        check_choice("missing", self.missing, MISSING_POLICIES)


@dataclass(frozen=True)
class FitOptions:
    """How hard to fit. What is None is left to the algorithm."""

    n_init: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    effort: str | None = None
    max_samples: int | None = None

    def __post_init__(self) -> None:
        _check_count("n_init", self.n_init, 1)
        _check_count("max_iter", self.max_iter, 1)
        _check_count("max_samples", self.max_samples, 1)
        if not 0 <= (self.tol or 0) < math.inf:
            raise ValueError(f"tol must be a finite number from 0, not {self.tol}.")

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def take(kind: type[_Options], options: dict[str, Any]) -> _Options:
    """Move the keywords that belong to `kind` out of `options`."""
    return kind(**{f.name: options.pop(f.name) for f in fields(kind) if f.name in options})


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _check_count(name: str, value: Any, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}.")


def _listify(options: object, *names: str) -> None:
    for name in names:
        value = getattr(options, name)
        items = [value] if isinstance(value, str) else () if value is None else value
        object.__setattr__(options, name, tuple(map(str, items)))
