"""Fast, exact and reproducible k-means on GPUs and CPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpukmeans.algorithms.fit import Iteration
    from gpukmeans.batch.clustering import cluster_table
    from gpukmeans.color.picture import Timing
    from gpukmeans.color.quantize import quantize, shared_palette
    from gpukmeans.color.result import Quantized
    from gpukmeans.estimators import (
        BalancedKMeans,
        BisectingKMeans,
        KernelKMeans,
        KMeans,
        KMedians,
        MiniBatchKMeans,
        SphericalKMeans,
    )
    from gpukmeans.estimators.functions import k_means, kmeans_plusplus
    from gpukmeans.estimators.saving import load
    from gpukmeans.model_file import ModelFileError
    from gpukmeans.selection import Choice, Scores, choose_k
    from gpukmeans.tables.choosing import choose_table_k
    from gpukmeans.tables.columns import Decision
    from gpukmeans.tables.model import Labelled, TableModel
    from gpukmeans.tables.segmentation import Segmentation
    from gpukmeans.tables.segments import Segment

__version__ = "0.1.0"
__all__ = [
    "BalancedKMeans",
    "BisectingKMeans",
    "Choice",
    "Decision",
    "Iteration",
    "KMeans",
    "KMedians",
    "KernelKMeans",
    "Labelled",
    "MiniBatchKMeans",
    "ModelFileError",
    "Quantized",
    "Scores",
    "Segment",
    "Segmentation",
    "SphericalKMeans",
    "TableModel",
    "Timing",
    "batch",
    "choose_k",
    "choose_table_k",
    "cluster_table",
    "k_means",
    "kmeans_plusplus",
    "load",
    "metrics",
    "plots",
    "quantize",
    "shared_palette",
]

# Imported on first use: the command line must not wait for scikit-learn or Numba.
_HOMES = {
    "choose_k": "gpukmeans.selection",
    "Choice": "gpukmeans.selection",
    "Scores": "gpukmeans.selection",
    "KMeans": "gpukmeans.estimators",
    "BalancedKMeans": "gpukmeans.estimators",
    "BisectingKMeans": "gpukmeans.estimators",
    "KMedians": "gpukmeans.estimators",
    "KernelKMeans": "gpukmeans.estimators",
    "MiniBatchKMeans": "gpukmeans.estimators",
    "SphericalKMeans": "gpukmeans.estimators",
    "Iteration": "gpukmeans.algorithms.fit",
    "ModelFileError": "gpukmeans.model_file",
    "k_means": "gpukmeans.estimators.functions",
    "kmeans_plusplus": "gpukmeans.estimators.functions",
    "load": "gpukmeans.estimators.saving",
    "quantize": "gpukmeans.color.quantize",
    "Quantized": "gpukmeans.color.result",
    "Timing": "gpukmeans.color.picture",
    "shared_palette": "gpukmeans.color.quantize",
    "Decision": "gpukmeans.tables.columns",
    "Labelled": "gpukmeans.tables.model",
    "Segment": "gpukmeans.tables.segments",
    "Segmentation": "gpukmeans.tables.segmentation",
    "TableModel": "gpukmeans.tables.model",
    "choose_table_k": "gpukmeans.tables.choosing",
    "cluster_table": "gpukmeans.batch.clustering",
}


def __getattr__(name: str) -> Any:
    if name in ("batch", "metrics", "plots"):
        return import_module(f"gpukmeans.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpukmeans' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
