"""Jobs on more rows than fit in memory, which may be killed and run again."""

from gpukmeans.batch.clustering import cluster
from gpukmeans.batch.labelling import predict

__all__ = ["cluster", "predict"]
