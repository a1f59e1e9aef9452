"""Colours as points, between which squared distance is the error to minimise.

Ottosson, "A perceptual color space for image processing", 2020, defines Oklab.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.arrays import Array, namespace

Columns = Sequence[Array]
"""Three float32 coordinates, an array each: NumPy is slow along a short last axis."""

_RGB_TO_CONES = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
_CONES_TO_LAB = 255 * np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)
_RGB_TO_YCC = np.array([[15, 36, 4], [-14, -14, 28], [24, -24, 0]]) / 32
"""Luma, blue against yellow, and red against green, each on about the scale of RGB."""
_GREEN_MAGENTA = np.outer([1, -2, 1], [1, -2, 1]) / 6


class Space(NamedTuple):
    """With alpha, the error is the mean of those over a black and over a white background.

    That is a squared distance between the points (opacity * (colour - grey), opacity * |grey|),
    where grey lies halfway from black to white. Hidden colour has no effect on such a point.
    """

    forward: Callable[[Columns], Columns]
    """RGB levels to coordinates, with black at 0."""
    backward: Callable[[np.ndarray], np.ndarray]
    """(n, 3) coordinates to RGB levels, unrounded."""
    grey: tuple[float, float, float]
    emphasis: np.ndarray = np.eye(3)
    """A slight stretch towards perceived differences, for choosing among similar palettes."""
    crowding: float = 1.125
    """The power of a cell's count in that choice. Above 1 it favours large smooth areas, where
    errors show as bands. Dithering hides those, and then rarer colours need the entries more."""

    def columns(self, colors: Array, with_alpha: bool) -> list[Array]:
        """Three or four float32 coordinates for (n, 4) levels, on their device."""
        xp = namespace(colors)
        columns = self.forward([xp.astype(colors[:, axis], xp.float32) for axis in range(3)])
        if not with_alpha:
            return list(columns)
        opacity = xp.astype(colors[:, 3], xp.float32) / 255
        faded = [(column - grey) * opacity for column, grey in zip(columns, self.grey, strict=True)]
        return [*faded, opacity * float(np.linalg.norm(self.grey))]

    def points(self, colors: Array) -> Array:
        """(n, 4) float32 points, with alpha."""
        return namespace(colors).stack(self.columns(colors, True), axis=1)

    def colors(self, points: np.ndarray) -> np.ndarray:
        """The (n, 4) uint8 colours at `points`, rounded."""
        alpha = np.rint(np.clip(points[:, 3:] / np.linalg.norm(self.grey), 0, 1) * 255)
        coordinates = np.where(alpha, points[:, :3] * 255 / np.maximum(alpha, 1) + self.grey, 0)
        levels = np.rint(np.clip(self.backward(coordinates), 0, 255))
        return np.hstack([levels, alpha]).astype(np.uint8)


def to_light(levels: Array) -> Array:
    """sRGB levels as linear light from 0 to 1."""
    xp, levels = namespace(levels), levels / 255
    return xp.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


def from_light(light: np.ndarray) -> np.ndarray:
    return np.interp(light, to_light(np.arange(256.0)), np.arange(256))


def _times(matrix: np.ndarray, columns: Columns) -> list[Any]:
    """Without a matrix product, which each library would round in its own way."""
    return [columns[0] * a + columns[1] * b + columns[2] * c for a, b, c in matrix.tolist()]


def _to_oklab(levels: Columns) -> Columns:
    xp = namespace(levels[0])
    cones = _times(_RGB_TO_CONES, [to_light(xp.astype(each, xp.float64)) for each in levels])
    lab = _times(_CONES_TO_LAB, [cone ** (1 / 3) for cone in cones])
    # Rounding hides the last bits of the powers, in which libraries differ.
    return [xp.astype(xp.round(column * 256) / 256, xp.float32) for column in lab]


def _from_oklab(lab: np.ndarray) -> np.ndarray:
    cones = np.linalg.solve(_CONES_TO_LAB, lab.T) ** 3
    return from_light(np.linalg.solve(_RGB_TO_CONES, cones).T)


SPACES = {
    "rgb": Space(list, np.asarray, (127.5,) * 3, emphasis=np.eye(3) + 0.2 * _GREEN_MAGENTA),
    "ycc": Space(
        partial(_times, _RGB_TO_YCC),
        np.linalg.inv(_RGB_TO_YCC).T.__rmatmul__,
        (127.5 * 55 / 32, 0, 0),
        crowding=0.75,
    ),
    "oklab": Space(_to_oklab, _from_oklab, (127.5, 0, 0)),
}
