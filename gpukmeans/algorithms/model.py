"""A fitted model as a plain record."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukmeans.arrays import Array

KERNELS = ("rbf", "poly")


class Kernel(NamedTuple):
    """rbf is exp(-gamma |x - y|^2), and poly is (gamma x.y + coef0)^degree."""

    name: str
    gamma: float
    degree: int
    coef0: float


class KernelCentres(NamedTuple):
    """Centres in a kernel's feature space, each a weighted sum of landmark rows. On the host."""

    kernel: Kernel
    landmarks: np.ndarray
    """(m, d)"""
    coefficients: np.ndarray
    """(m, k)"""
    squared_norms: np.ndarray
    """(k,)"""


@dataclass(frozen=True)
class Model:
    """All that labelling new rows takes."""

    algorithm: str
    centres: Array
    """(k, d) in the units of the rows. For "kernel", cluster means that only describe."""
    feature_weights: np.ndarray | None = None
    kernel_centres: KernelCentres | None = None
