"""The `cluster` and `predict` jobs, on one table or on more rows than fit in memory."""

from gpukmeans.batch.clustering import cluster
from gpukmeans.batch.predicting import predict

__all__ = ["cluster", "predict"]
