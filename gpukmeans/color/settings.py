"""The options of a quantization, checked."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from gpukmeans.color.spaces import SPACES

MOST_COLORS = 65536
DEFAULT_SPEED = 4


@dataclass(frozen=True)
class Settings:
    """`quantize` describes them."""

    n_colors: int = 256
    dither: float = 0.0
    dither_method: str = "floyd-steinberg"
    space: str = "rgb"
    quality: int = 100
    speed: int = DEFAULT_SPEED
    posterize: int = 0
    backend: Any = "auto"

    def __post_init__(self) -> None:
        check_number("n_colors", self.n_colors, 1, MOST_COLORS)
        check_number("dither", self.dither, 0, 1, Real)
        check_number("quality", self.quality, 0, 100)
        check_number("speed", self.speed, 1, 11)
        check_number("posterize", self.posterize, 0, 4)
        _check_choice("dither_method", self.dither_method, ("floyd-steinberg", "ordered"))
        _check_choice("space", self.space, SPACES)

    @property
    def effort(self) -> float:
        """1 at the default speed. It doubles with every three steps."""
        return 2 ** ((DEFAULT_SPEED - self.speed) / 3)


def check_number(name: str, value: Any, low: float, high: float, kind: type = Integral) -> None:
    if not (isinstance(value, kind) and low <= value <= high):  # type: ignore[operator]
        what = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} must be {what} from {low} to {high}, not {value!r}.")


def _check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
