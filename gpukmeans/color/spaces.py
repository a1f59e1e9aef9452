"""Colours as points, between which squared distance is the error to minimise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The matrices that define Oklab (Björn Ottosson, 2020).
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
_GREEN_MAGENTA = np.outer([1, -2, 1], [1, -2, 1]) / 6
_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4)


class Space(NamedTuple):
    """With alpha, the error is the mean of those over a black and over a white background.

    That is a squared distance between the points (opacity * (colour - grey), opacity * |grey|),
    where grey lies halfway from black to white. Hidden colour has no effect on such a point.
    """

    forward: Callable[[np.ndarray], np.ndarray]
    """(n, 3) uint8 to coordinates, with black at 0."""
    backward: Callable[[np.ndarray], np.ndarray]
    """Coordinates to RGB on a scale of 255, unrounded."""
    grey: np.ndarray
    emphasis: np.ndarray
    """A slight stretch towards perceived differences, for choosing among similar palettes."""

    def points(self, colors: np.ndarray, with_alpha: bool) -> np.ndarray:
        """(n, 3) or (n, 4) float32 points for (n, 4) uint8 colours."""
        coordinates = self.forward(colors[:, :3])
        points = np.empty((len(colors), 3 + with_alpha), np.float32)
        opacity = colors[:, 3] / 255 if with_alpha else None
        for axis, column in enumerate(coordinates.T):  # NumPy is slow along a short last axis
            points[:, axis] = column if opacity is None else (column - self.grey[axis]) * opacity
        if opacity is not None:
            points[:, 3] = opacity * np.linalg.norm(self.grey)
        return points

    def colors(self, points: np.ndarray) -> np.ndarray:
        """The (n, 4) uint8 colours at `points`, rounded."""
        colors = np.full((len(points), 4), 255, np.uint8)
        if points.shape[1] == 4:
            alpha = np.rint(np.clip(points[:, 3:] / np.linalg.norm(self.grey), 0, 1) * 255)
            colors[:, 3:] = alpha
            points = np.where(alpha, points[:, :3] * 255 / np.maximum(alpha, 1) + self.grey, 0)
        colors[:, :3] = np.rint(np.clip(self.backward(points), 0, 255))
        return colors


def _to_oklab(rgb: np.ndarray) -> np.ndarray:
    return (_CONES_TO_LAB @ np.cbrt(_RGB_TO_CONES @ _LINEAR[rgb.T])).T


def _from_oklab(lab: np.ndarray) -> np.ndarray:
    cones = np.linalg.solve(_CONES_TO_LAB, lab.T) ** 3
    return np.interp(np.linalg.solve(_RGB_TO_CONES, cones).T, _LINEAR, np.arange(256))


SPACES = {
    "rgb": Space(np.asarray, np.asarray, np.full(3, 127.5), np.eye(3) + 0.2 * _GREEN_MAGENTA),
    "oklab": Space(_to_oklab, _from_oklab, np.array([127.5, 0.0, 0.0]), np.eye(3)),
}
