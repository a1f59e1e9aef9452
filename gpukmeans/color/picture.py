"""An image of any origin as 8-bit RGB or RGBA pixels."""

import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array, slabs, to_host
from gpukmeans.color.appearance import Appearance
from gpukmeans.color.settings import check_number

DEFAULT_FRAME_MS = 100.0
_STACK_PIXELS = 1 << 21


class Timing(NamedTuple):
    """How an animation plays.

    Attributes
    ----------
    durations : tuple of float
        Milliseconds for each frame.
    plays : int
        How often the animation runs; 0 is for ever.
    """

    durations: tuple[float, ...]
    plays: int


@dataclass(frozen=True)
class Picture:
    stacks: Iterable[Array]
    """Consecutive (frames, height, width, 3 or 4) uint8 arrays. It can be gone through again."""
    shape: tuple[int, ...]
    """Of all stacks together."""
    appearance: Appearance = field(default_factory=Appearance)
    timing: Timing | None = None
    """None for a still image."""

    @classmethod
    def of_frames(cls, frames: Iterable[Array], appearance: Appearance) -> "Picture":
        """An animation, whose frames wait in a temporary file if they are many."""
        spool = _Spool(frames)
        return cls(spool, spool.shape, appearance, Timing((DEFAULT_FRAME_MS,) * spool.shape[0], 0))

    @property
    def first_stack(self) -> Array:
        return next(iter(self.stacks))

    def in_srgb(self) -> "Picture":
        appearance = self.appearance.in_srgb()
        if appearance == self.appearance:
            return self
        frames = (self.appearance.to_srgb(frame) for stack in self.stacks for frame in stack)
        stacks = _Spool(frames) if self.timing else [next(frames)[None]]
        return replace(self, stacks=stacks, appearance=appearance)

    def timed(self, durations: float | Sequence[float] | None, plays: int | None) -> "Picture":
        """With other durations or plays, where they are given."""
        if durations is None and plays is None:
            return self
        if not self.timing:
            raise ValueError("A still image has no durations or plays. Give a list of frames.")
        n_frames, times = self.shape[0], self.timing.durations if durations is None else durations
        listed = np.ravel(times).tolist() * (1 if np.ndim(times) else n_frames)
        if len(listed) != n_frames:
            raise ValueError(f"There are {n_frames:,} frames, but {len(listed):,} durations.")
        for duration in listed:
            check_number("A duration in milliseconds", duration, 1, 65_535_000, Real)
        check_number("plays", plays := self.timing.plays if plays is None else plays, 0, 2**31 - 1)
        return replace(self, timing=Timing(tuple(map(float, listed)), plays))


class _Spool:
    """Frames of one size, as stacks. If any frame has alpha, all get it."""

    def __init__(self, frames: Iterable[Array]) -> None:
        self._file = SpooledTemporaryFile(16 * _STACK_PIXELS)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._shapes: list[tuple[int, ...]] = []
        for frame in frames:
            self._shapes.append(tuple(frame.shape))
            (height, width, _), first = frame.shape, self._shapes[0]
            if (height, width) != first[:2]:
                raise ValueError(
                    f"The frames or pages differ in size: number {len(self._shapes)} is {width} x "
                    f"{height} pixels, and the first is {first[1]} x {first[0]}."
                )
            self._file.write(np.ascontiguousarray(to_host(frame)).data)
        if not self._shapes:
            raise ValueError("An animation needs at least one frame.")
        height, width, channels = max(self._shapes)
        self.shape = len(self._shapes), height, width, channels

    def __iter__(self) -> Iterator[np.ndarray]:
        place = 0
        for some in slabs(self.shape[0], _STACK_PIXELS // math.prod(self.shape[1:3])):
            stack = np.full((some.stop - some.start, *self.shape[1:]), 255, np.uint8)
            self._file.seek(place)
            for frame, shape in zip(stack, self._shapes[some], strict=True):
                stored = np.frombuffer(self._file.read(math.prod(shape)), np.uint8)
                frame[..., : shape[2]] = stored.reshape(shape)
            place = self._file.tell()
            yield stack
