"""What the file formats are written from."""

from typing import NamedTuple

import numpy as np

from gpukmeans.color.appearance import Appearance
from gpukmeans.color.picture import Timing


def without_idle_alpha(palette: np.ndarray) -> np.ndarray:
    """A (k, 4) palette, or its first three columns if every entry is opaque."""
    return palette[:, :3] if palette[:, 3].min() == 255 else palette


class Indexed(NamedTuple):
    """An indexed image on the host."""

    palette: np.ndarray
    """(k, 4) uint8"""
    frames: np.ndarray
    """(frames, height, width) indices."""
    appearance: Appearance
    timing: Timing | None

    def in_srgb(self) -> "Indexed":
        palette = self.appearance.to_srgb(self.palette)
        return self._replace(palette=palette, appearance=self.appearance.in_srgb())

    def check_fits(self, format_name: str, colors: int, side: int) -> None:
        if len(self.palette) > colors:
            raise ValueError(
                f"{format_name} holds at most {colors} palette colours, and this result has "
                f"{len(self.palette)}. Use fewer, or save it as WebP."
            )
        if max(self.frames.shape[1:]) > side:
            raise ValueError(f"{format_name} holds at most {side:,} pixels a side. Save it as PNG.")

    def changed_box(self, frame: int) -> tuple[slice, slice]:
        """The rows and columns, at least one of each, where a frame differs from the last."""
        height, width = self.frames.shape[1:]
        if frame == 0:
            return slice(0, height), slice(0, width)
        changed = self.frames[frame] != self.frames[frame - 1]
        if not changed.any():
            return slice(0, 1), slice(0, 1)
        rows, columns = (np.flatnonzero(changed.any(axis=axis)).tolist() for axis in (1, 0))
        return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)

    def ticks(self, milliseconds: int) -> list[int]:
        """Each frame's duration in whole ticks, rounded so that the animation does not drift."""
        assert self.timing
        ends = np.rint(np.cumsum(self.timing.durations) / milliseconds).astype(int)
        return np.diff(ends, prepend=0).tolist()
