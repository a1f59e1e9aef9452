"""What the file formats are written from."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import NamedTuple

import numpy as np

from gpukmeans.color.appearance import Appearance
from gpukmeans.color.picture import Timing


def without_idle_alpha(palette: np.ndarray) -> np.ndarray:
    """A (k, 4) palette, or its first three columns if every entry is opaque."""
    return palette[:, :3] if palette[:, 3].min() == 255 else palette


def changed_box(changed: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns, at least one of each, that hold a frame's changed pixels."""
    if not changed.any():
        return slice(0, 1), slice(0, 1)
    rows, columns = (np.flatnonzero(changed.any(axis=axis)).tolist() for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


class Indexed(NamedTuple):
    """An indexed image on the host."""

    palette: np.ndarray
    """(k, 4) uint8"""
    frames: Iterable[np.ndarray]
    """Indices, to be gone through once."""
    size: tuple[int, ...]
    """Height and width."""
    appearance: Appearance
    timing: Timing | None
    speed: int

    def in_srgb(self) -> "Indexed":
        palette = self.appearance.to_srgb(self.palette)
        return self._replace(palette=palette, appearance=self.appearance.in_srgb())

    def with_invisible_last(self) -> "Indexed":
        order = np.argsort(self.palette[:, 3] == 0, kind="stable")
        places = np.argsort(order).astype(np.uint8)
        return self._replace(palette=self.palette[order], frames=map(places.take, self.frames))

    def encode(self, format: str, strip: bool) -> bytes:
        """Each of the formats' modules has an `encode(image: Indexed) -> bytes`."""
        image = self.in_srgb()._replace(appearance=Appearance()) if strip else self
        return import_module(f"gpukmeans.color.formats.{format}").encode(image)

    def check_fits(self, format_name: str, colors: int, side: int) -> None:
        if len(self.palette) > colors:
            raise ValueError(
                f"{format_name} holds at most {colors} palette colours, and this result has "
                f"{len(self.palette)}. Use fewer, or save it as WebP."
            )
        if max(self.size) > side:
            raise ValueError(f"{format_name} holds at most {side:,} pixels a side. Save it as PNG.")

    def ticks(self, milliseconds: int) -> list[int]:
        """Each frame's duration in whole ticks, rounded so that the animation does not drift.

        Browsers stretch a frame of up to 10 ms to 100. Such a frame gets 0 ticks, to be left out,
        and its time goes to the next. The last frame is always shown.
        """
        if not self.timing:
            return [1]
        fewest, ticks, now = 10 // milliseconds + 1, [], 0
        ends = np.rint(np.cumsum(self.timing.durations) / milliseconds).astype(int).tolist()
        for end in ends[:-1]:
            ticks.append(end - now if now + fewest <= end <= ends[-1] - fewest else 0)
            now += ticks[-1]
        return [*ticks, max(ends[-1] - now, fewest)]

    def shown(self, ticks: list[int]) -> Iterator[np.ndarray]:
        return (frame for frame, count in zip(self.frames, ticks, strict=True) if count)
